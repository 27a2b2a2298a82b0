// Operators that read an image at real positions that come from data. No position, however large, makes a read stray.
#include "compiler/ops/interpolation.hpp"
#include "compiler/ops/rules.hpp"
#include "compiler/ops/windows.hpp"

namespace opgraft::compiler {
namespace {

/// One element's share in a sample.
struct Share {
  Coords at;
  Index exists;
  Value weight;  ///< none where it is the whole sample
};
using Shares = std::vector<Share>;

/// Every pairing of the shares along some axes with those along the next.
Shares crossed(const Shares& outer, const Shares& inner) {
  Shares all;
  for (const Share& a : outer) {
    for (const Share& b : inner)
      all.push_back({joined({a.at, b.at}), a.exists * b.exists, a.weight ? a.weight * b.weight : b.weight});
  }
  return all;
}

class Grid {
 public:
  explicit Grid(Op& op)
      : op_(op),
        mode_(op.choice("mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"})),
        padding_(op.choice("padding_mode", {"zeros", "border", "reflection"})),
        aligns_corners_(op.flag("align_corners")),
        radius_(mode_.ends_with("cubic") ? 2 : 1) {}

  [[nodiscard]] bool blends() const { return mode_ != "nearest"; }
  [[nodiscard]] bool pads_with_zeros() const { return padding_ == "zeros"; }

  /// `x`, which is -1 and 1 at the ends of an axis of `size`, counted in elements. One that lies far outside is
  /// brought near, to where the sample is the same.
  [[nodiscard]] Value in_elements(Value x, Index size) const {
    const DType real = x->dtype;
    x = aligns_corners_ ? (x + 1.0) * 0.5 * as_real(size - 1, real) : ((x + 1.0) * as_real(size, real) + -1.0) * 0.5;
    if (!blends()) x = call("rint", {x});
    if (padding_ == "reflection")
      return call("at_least", {call("floor_mod", {x, as_real(period(size), real)}), like(x, 0)});
    return call("at_most", {call("at_least", {x, like(x, -radius_ - 1)}), as_real(size + radius_, real)});
  }

  [[nodiscard]] Shares shares(Value x, Index size, DType real) const {
    const bool reflects = padding_ == "reflection";
    op_.reach(reflects ? 2 * period(size) + 4 : size + 8);
    const auto [cell, fraction] = reflects ? place_of(x, 0, period(size)) : place_of(x, -radius_ - 1, size + radius_);
    Shares found;
    Index tap = cell + 1 - radius_;
    for (const Value weight :
         blends() ? tap_weights(cast(fraction, real), radius_ == 2, -0.75) : std::vector<Value>(1)) {
      found.push_back({{source(tap, size)}, pads_with_zeros() ? is_within(tap, size) : 1, weight});
      tap = tap + 1;
    }
    return found;
  }

 private:
  [[nodiscard]] Index period(Index size) const { return max(aligns_corners_ ? 2 * size - 2 : 2 * size, 1); }

  [[nodiscard]] Index source(Index tap, Index size) const {
    if (padding_ != "reflection") return pads_with_zeros() ? tap : nearest_within(tap, size);
    const Index turned = mod(tap + period(size), period(size));
    return min(turned, period(size) - turned - (aligns_corners_ ? 0 : 1));
  }

