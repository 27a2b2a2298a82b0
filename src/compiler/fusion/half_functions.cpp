#include "compiler/fusion/half_functions.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <unordered_map>

#include "compiler/ir/rewrite.hpp"

namespace opgraft::compiler {
namespace {

/// The x of 1 + erf(x / sqrt(2)). A model that writes GELU out has that constant in float16.
Value gelu_argument(Value factor) {
  if (factor->function != "one_plus_erf") return {};
  const Value scaled = factor->operands[0];
  const bool divides = scaled->function == "divide_by_constant";
  if (!divides && scaled->function != "multiply") return {};
  const double number = as_number(scaled->operands[1]).value_or(0);
  const double ratio = divides ? number / std::numbers::sqrt2 : number * std::numbers::sqrt2;
  return std::abs(ratio - 1) < 0x1p-13 ? scaled->operands[0] : Value();
}

/// Matches the product of x, 1 / 2 and 1 + erf(x / sqrt(2)), in any order. Returns x.
Value as_gelu(Value value) {
  if (value->function != "multiply") return {};
  for (const int side : {0, 1}) {
    const Value inner = value->operands[side];
    if (inner->function != "multiply") continue;
    const std::vector factors{inner->operands[0], inner->operands[1], value->operands[1 - side]};
    for (const Value factor : factors) {
      const Value x = gelu_argument(factor);
      if (x && std::ranges::is_permutation(factors, std::vector{factor, x, like(x, 0.5)})) return x;
    }
  }
  return {};
}

/// With the same operands, if it has no cheaper form.
ValueNode cheaper_form(Value value) {
  ValueNode node = *value.get();
  if (node.kind != ValueNode::Kind::Apply || node.dtype != DType::Float32) return node;
  if (const Value x = as_gelu(value))
    return {.kind = node.kind, .dtype = node.dtype, .function = "gelu_for_half", .operands = {x}};
  if (node.function == "sigmoid") node.function = "sigmoid_for_half";
  if (node.function == "expm1") node.function = "expm1_for_half";
  return node;
}

}  // namespace

Value with_half_functions(Value value) {
  std::unordered_map<const ValueNode*, Value> cheaper;
  for (const Value each : reachable({value})) {
    ValueNode node = cheaper_form(each);
    if (node.kind == ValueNode::Kind::Apply) {
      for (Value& operand : node.operands) operand = cheaper.at(operand.get());
    }
    cheaper.emplace(each.get(), intern(std::move(node)));
  }
  return cheaper.at(value.get());
}

Value with_last_half_function(Value value) {
  for (const int side : {0, 1}) {
    const Value gate = value->function == "multiply" ? value->operands[side] : Value();
    if (gate && gate->function == "sigmoid" && gate->operands[0] == value->operands[1 - side])
      return gate->operands[0] * intern(cheaper_form(gate));
  }
  return intern(cheaper_form(value));
}

}  // namespace opgraft::compiler
