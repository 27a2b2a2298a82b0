// Operators that make a tensor from sizes alone.
#include <algorithm>
#include <cmath>

#include "compiler/ops/rules.hpp"

namespace opgraft::compiler {
namespace {

Outputs shape_of(Op& op) {
  const Tensor x = op.input(0);
  const auto bound = [&](const char* name, int fallback) {
    const std::int64_t given = op.integer(name, fallback);
    return static_cast<int>(std::clamp<std::int64_t>(given < 0 ? given + x.rank() : given, 0, x.rank()));
  };
  const int start = bound("start", 0);
  const int length = std::max(bound("end", x.rank()) - start, 0);
  return {op.define(DType::Int64, {length}, [&](const Coords& at) {
    return length == 0 ? position(0) : choose(at[0], length, [&](int axis) { return position(x.size(start + axis)); });
  })};
}

Outputs size_of_tensor(Op& op) {
  return {op.define(DType::Int64, {}, [&](const Coords&) { return position(count(op.input(0)->shape)); })};
}

Outputs constant_of_shape(Op& op) {
  op.rank_depends_on(op.input(0)->shape);
  const Shape shape = op.sizes_in(0);
  for (const Index size : shape) op.require(at_most(0, size), Message("has a negative size in ", shape));
  const Constant zero{static_cast<int>(DType::Float32), {}, std::string(sizeof(float), '\0')};
  const Constant fill = op.attribute<Constant>("value").value_or(zero);
  const std::vector<Value> elements = decode(fill);
  if (elements.size() != 1) Op::fail("its value must have one element");
  return {op.define(supported_dtype(fill.dtype), shape, [&](const Coords&) { return elements[0]; })};
}

Outputs eye_like(Op& op) {
  const Tensor x = op.input(0);
  if (x.rank() != 2) Op::fail("its input must have rank 2");
  const DType dtype = supported_dtype(op.integer("dtype", static_cast<int>(x->dtype)));
  const Value diagonal = integer(DType::Int64, op.integer("k", 0));
  return {op.define(dtype, x->shape, [&](const Coords& at) {
    return cast(call("equal", {position(at[1]) - position(at[0]), diagonal}), compute_type(dtype));
  })};
}

std::optional<double> constant_scalar(Tensor tensor) {
  return tensor.is_known() ? as_number(tensor(Coords(tensor.rank()))) : std::nullopt;
}

Index range_length(Op& op) {
  const auto start = constant_scalar(op.input(0));
  const auto limit = constant_scalar(op.input(1));
  const auto delta = constant_scalar(op.input(2));
  if (delta == 0) Op::fail("its delta is 0");
  if (is_float(op.input(0)->dtype)) {
    if (start && limit && delta) {
      const double length = std::ceil((*limit - *start) / *delta);
      if (!(length < 0x1p60)) Op::fail("its length is not a size");
      return static_cast<std::int64_t>(std::max(length, 0.0));
    }
    // Floats that were made from sizes can still be counted, if they are whole.
    const auto is_whole = [&](int input, std::optional<double> number) {
      const Value value = op.input(input)(Coords(op.input(input).rank()));
      return number ? *number == std::trunc(*number) : value->function == "cast" && as_size(value->operands[0]);
    };
    if (!is_whole(0, start) || !is_whole(1, limit) || !is_whole(2, delta)) {
      return op.unknown_size("its length depends on floats that are not constant; make them constants or integers");
    }
  }
  if (std::max(std::abs(start.value_or(0)), std::abs(limit.value_or(0))) >= 0x1p60) Op::fail("its bounds pass 2^60");
  const Index span = op.sizes_in(1)[0] - op.sizes_in(0)[0];
  const auto step = op.sizes_in(2)[0].constant();
  if (!step) return op.unknown_size("its delta must be constant");
  return op.sizes().at_least(*step > 0 ? ceil_div(span, *step) : ceil_div(-span, -*step), 0);
}

Outputs count_up(Op& op) {
  op.ignore("stash_type");
  for (const int input : {0, 1, 2}) {
    if (count(op.input(input)->shape) != 1) Op::fail("its inputs must be scalars");
  }
  const Tensor start = op.input(0);
  const Tensor delta = op.input(2);
  return {op.define(start->dtype, {range_length(op)}, [&](const Coords& at) {
    const Value first = start(Coords(start.rank()));
    const Value step = delta(Coords(delta.rank()));
    const Value steps = cast(position(at[0]), compute_type(start->dtype));
    // As a bare position, its range is known to the masks and gathers that exporters build from it.
    return as_number(first) == 0 && as_number(step) == 1 ? steps : first + steps * step;
  })};
}

}  // namespace

void add_creation_rules(Rules& rules) {
  rules["Shape"] = {shape_of};
  rules["Size"] = {size_of_tensor};
  rules["ConstantOfShape"] = {constant_of_shape};
  rules["EyeLike"] = {eye_like};
  rules["Range"] = {count_up};
}

}  // namespace opgraft::compiler