  Op& op_;
  std::string mode_;
  std::string padding_;
  bool aligns_corners_;
  int radius_;
};

Outputs grid_sample(Op& op) {
  const Tensor x = op.input(0);
  const Tensor points = op.float_input(1);
  const int axes = x.rank() - 2;
  const Message mismatch("cannot sample ", x->shape, " with a grid of ", points->shape);
  op.require(less(0, axes) * equal(points.rank(), x.rank()), mismatch);
  op.same(points.size(axes + 1), axes, mismatch);
  const Shape each = joined({{op.same(x.size(0), points.size(0), mismatch)}, range(points->shape, 1, axes + 1)});
  const Shape shape = joined({{each[0], x.size(1)}, range(each, 1, axes + 1)});
  const Grid grid(op);
  if (!grid.pads_with_zeros()) {
    op.require(either(less(0, count(x->shape)), equal(count(shape), 0)), Message("samples the empty ", x->shape));
  }
  const DType real = grid.blends() ? blend_type(x->dtype) : compute_type(x->dtype);
  const DType wide = real == DType::Float64 ? real : compute_type(points->dtype);

  const Coords at = axis_vars(shape);
  Shares shares{{range(at, 0, 2), 1, {}}};
  for (int axis = 0; axis < axes; ++axis) {
    // A tensor of its own, since every channel uses it.
    const Tensor place = op.define(wide, each, [&](const Coords& point) {
      return grid.in_elements(cast(points(joined({point, {axes - 1 - axis}})), wide), x.size(axis + 2));
    });
    shares = crossed(shares, grid.shares(place(joined({{at[0]}, range(at, 2, x.rank())})), x.size(axis + 2), real));
    if (shares.size() > 256) Op::fail("each of its samples would blend more than 256 elements");
  }
  Value sum;
  for (const Share& share : shares) {
    const Value element = cast(select(truth(share.exists), x(share.at), like(x(share.at), 0)), real);
    sum = share.weight ? add_weighted(sum, share.weight, element) : element;
  }
  return {op.define(x->dtype, shape, [&](const Coords&) { return cast(sum, compute_type(x->dtype)); })};
}

/// The samples of one bin of a box along one axis.
struct Bin {
  Value start;
  Value length;
  Value samples;
  Value skipped;  ///< lie before the image
  Value visited;  ///< the rest lie past it
  Index size;

