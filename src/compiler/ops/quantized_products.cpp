#include "compiler/ops/quantized_products.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "compiler/ir/quantised.hpp"
#include "compiler/ops/views.hpp"
#include "compiler/ops/windows.hpp"

namespace opgraft::compiler {
namespace {

/// The inputs that make up a quantised tensor.
struct Inputs {
  int data;
  int zero_point;
  int scale = -1;
};

constexpr Inputs kIntegerLeft{0, 2}, kIntegerRight{1, 3};
constexpr Inputs kLinearLeft{0, 2, 1}, kLinearRight{3, 5, 4};
constexpr int kResultScale = 6, kResultZeroPoint = 7, kBias = 8;

Tensor bytes(Op& op, int input) {
  const Tensor x = op.input(input);
  if (!is_byte(x->dtype))
    Op::fail(
        fmt::format("its input '{}' is {}, but must be int8 or uint8", op.node().inputs[input], name_of(x->dtype)));
  return x;
}

Value only_element(Op& op, int input) {
  const Tensor given = op.input(input);
  op.require(equal(count(given->shape), 1),
             Message("needs a single number as '", op.node().inputs[input], "', not ", given->shape));
  return given(Coords(given.rank()));
}

/// A scale or zero point for the element `at` of `shape`. A vector has one for each place along `axis`.
Value scale_or_zero(Op& op, int input, const Coords& at, const Shape& shape, int axis) {
  const Tensor given = op.input(input);
  if (given.rank() == 0 || axis < 0 || count(given->shape) == 1) return only_element(op, input);
  return given.rank() == 1 ? op.read_broadcast(given, {at[axis]}, {shape[axis]}) : op.read_broadcast(given, at, shape);
}

/// `x` less its zero points, which may differ along `axis`, but not within the sum along `depth_axis`.
Tensor centred(Op& op, Tensor x, int zero_point, int axis, int depth_axis) {
  if (op.has(zero_point) && op.input(zero_point)->dtype != x->dtype)
    Op::fail(fmt::format("its zero point '{}' must be {}", op.node().inputs[zero_point], name_of(x->dtype)));
  return op.define(DType::Int32, x->shape, [&](const Coords& at) {
    if (!op.has(zero_point)) return Centred{x(at), integer(x->dtype, 0)}.as_int32();
    const Value zero =
        scale_or_zero(op, zero_point, replaced(at, depth_axis, 0), replaced(x->shape, depth_axis, 1), axis);
    return Centred{x(at), zero}.as_int32();
  });
}

Tensor multiplied(Op& op, Tensor left, Tensor right) {
  Op product(op.node(), {left, right}, op.formulas());
  return rules().at("MatMul").apply(product).front();
}

Tensor integer_matmul(Op& op, Inputs left, Inputs right) {
  const Tensor a = bytes(op, left.data);
  const Tensor b = bytes(op, right.data);
  if (a.rank() == 0 || b.rank() == 0) Op::fail("its inputs must have rank 1 or more");
  const Tensor rows = centred(op, a, left.zero_point, a.rank() - 2, a.rank() - 1);
  return multiplied(op, rows,
                    centred(op, b, right.zero_point, b.rank() > 1 ? b.rank() - 1 : -1, std::max(b.rank() - 2, 0)));
}

/// In float32, and in the order in which ONNX Runtime rounds.
Value requantised(Op& op, Value sum, Value left_scale, Value right_scale) {
  const auto real = [](Value value) { return cast(value, DType::Float32); };
  const Value factor = real(left_scale) * real(right_scale) / real(only_element(op, kResultScale));
  return cast(call("rint", {real(sum) * factor}) + real(only_element(op, kResultZeroPoint)),
              op.input(kResultZeroPoint)->dtype);
}

Outputs linear_matmul(Op& op) {
  const Tensor sums = integer_matmul(op, kLinearLeft, kLinearRight);
  const bool has_columns = op.input(kLinearRight.data).rank() > 1;
  const int row_axis = op.input(kLinearLeft.data).rank() > 1 ? sums.rank() - (has_columns ? 2 : 1) : -1;
  return {op.define(bytes(op, kResultZeroPoint)->dtype, sums->shape, [&](const Coords& at) {
    // A scale of higher rank is shaped after its operand, which has both axes even where the result lacks one.
    const auto scale = [&](int input, int axis) {
      if (op.input(input).rank() > 1 && (row_axis < 0 || !has_columns)) return only_element(op, input);
      return scale_or_zero(op, input, at, sums->shape, axis);
    };
    const Value left = scale(kLinearLeft.scale, row_axis);
    return requantised(op, sums(at), left, scale(kLinearRight.scale, has_columns ? sums.rank() - 1 : -1));
  })};
}

/// The int32 sums of a convolution, with the channels innermost. Padding holds the input's zero point.
Tensor integer_conv(Op& op, Inputs image, Inputs filter) {
  const Tensor x = bytes(op, image.data);
  const Tensor w = bytes(op, filter.data);
  const std::int64_t groups = op.integer("group", 1);
  if (x.rank() < 3 || w.rank() != x.rank() || groups < 1)
    Op::fail("its input and its filter must have one rank of 3 or more, and its group be positive");
  if (op.has(filter.zero_point) && op.input(filter.zero_point).rank() > 1)
    Op::fail("its filter must have one zero point, or a vector with one for each output channel");
  const Shape kernel = range(w->shape, 2, x.rank());
  const Message misfit("cannot apply a filter of ", w->shape, " in ", groups, " groups to ", x->shape);
  const auto stated = op.attribute<std::vector<std::int64_t>>("kernel_shape").value_or(std::vector<std::int64_t>());
  for (std::size_t axis = 0; axis < std::min(stated.size(), kernel.size()); ++axis)
    op.same(kernel[axis], stated[axis], misfit);
  op.same(x.size(1), w.size(1) * groups, misfit);
  op.require(equal(mod(w.size(0), groups), 0), misfit);
  const Index filters = floor_div(w.size(0), groups);

  const Windows windows(op, kernel);
  Shape places{x.size(0)};
  for (int axis = 0; axis < windows.rank(); ++axis) {
    const Index size = x.size(axis + 2);
    if (!windows.keeps_size()) op.require(at_most(windows.overhang(axis), size), misfit);
    op.reach(size + windows.before(axis, size) + kernel[axis] * windows.dilation(axis));
    const Index steps = windows.steps(axis, size);
    places.push_back(windows.is_disputed(axis, size) ? op.disputed(steps) : steps);
  }
  // The sum runs along the channels, which the layer before has left innermost.
  const Shape window = joined({kernel, {w.size(1)}});
  const Index depth = count(window);
  const auto group_axis = static_cast<int>(places.size());
  const Value padding = op.has(image.zero_point) ? only_element(op, image.zero_point) : integer(x->dtype, 0);
  const Tensor patches = op.define(x->dtype, joined({places, {groups, depth}}), [&](const Coords& at) {
    const Coords within = delinearize(at.back(), window);
    Coords source{at[0], at[group_axis] * w.size(1) + within.back()};
    Index inside = 1;
    for (int axis = 0; axis < windows.rank(); ++axis) {
      const Index size = x.size(axis + 2);
      const Index before = windows.before(axis, size);
      source.push_back(at[axis + 1] * windows.stride(axis) - before + within[axis] * windows.dilation(axis));
      if (before != 0 || windows.after(axis, size) != 0) inside = inside * is_within(source.back(), size);
    }
    return select(truth(inside), x(source), cast(padding, x->dtype));
  });
  const Tensor left = centred(op, patches, image.zero_point, -1, group_axis + 1);
  const Tensor right = centred(op, w, filter.zero_point, 0, 1);
  const Tensor sums = op.define(DType::Int32, joined({places, {groups, filters}}), [&](const Coords& at) {
    const Index step = Index::var(kColumn, depth);
    Coords within = delinearize(step, window);
    std::rotate(within.begin(), within.end() - 1, within.end());
    return contract(depth, left(replaced(at, group_axis + 1, step)),
                    right(joined({{at[group_axis] * filters + at.back()}, within})));
  });
  return reshaped(op, sums, joined({places, {w.size(0)}}));
}

Tensor channels_first(Op& op, Tensor x) {
  Axes order = axes_between(0, x.rank() - 1);
  order.insert(order.begin() + 1, x.rank() - 1);
  return transposed(op, x, order);
}

Outputs linear_conv(Op& op) {
  const Tensor sums = integer_conv(op, kLinearLeft, kLinearRight);
  const Shape channels{sums->shape.back()};
  if (op.has(kBias) && op.input(kBias)->dtype != DType::Int32) Op::fail("its bias must be int32");
  const Tensor y = op.define(bytes(op, kResultZeroPoint)->dtype, sums->shape, [&](const Coords& at) {
    const Value sum = op.has(kBias) ? sums(at) + op.read_broadcast(op.input(kBias), {at.back()}, channels) : sums(at);
    const Value left = only_element(op, kLinearLeft.scale);
    return requantised(op, sum, left, scale_or_zero(op, kLinearRight.scale, {at.back()}, channels, 0));
  });
  return {channels_first(op, y)};
}

/// The right operand for `a`. In memory it has the order of its codes, in which it is unpacked fastest.
Tensor weights_of(Op& op, const PackedWeights& packed, Tensor a, Index columns, Index depth) {
  if (op.formulas().unpacking_rows != count(range(a->shape, 0, a.rank() - 1)))
    return op.define(a->dtype, {depth, columns}, [&](const Coords& at) { return packed(at[0], at[1]); });
  const Tensor lines = op.define(a->dtype, {columns, depth}, [&](const Coords& at) { return packed(at[1], at[0]); });
  return transposed(op, lines, {1, 0});
}

Outputs matmul_n_bits(Op& op) {
  enum Input : std::uint8_t { A, Codes, Scales, Zeros, Groups, Bias };
  const Tensor a = op.float_input(A, 1);
  const std::int64_t depth = op.integer("K");
  const std::int64_t columns = op.integer("N");
  const std::int64_t bits = op.integer("bits", 4);
  const std::int64_t block = op.integer("block_size");
  op.ignore("accuracy_level");  // the least that it allows, and A keeps its own type here
  if (depth < 1 || columns < 1 || std::max(depth, columns) > INT32_MAX)
    Op::fail("its K and N must be from 1 to 2^31 - 1");
  op.same(a->shape.back(), depth, Message("needs an input whose last axis is its K of ", depth, ", not ", a->shape));
  const auto left_to_host = [&](const std::string& reason) -> Outputs {
    op.refuse(reason);
    return {op.opaque(a->dtype, replaced(a->shape, a.rank() - 1, columns))};
  };
  if (op.flag("weight_prepacked"))
    return left_to_host("its weights are in the host's own layout; export them unpacked");
  if (op.has(Groups)) return left_to_host("opgraft does not take its deprecated input g_idx; quantise it without one");
  if (count(op.input(Codes)->shape) == 0) return left_to_host("it has no weights");
  if ((bits != 2 && bits != 4 && bits != 8) || block < 16 || block > (1 << 30) ||
      !std::has_single_bit(static_cast<std::uint64_t>(block)))
    return left_to_host("its bits must be 2, 4 or 8, and its block_size a power of two from 16");
  const bool has_real_zeros = op.has(Zeros) && op.input(Zeros)->dtype != DType::UInt8;
  if (a->dtype == DType::Float64 || op.input(Codes)->dtype != DType::UInt8 || op.input(Scales)->dtype != a->dtype ||
      (has_real_zeros && compute_type(op.input(Zeros)->dtype) != DType::Float32))
    Op::fail("its input and its scales must share a float type of up to 32 bits, and its weights be uint8");

  const auto matrix = [&](int input, Index width) {
    const Tensor given = op.input(input);
    op.require(equal(count(given->shape), width * columns),
               Message("needs ", width, " elements of '", op.node().inputs[input], "' for each of its ", columns,
                       " columns, and has ", given->shape));
    return reshaped(op, given, {columns, width});
  };
  const Index blocks = ceil_div(depth, block);
  PackedWeights packed{matrix(Codes, blocks * (block * bits / 8)), matrix(Scales, blocks), std::nullopt,
                       static_cast<int>(bits), block};
  if (op.has(Zeros)) packed.zeros = matrix(Zeros, has_real_zeros ? blocks : ceil_div(blocks * bits, 8));
  const Tensor weights = weights_of(op, packed, a, columns, depth);
  const Tensor product = multiplied(op, a, weights);
  if (!op.has(Bias)) return {product};
  const Tensor bias = matrix(Bias, 1);
  return {op.define(a->dtype, product->shape, [&](const Coords& at) { return product(at) + bias({at.back(), 0}); })};
}

}  // namespace

void add_quantized_product_rules(Rules& rules) {
  rules["MatMulInteger"] = {[](Op& op) -> Outputs { return {integer_matmul(op, kIntegerLeft, kIntegerRight)}; }};
  rules["QLinearMatMul"] = {linear_matmul};
  rules["ConvInteger"] = {
      [](Op& op) -> Outputs { return {channels_first(op, integer_conv(op, kIntegerLeft, kIntegerRight))}; }};
  rules["QLinearConv"] = {linear_conv};
  rules["com.microsoft::MatMulNBits"] = {matmul_n_bits};
}

}  // namespace opgraft::compiler
