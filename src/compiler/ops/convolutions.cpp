// Conv, ConvTranspose and DeformConv. Each multiplies windows of an image by filters, with the channels innermost.
#include <algorithm>

#include "compiler/ir/convolution.hpp"
#include "compiler/ops/interpolation.hpp"
#include "compiler/ops/views.hpp"
#include "compiler/ops/windows.hpp"

namespace opgraft::compiler {
namespace {

using Formula = Tensors::Formula;
using Integers = std::vector<std::int64_t>;

/// The tensor-core kernels take their depth and their columns in runs of this many.
constexpr int kVector = 8;

bool is_whole_vectors(Index size) { return mod(size, kVector) == 0; }
Index rounded_up(Index size, int multiple) { return size.constant() ? ceil_div(size, multiple) * multiple : size; }
Value or_zero(Index exists, Value element) { return select(truth(exists), element, like(element, 0)); }
Shape spatial(const Shape& shape) { return range(shape, 2, static_cast<int>(shape.size())); }

/// For coordinates as much as for sizes.
Coords channel_last(Coords at) {
  std::rotate(at.begin() + 1, at.begin() + 2, at.end());
  return at;
}

Coords channel_second(Coords at) {
  std::rotate(at.begin() + 1, at.end() - 1, at.end());
  return at;
}

/// What the three operators have in common.
struct Layer {
  Tensor x, w;
  std::int64_t groups;
  Index channels, filters;  ///< of one group
  Windows windows;
  Message misfit;
};

Layer read_layer(Op& op, bool is_transposed) {
  const Tensor x = op.float_input(0, 3);
  const Tensor w = op.float_input(1);
  const std::int64_t groups = op.integer("group", 1);
  if (groups < 1) Op::fail("its group must be positive");
  const Message misfit("cannot apply a filter of ", w->shape, " in ", groups, groups == 1 ? " group" : " groups",
                       " to ", x->shape);
  op.require(equal(w.rank(), x.rank()), Message(misfit, ": their ranks differ"));
  const Shape kernel = spatial(w->shape);
  const Integers stated = op.attribute<Integers>("kernel_shape").value_or(Integers());
  const Message misstated(misfit, ": its kernel_shape is ", Shape(stated.begin(), stated.end()));
  op.require(stated.empty() || stated.size() == kernel.size() ? 1 : 0, misstated);
  for (std::size_t axis = 0; axis < stated.size(); ++axis) op.same(kernel[axis], stated[axis], misstated);
  op.require(less(0, count(kernel)), Message(misfit, ": the filter has no taps"));
  const Index channels = is_transposed ? w.size(0) : w.size(1) * groups;
  op.same(x.size(1), channels, Message(misfit, ": that takes ", channels, " channels"));
  op.require(equal(mod(w.size(0), groups), 0), Message(misfit, ": the groups do not divide the filter's first axis"));
  const Index share = floor_div(w.size(0), groups);
  return {x,     w, groups, is_transposed ? share : w.size(1), is_transposed ? w.size(1) : share, Windows(op, kernel),
          misfit};
}

/// The batch, and the number of windows along each axis.
Shape window_places(Op& op, const Layer& layer) {
  const Windows& windows = layer.windows;
  Shape places{layer.x.size(0)};
  for (int axis = 0; axis < windows.rank(); ++axis) {
    const Index size = layer.x.size(axis + 2);
    if (!windows.keeps_size())
      op.require(at_most(windows.overhang(axis), size), Message(layer.misfit, ": the padded image is too small"));
    op.reach(size + windows.before(axis, size) + windows.kernel()[axis] * windows.dilation(axis));
    const Index steps = windows.steps(axis, size);
    places.push_back(windows.is_disputed(axis, size) ? op.disputed(steps) : steps);
  }
  return places;
}

/// One term of one sum.
struct Step {
  Coords place;  ///< the image, and the window along each axis
  Coords phase;  ///< see `conv_transpose`
  Coords tap;
  Index group, channel;  ///< the channel counts within its group
  Index exists;          ///< false in the zeros that fill up the depth
};

/// Where a tap lies along an axis, which may be in the padding.
Index under_tap(const Layer& layer, const Step& step, int axis) {
  const Windows& windows = layer.windows;
  return step.place[axis + 1] * windows.stride(axis) - windows.before(axis, layer.x.size(axis + 2)) +
         step.tap[axis] * windows.dilation(axis);
}

/// `pixel` gives the step's channel at an image and a position.
Value tapped(const Layer& layer, const Step& step, const Formula& pixel) {
  Coords source{step.place[0]};
  Index inside = step.exists;
  for (int axis = 0; axis < layer.windows.rank(); ++axis) {
    const Index size = layer.x.size(axis + 2);
    source.push_back(under_tap(layer, step, axis));
    if (layer.windows.before(axis, size) != 0 || layer.windows.after(axis, size) != 0)
      inside = inside * is_within(source.back(), size);
  }
  return or_zero(inside, pixel(source));
}

/// The terms of a layer's sums.
struct Terms {
  Shape places, phases, taps;
  std::function<Value(const Step&, const Formula& pixel)> element;
  /// `exists` is false for a channel or a filter that is only there to fill a vector.
  std::function<Value(const Step&, Index filter, Index exists)> weight;
};

Terms terms_of_conv(Op& op, const Layer& layer) {
  return {window_places(op, layer),
          {},
          layer.windows.kernel(),
          [&layer](const Step& step, const Formula& pixel) { return tapped(layer, step, pixel); },
          [&layer](const Step& step, Index filter, Index exists) {
            return or_zero(exists, layer.w(joined({{step.group * layer.filters + filter, step.channel}, step.tap})));
          }};
}

enum class Method : std::uint8_t {
  Gathered,  ///< the product reads its windows from the image
  Copied,    ///< they are copied out, and an ordinary product follows
  Reduced,   ///< too thin for a product's tiles
};

Method method_for(const Layer& layer, const Terms& terms) {
  const bool is_one_pixel = count(range(terms.places, 1, static_cast<int>(terms.places.size()))) == 1;
  const bool is_odd = !is_whole_vectors(layer.channels) || !is_whole_vectors(layer.filters);
  const bool is_thin = (layer.groups > 1 && layer.channels == 1) || (is_one_pixel && is_odd);
  return is_thin || compute_type(layer.x->dtype) != DType::Float32 ? Method::Reduced : Method::Gathered;
}

/// The input with its channels innermost, and zeros that bring each group's up to `width`.
Tensor image_of(Op& op, const Layer& layer, Index width) {
  return op.define(layer.x->dtype, channel_last(replaced(layer.x->shape, 1, layer.groups * width)),
                   [&](const Coords& at) {
                     if (width == layer.channels) return layer.x(channel_second(at));
                     const Coords within = delinearize(at.back(), {layer.groups, width});
                     const Coords source = replaced(channel_second(at), 1, within[0] * layer.channels + within[1]);
                     return or_zero(less(within[1], layer.channels), layer.x(source));
                   });
}

/// As [pixel, group, phase, filter]. For the tensor cores' sake, there may be more filters than the layer has.
Tensor sums_of(Op& op, const Layer& layer, const Terms& terms, Method method) {
  const DType dtype = layer.x->dtype;
  const bool fills_vectors = method == Method::Gathered;
  // The three channels of a picture take half a vector.
  const int run = at_most(layer.channels, kVector / 2) == 1 ? kVector / 2 : kVector;
  const Index width = fills_vectors ? rounded_up(layer.channels, run) : layer.channels;
  const Index filters = fills_vectors ? rounded_up(layer.filters, kVector) : layer.filters;
  const Index length = count(terms.taps) * width;
  const Index depth = fills_vectors ? rounded_up(length, kVector) : length;
  // Copied windows that tile the input take the filters as ONNX stores them. Others run along the channels.
  const bool is_tiled =
      method == Method::Copied && std::ranges::all_of(axes_between(0, layer.windows.rank()), [&](int axis) {
        return at_most(terms.taps[axis], layer.windows.stride(axis)) == 1;
      });
  const auto step_at = [&](const Coords& place, Index group, Index phase, Index k) {
    Coords tap = delinearize(k, is_tiled ? joined({{width}, terms.taps}) : joined({terms.taps, {width}}));
    if (is_tiled) std::rotate(tap.begin(), tap.begin() + 1, tap.end());
    const Index channel = tap.back();
    tap.pop_back();
    return Step{place, delinearize(phase, terms.phases), tap, group, channel, depth == length ? 1 : less(k, length)};
  };

  const Shape shape{count(terms.places), layer.groups, count(terms.phases), filters};
  const std::optional<Tensor> image = fills_vectors ? std::optional(image_of(op, layer, width)) : std::nullopt;
  const auto rank = static_cast<int>(terms.places.size());
  const Shape by_window = joined({terms.places, {shape[1], shape[2], depth}});
  const Coords within = axis_vars(by_window);
  const Step step = step_at(range(within, 0, rank), within[rank], within[rank + 1], within.back());
  const Value element = terms.element(step, [&](const Coords& source) {
    const Coords at = joined({source, {step.group * width + step.channel}});
    return image ? (*image)(at) : layer.x(channel_second(at));
  });
  // Phases that have the same windows are further columns of one product.
  const bool has_own_windows = (element->vars & bit(rank + 1)) != 0;
  const Tensor windows = op.define(dtype, has_own_windows ? by_window : replaced(by_window, rank + 1, 1),
                                   [&](const Coords&) { return element; });
  Formula weights = [&](const Coords& at) {
    const Step own = step_at({}, at[0], at[1], at[3]);
    const Index is_real = (width == layer.channels ? 1 : less(own.channel, layer.channels)) *
                          (filters == layer.filters ? 1 : less(at[2], layer.filters));
    return terms.weight(own, at[2], own.exists * is_real);
  };
  if (fills_vectors) weights = op.define(dtype, {shape[1], shape[2], filters, depth}, weights);

  return op.define(dtype, shape, [&](const Coords& at) {
    const Index k = Index::var(kColumn, depth);
    const Value left = windows(joined({delinearize(at[0], terms.places), {at[1], has_own_windows ? at[2] : 0, k}}));
    const Value right = weights({at[1], at[2], at[3], k});
    if (method == Method::Reduced) return reduce("add", depth, left * right);
    return convolve(fills_vectors ? Convolution::Dense : Convolution::None, depth, left, right);
  });
}

/// The node's output, with the bias that is its input `bias`. `sum` gives each element with the channel innermost.
Outputs biased(Op& op, const Layer& layer, int bias, const Shape& places, const Formula& sum) {
  const Index filters = layer.groups * layer.filters;
  if (op.has(bias)) {
    const Message misfit("needs a bias for each of ", filters, " filters, not ", op.input(bias)->shape);
    op.require(equal(op.input(bias).rank(), 1), misfit);
    op.same(op.input(bias).size(0), filters, misfit);
  }
  const Tensor y = op.define(layer.x->dtype, joined({places, {filters}}), [&](const Coords& at) {
    return op.has(bias) ? sum(at) + op.input(bias)({at.back()}) : sum(at);
  });
  return {op.define(y->dtype, channel_second(y->shape), [&](const Coords& at) { return y(channel_last(at)); })};
}

/// The elements of `sums`, less the filters that were added to them, at [place..., channel].
Formula by_channel(Op& op, const Layer& layer, Tensor sums, const Shape& places) {
  const Index width = sums->shape.back();
  return [&layer, width, all = reshaped(op, sums, joined({places, {layer.groups * width}}))](Coords at) {
    if (width != layer.filters)
      at.back() = linearize(delinearize(at.back(), {layer.groups, layer.filters}), {layer.groups, width});
    return all(at);
  };
}

/// Whether kernels/product/depthwise.cuh can hold one line of its taps in registers.
bool is_depthwise(const Layer& layer) {
  constexpr int kMostAxes = 3;
  constexpr int kMostTaps = 32;
  return layer.groups > 1 && layer.channels == 1 && layer.filters.constant() && layer.windows.rank() <= kMostAxes &&
         count(layer.windows.kernel()).constant() && at_most(layer.windows.kernel().back(), kMostTaps) == 1;
}

/// A channel that has several filters is repeated for each.
Tensor depthwise_sums(Op& op, const Layer& layer, const Shape& places) {
  const DType dtype = layer.x->dtype;
  const Shape& kernel = layer.windows.kernel();
  const Index channels = layer.groups * layer.filters;
  const Tensor image = op.define(dtype, channel_last(replaced(layer.x->shape, 1, channels)), [&](const Coords& at) {
    return layer.x(replaced(channel_second(at), 1, floor_div(at.back(), layer.filters)));
  });
  const auto rank = static_cast<int>(places.size());
  const Tensor windows = op.define(dtype, joined({places, {channels, count(kernel)}}), [&](const Coords& at) {
    return tapped(layer, {range(at, 0, rank), {}, delinearize(at.back(), kernel), 0, 0, 1}, [&](const Coords& source) {
      return image(joined({source, {at[rank]}}));
    });
  });
  return op.define(dtype, joined({places, {channels}}), [&](const Coords& at) {
    const Index tap = Index::var(kColumn, count(kernel));
    return convolve(Convolution::Depthwise, count(kernel), windows(joined({at, {tap}})),
                    layer.w(joined({{at.back(), 0}, delinearize(tap, kernel)})));
  });
}

/// Whether a Conv's windows overlap so little that it pays to copy them out for an ordinary product, as those that
/// embed a transformer's input do.
bool has_cheap_windows(const Node& conv, const Shape& filter) {
  constexpr int kMostOverlap = 3;
  const Index taps = count(spatial(filter));
  const Integers strides = attribute_or(conv, "strides", Integers());
  return integer_or(conv, "group", 1) == 1 && is_whole_vectors(filter[0]) && is_whole_vectors(filter[1] * taps) &&
         less(1, taps) * at_most(taps, kMostOverlap * count({strides.begin(), strides.end()})) == 1;
}

Outputs conv(Op& op) {
  const Layer layer = read_layer(op, false);
  const Terms terms = terms_of_conv(op, layer);
  if (is_depthwise(layer)) return biased(op, layer, 2, terms.places, depthwise_sums(op, layer, terms.places));
  // A filter that is a view is one that `build` has stored with its channels innermost, for gathered windows.
  const bool is_view = layer.w->formula && layer.w->formula->kind == ValueNode::Kind::Read;
  const bool copies = !is_view && has_cheap_windows(op.node(), layer.w->shape);
  const Tensor sums = sums_of(op, layer, terms, copies ? Method::Copied : method_for(layer, terms));
  return biased(op, layer, 2, terms.places, by_channel(op, layer, sums, terms.places));
}

/// One axis of a ConvTranspose's output.
struct Spread {
  Index size;
  Index before;  ///< what is cut off its start
};

/// As in ONNX Runtime, padding that follows from a wanted size is never less than none.
Spread spread_along(Op& op, const Layer& layer, int axis) {
  const Windows& windows = layer.windows;
  const Integers extra = op.attribute<Integers>("output_padding").value_or(Integers());
  const Integers wanted = op.attribute<Integers>("output_shape").value_or(Integers());
  const auto is_size = [](std::int64_t entry) { return entry >= 0 && entry <= INT32_MAX; };
  if (!(extra.empty() || std::ssize(extra) == windows.rank()) || !std::ranges::all_of(extra, is_size))
    Op::fail("its output_padding must have a number from 0 to 2^31 - 1 for each axis of the image");
  const auto skipped = std::ssize(wanted) - windows.rank();
  if (!(wanted.empty() || skipped == 0 || skipped == 2) || !std::ranges::all_of(wanted, is_size))
    Op::fail("its output_shape must have a number from 0 to 2^31 - 1 for each axis of the image");

  const Index from = layer.x.size(axis + 2);
  const Index reached = (from - 1) * windows.stride(axis) + (extra.empty() ? 0 : extra[axis]);
  if (wanted.empty() && !windows.keeps_size()) {
    const Index size = reached + windows.overhang(axis);
    op.require(at_most(0, size), Message(layer.misfit, ": its pads are larger than the output"));
    return {size, windows.before(axis, from)};
  }
  const Index whole = reached + windows.reach(axis);
  const Index size = wanted.empty() ? max(min(from * windows.stride(axis), whole), 0) : wanted[skipped + axis];
  const Index cut = max(whole - size, 0);
  return {op.disputed(size), floor_div(cut + (windows.pads_end_more() ? 0 : 1), 2)};
}

/// Along an axis with a stride of s, every s-th output meets the same taps. Each such *phase* is a convolution of its
/// own, so no zeros between the inputs are multiplied. A dilated axis has one phase, and does multiply them.
Outputs conv_transpose(Op& op) {
  const Layer layer = read_layer(op, true);
  const Windows& windows = layer.windows;
  const int rank = windows.rank();
  Terms terms{{layer.x.size(0)}, {}, {}, {}, {}};
  Shape sizes = terms.places;
  Shape covered = terms.places;
  Shape befores;
  for (int axis = 0; axis < rank; ++axis) {
    const Spread spread = spread_along(op, layer, axis);
    const Index phases = terms.phases.emplace_back(windows.dilation(axis) == 1 ? windows.stride(axis) : 1);
    sizes.push_back(spread.size);
    befores.push_back(spread.before);
    terms.places.push_back(ceil_div(spread.size, phases));
    terms.taps.push_back(ceil_div(windows.kernel()[axis], phases));
    covered.push_back(terms.places.back() * phases);
    op.reach(covered.back() + spread.before + windows.reach(axis));
  }
  const auto filter_tap = [&](const Step& step, int axis) {
    return mod(step.phase[axis] + befores[axis], terms.phases[axis]) + step.tap[axis] * terms.phases[axis];
  };
  // Where the phases have unequal numbers of taps, both factors are 0, since either might be infinite.
  const auto has_tap = [&](const Step& step) {
    Index exists = 1;
    for (int axis = 0; axis < rank; ++axis) {
      if (mod(windows.kernel()[axis], terms.phases[axis]) != 0)
        exists = exists * less(filter_tap(step, axis), windows.kernel()[axis]);
    }
    return exists;
  };
  terms.element = [&](const Step& step, const Formula& pixel) {
    Coords source{step.place[0]};
    Index inside = step.exists * has_tap(step);
    for (int axis = 0; axis < rank; ++axis) {
      Index at = step.place[axis + 1] + floor_div(step.phase[axis] + befores[axis], terms.phases[axis]) -
                 step.tap[axis] * windows.dilation(axis);
      if (terms.phases[axis] != windows.stride(axis)) {
        const Index between = std::exchange(at, floor_div(max(at, 0), windows.stride(axis)));
        inside = inside * equal(at * windows.stride(axis), between);
      }
      inside = inside * is_within(source.emplace_back(at), layer.x.size(axis + 2));
    }
    return or_zero(inside, pixel(source));
  };
  terms.weight = [&](const Step& step, Index filter, Index exists) {
    Coords at{step.group * layer.channels + step.channel, filter};
    for (int axis = 0; axis < rank; ++axis) at.push_back(filter_tap(step, axis));
    return or_zero(exists * has_tap(step), layer.w(at));
  };

  const Tensor sums = sums_of(op, layer, terms, method_for(layer, terms));
  const Tensor apart = reshaped(op, sums, joined({terms.places, {layer.groups}, terms.phases, {sums->shape.back()}}));
  Axes order{0};
  for (int axis = 0; axis < rank; ++axis) order.insert(order.end(), {1 + axis, rank + 2 + axis});
  order.insert(order.end(), {rank + 1, 2 * rank + 2});
  return biased(op, layer, 2, sizes, by_channel(op, layer, transposed(op, apart, order), covered));
}

/// An input of DeformConv that has `channels` for each window, with those innermost.
Tensor for_each_window(Op& op, int input, const Shape& places, Index channels) {
  const Tensor given = op.float_input(input);
  const Shape shape = channel_second(joined({places, {channels}}));
  const Message misfit("needs ", input == 2 ? "offsets" : "a mask", " of ", shape, ", not ", given->shape);
  op.require(equal(given.rank(), std::ssize(shape)), misfit);
  for (int axis = 0; axis < given.rank(); ++axis) op.same(given.size(axis), shape[axis], misfit);
  return op.define(given->dtype, channel_last(shape), [&](const Coords& at) { return given(channel_second(at)); });
}

/// Each tap is moved by an offset, and blends the pixels round where it lands. Those outside the image are 0.
Outputs deform_conv(Op& op) {
  const Layer layer = read_layer(op, false);
  const int rank = layer.windows.rank();
  const std::int64_t offset_groups = op.integer("offset_group", 1);
  const Index channels = layer.groups * layer.channels;
  if (offset_groups < 1) Op::fail("its offset_group must be positive");
  if (rank > 3) Op::fail("opgraft generates DeformConv for images of up to three axes");
  op.require(equal(mod(channels, offset_groups), 0),
             Message("cannot split the channels of ", layer.x->shape, " into ", offset_groups, " offset groups"));
  Terms terms = terms_of_conv(op, layer);
  const Index taps = count(terms.taps);
  const Tensor offsets = for_each_window(op, 2, terms.places, offset_groups * taps * rank);
  const std::optional<Tensor> mask =
      op.has(4) ? std::optional(for_each_window(op, 4, terms.places, offset_groups * taps)) : std::nullopt;

  terms.element = [&](const Step& step, const Formula& pixel) {
    // Channels and taps that only fill a vector borrow the offsets of the last real one.
    const Index channel = step.group * layer.channels + min(step.channel, layer.channels - 1);
    const Index group = offset_groups == 1 ? 0 : floor_div(channel, floor_div(channels, offset_groups));
    const Index tap = group * taps + min(linearize(step.tap, terms.taps), taps - 1);
    struct Corner {
      Coords at;
      Index exists;
      Value weight;
    };
    std::vector<Corner> corners{{{step.place[0]}, step.exists, mask ? (*mask)(joined({step.place, {tap}})) : Value()}};
    for (int axis = 0; axis < rank; ++axis) {
      const Index size = layer.x.size(axis + 2);
      const Value offset = offsets(joined({step.place, {tap * rank + axis}}));
      // The offset alone is split, so that its fraction keeps its digits in a large image.
      const Value whole = call("floor", {offset});
      const Index cell = place_of(whole + as_real(under_tap(layer, step, axis), offset->dtype), -2, size).cell;
      const Value fraction = call("at_least", {offset - whole, like(offset, 0)});
      op.reach(size + 4);
      for (const Corner& corner : std::exchange(corners, {})) {
        Index at = cell;
        for (const Value weight : tap_weights(fraction, false, 0)) {
          corners.push_back({joined({corner.at, {at}}), corner.exists * is_within(at, size),
                             corner.weight ? corner.weight * weight : weight});
          at = at + 1;
        }
      }
    }
    Value sum;
    for (const Corner& corner : corners)
      sum = add_weighted(sum, corner.weight, or_zero(corner.exists, pixel(corner.at)));
    return sum;
  };
  const Tensor sums = sums_of(op, layer, terms, method_for(layer, terms));
  return biased(op, layer, 3, terms.places, by_channel(op, layer, sums, terms.places));
}

}  // namespace

void add_convolution_rules(Rules& rules) {
  rules["Conv"] = {conv};
  rules["ConvTranspose"] = {conv_transpose};
  rules["DeformConv"] = {deform_conv};
}

}  // namespace opgraft::compiler