  [[nodiscard]] Value sample(Value k) const { return start + (k + skipped + 0.5) * length / samples; }
  [[nodiscard]] Value touches(Value x) const {
    return call("logical_and",
                {call("less_equal", {like(x, -1), x}), call("less_equal", {x, as_real(size, x->dtype)})});
  }
  [[nodiscard]] Shares shares(Value x) const {
    const auto [cell, fraction] =
        place_of(call("at_most", {call("at_least", {x, like(x, 0)}), as_real(size - 1, x->dtype)}), 0, size - 1);
    return {{{cell}, 1, like(x, 1) - fraction}, {{min(cell + 1, size - 1)}, 1, fraction}};
  }
};

/// Adaptive samples are over half an element apart, so no box, however large, has more than this in the image.
Index most_samples(Index size) { return 2 * size + 8; }

/// Along `axis`, which is 2 or 3, for the element `at` of a result of `shape`.
Bin bin_of(Op& op, const Coords& at, const Shape& shape, int axis) {
  const bool is_centred = op.opset() >= 16 && op.choice("coordinate_transformation_mode",
                                                        {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const DType real = compute_type(op.input(0)->dtype);
  const auto corner = [&](int column) {
    return cast(op.input(1)({at[0], column}), real) * op.real("spatial_scale", 1) + (is_centred ? -0.5 : 0.0);
  };
  const Value zero = literal(real, 0);
  const Value span = corner(5 - axis) - corner(3 - axis);
  const Value length = (is_centred ? span : call("maximum", {span, like(span, 1)})) / as_real(shape[axis], real);
  const Value start = corner(3 - axis) + as_real(at[axis], real) * length;
  const Index size = op.input(0).size(axis);
  if (const auto ratio = static_cast<double>(op.integer("sampling_ratio", 0)); ratio > 0)
    return {start, length, like(zero, ratio), zero, like(zero, ratio), size};
  const Value samples = call("at_least", {call("ceil", {length}), zero});
  const Value skipped = call("at_least", {call("floor", {(like(zero, -1) - start) * samples / length}) + -1.0, zero});
  const Value left = call("at_least", {samples - skipped, zero});
  return {start, length, samples, skipped, call("at_most", {left, as_real(most_samples(size), real)}), size};
}

Outputs roi_align(Op& op) {
  const Tensor x = op.float_input(0);
  const Tensor boxes = op.input(1);
  const Tensor images = op.input(2);
  const Message mismatch("needs images of rank 4, boxes of [n, 4] and n batch indices, not ", x->shape, ", ",
                         boxes->shape, " and ", images->shape);
  op.require(equal(x.rank(), 4) * equal(boxes.rank(), 2) * equal(images.rank(), 1), mismatch);
  op.same(boxes.size(1), 4, mismatch);
  const Shape shape{op.same(boxes.size(0), images.size(0), mismatch), x.size(1), op.integer("output_height", 1),
                    op.integer("output_width", 1)};
  const std::int64_t ratio = op.integer("sampling_ratio", 0);
  if (less(0, shape[2]) * less(0, shape[3]) != 1 || ratio < 0 || ratio > INT16_MAX) {
    Op::fail("its output sizes must be positive, and its sampling_ratio from 0 to 32767");
  }
  op.require(either(less(0, count(x->shape)), equal(count(shape), 0)), Message("samples the empty ", x->shape));
  const bool averages = op.choice("mode", {"avg", "max"}) == "avg";
  const DType real = compute_type(x->dtype);

  const Coords at = axis_vars(shape);
  const Bin down = bin_of(op, at, shape, 2);
  const Bin across = bin_of(op, at, shape, 3);
  const auto sample = [&](Value row, Value column) {
    const Value y = down.sample(cast(row, real));
    const Value z = across.sample(cast(column, real));
    Value total;
    for (const Share& share : crossed(down.shares(y), across.shares(z))) {
      const Value element = x(joined({{op.lookup(images, {at[0]}, x.size(0)), at[1]}, share.at}));
      // The specification takes the largest of the four weighted corners, not of their sums.
      total = averages || !total ? add_weighted(total, share.weight, element)
                                 : call("maximum", {total, share.weight * element});
    }
    return select(call("logical_and", {down.touches(y), across.touches(z)}), total, like(total, 0));
  };
  const Function function = averages ? "add" : "maximum";
  const auto adaptive = [&](const Coords&) {
    const Index most = most_samples(down.size) * most_samples(across.size);
    op.reach(most);
    const Value tap = position(Index::var(kColumn, most));
    const Value width = cast(across.visited, DType::Int64);
    return reduce_until(function, most, sample(tap / width, tap - tap / width * width),
                        clamped_index(cast(down.visited, DType::Int64) * width, most + 1));
  };
  const auto fixed = [&](const Coords&, Index tap) {
    return sample(position(floor_div(tap, ratio)), position(mod(tap, ratio)));
  };
  const Tensor total =
      ratio == 0 ? op.define(real, shape, adaptive) : combine_taps(op, function, shape, ratio * ratio, fixed);
  return {op.define(x->dtype, shape, [&](const Coords&) {
    const Value samples = call("at_least", {down.samples * across.samples, literal(real, 1)});
    if (averages) return total(at) / samples;
    // Samples that were not visited are 0, and so is a bin with none.
    return select(down.visited * across.visited < samples, call("maximum", {total(at), like(samples, 0)}), total(at));
  })};
}

Outputs affine_grid(Op& op) {
  const Tensor theta = op.float_input(0);
  const Shape size = op.sizes_in(1);
  const int axes = static_cast<int>(size.size()) - 2;
  const Message mismatch("cannot use a theta of ", theta->shape, " for an image of ", size);
  op.require(equal(theta.rank(), 3) * less(0, axes), mismatch);
  op.same(theta.size(1), axes, mismatch);
  op.same(theta.size(2), axes + 1, mismatch);
  for (const Index each : size) op.require(at_most(0, each), mismatch);
  const Shape shape = joined({{op.same(theta.size(0), size[0], mismatch)}, range(size, 2, axes + 2), {axes}});
  const bool aligns_corners = op.flag("align_corners");
  const DType real = compute_type(theta->dtype);
  return {op.define(theta->dtype, shape, [&](const Coords& at) {
    Value sum = theta({at[0], at.back(), axes});
    for (int axis = 1; axis <= axes; ++axis) {
      const Value twice = as_real(at[axis], real) * 2.0;
      const Value x =
          aligns_corners ? twice / as_real(max(shape[axis] - 1, 1), real) : (twice + 1.0) / as_real(shape[axis], real);
      sum = add_weighted(sum, theta({at[0], at.back(), axes - axis}), x + -1.0);
    }
    return sum;
  })};
}

}  // namespace

void add_sampling_rules(Rules& rules) {
  rules["GridSample"] = {grid_sample};
  rules["RoiAlign"] = {roi_align};
  rules["AffineGrid"] = {affine_grid};
}

}  // namespace opgraft::compiler
