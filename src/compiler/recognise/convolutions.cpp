#include "compiler/recognise/convolutions.hpp"

#include <algorithm>

#include "compiler/ir/rewrite.hpp"
#include "compiler/ops/op.hpp"
#include "compiler/recognise/operands.hpp"

namespace opgraft::compiler {
namespace {

using Kind = ValueNode::Kind;

/// How many neighbouring steps of the sum one aligned access to `read` serves.
int run_length(const Tensors& tensors, Value read, Index depth) {
  const Index offset = linearize(read->indices, tensors.at(static_cast<int>(read->number))->shape);
  for (const int lanes : {8, 4}) {
    const Index lane = Index::var(kLane, lanes);
    const Index at = Rewriter({{kColumnAxis, Index::var(kChunk, floor_div(depth, lanes)) * lanes + lane}})(offset);
    const auto is_aligned = [&](const ScaledPart& part) {
      return (part.varying.vars() & bit(kLane)) == 0 && mod(part.scale, lanes) == 0;
    };
    if ((at.vars() & bit(kLane)) == 0 || std::ranges::all_of(scaled_parts(at - lane), is_aligned)) return lanes;
  }
  return 1;
}

/// The farthest tensor behind the views of `read` that is as cheap to gather from as its own.
Value nearest_source(const Tensors& tensors, Value read, Index depth) {
  if (read->kind != Kind::Read) return read;
  const int wanted = run_length(tensors, read, depth);
  Value source = read;
  for (const Value behind : views_behind(tensors, read)) {
    const bool looks_up_more = reachable({behind}).size() > reachable({read}).size();
    if (!looks_up_more && run_length(tensors, behind, depth) >= wanted) source = behind;
  }
  return source;
}

Value from_nearest_sources(const Tensors& tensors, Value windows, Index depth) {
  const auto resolve = [&](int id, const Coords& at, Index /*mask*/) {
    return nearest_source(tensors, tensors.at(id)(at), depth);
  };
  return Rewriter({}, resolve)(windows);
}

}  // namespace

void place_windows(const Tensors& tensors, Value windows, const Shape& shape, Product& product) {
  const auto matrix = windows->kind == Kind::Read ? operand_with_runs(tensors, windows, shape) : std::nullopt;
  // cuBLASLt takes no rows that overlap.
  if (matrix && (shape[kRowAxis] == 1 || at_most(product.depth, matrix->strides[kRowAxis]) == 1)) {
    product.left = *matrix;
    return;
  }
  product.windows = from_nearest_sources(tensors, windows, product.depth);
}

Product::Lines find_lines(const Tensors& tensors, Value read, const std::function<Value(Value)>& restate) {
  constexpr int kLeastChannels = 32;  // a step of the main loop
  constexpr int kMostTaps = 11;
  constexpr int kMostReach = 64;
  // As [image, place..., group, phase, step]. Its one read has the same axes but for the last three.
  const Tensor windows = tensors.at(static_cast<int>(read->number));
  std::vector<Value> reads = reachable({windows->formula});
  std::erase_if(reads, [](Value value) { return value->kind != Kind::Read; });
  const int along = windows.rank() - 4;
  // Where a line has one window, the formula has no place left to move along it.
  if (reads.size() != 1 || windows.size(along + 2) != 1 || windows.size(along) == 1) return {};
  const Index depth = windows->shape.back();
  const Index width = tensors.at(static_cast<int>(reads[0]->number))->shape.back();
  const std::int64_t channels = floor_div(width, windows.size(along + 1)).constant().value_or(0);
  if (channels == 0 || channels % kLeastChannels != 0 || !depth.constant()) return {};

  const auto position = [&](Index place, std::int64_t tap) {
    return Rewriter({{along, place}, {along + 3, tap * channels}})(reads[0]->indices[along]);
  };
  const Index first = position(0, 0);
  const std::int64_t dilation = (position(0, 1) - first).constant().value_or(0);
  std::int64_t taps = 1;
  while (less(taps * channels, depth) == 1 && position(0, taps) - first == taps * dilation) ++taps;
  const Index place = Index::var(along, windows.size(along));
  if (position(place, 0) - first != place || dilation <= 0 || taps < 2 || taps > kMostTaps ||
      (taps - 1) * dilation > kMostReach)
    return {};

  // The formula goes by the position alone, so the first tap of a place beyond the line gives the later taps' pixels.
  const Shape places =
      replaced(range(windows->shape, 0, along + 1), along, windows.size(along) + (taps - 1) * dilation);
  const Index step = Index::var(kColumnAxis, floor_div(depth, taps));
  const Coords at = joined({delinearize(Index::var(kRowAxis, count(places)), places),
                            {read->indices[along + 1], 0, step + floor_div(step, channels) * channels * (taps - 1)}});
  const Value pixels = restate(Rewriter(bind_axes(at))(windows->formula));
  return {from_nearest_sources(tensors, pixels, floor_div(depth, taps)),
          count(places),
          places.back(),
          static_cast<int>(channels),
          static_cast<int>(taps),
          static_cast<int>(dilation)};
}

std::array<Depthwise::Axis, 3> depthwise_axes(const Tensors& tensors, const Contraction& convolution) {
  const Tensor windows = windows_of(tensors, convolution);
  const std::vector<Value> values = reachable({windows->formula});
  const Value pixel = *std::ranges::find(values, Kind::Read, [](Value value) { return value->kind; });
  const Tensor image = tensors.at(static_cast<int>(pixel->number));
  const Tensor filter = tensors.at(static_cast<int>(convolution.right->number));
  std::array<Depthwise::Axis, 3> axes;
  auto found = axes.rbegin();
  std::int64_t inner_taps = 1;
  for (int axis = image.rank() - 2; axis > 0; --axis, ++found) {
    const auto position = [&](Index step, Index tap) {
      return Rewriter({{axis, step}, {windows.rank() - 1, tap}})(pixel->indices[axis]);
    };
    const Index first = position(0, 0);
    const auto distance = [&](Index next) { return std::max<std::int64_t>((next - first).constant().value_or(1), 1); };
    const std::int64_t taps = filter.size(axis + 1).constant().value_or(1);
    *found = {.size = image.size(axis),
              .steps = windows.size(axis),
              .before = -first,
              .taps = taps,
              .stride = distance(position(1, 0)),
              .dilation = distance(position(0, inner_taps))};
    inner_taps *= taps;
  }
  return axes;
}

}  // namespace opgraft::compiler
