#include "compiler/ir/fold.hpp"

#include <algorithm>
#include <cmath>

namespace opgraft::compiler {
namespace {

using Kind = ValueNode::Kind;

bool is_call(Value value, Function function) { return value->kind == Kind::Apply && value->function == function; }

/// Small enough that a product of two cannot overflow.
bool is_modest(Index size) {
  constexpr std::int64_t kLimit = std::int64_t{1} << 31;
  return std::ranges::all_of(size.terms(), [](const Term& term) { return std::abs(term.coefficient) <= kLimit; });
}

/// A comparison of positions that their ranges decide.
Value fold_comparison(const ValueNode& node) {
  if (node.function != "less" && node.function != "less_equal") return {};
  const auto left = as_position(node.operands[0]);
  const auto right = as_position(node.operands[1]);
  const auto result = left && right ? apply_to_sizes(node.function, {*left, *right}) : std::nullopt;
  return result && result->constant() ? truth(*result) : Value();
}

Value fold_integers(const ValueNode& node) {
  std::vector<Index> sizes;
  for (const Value operand : node.operands) {
    const auto size = as_size(operand);
    if (!size) return fold_comparison(node);
    sizes.push_back(*size);
  }
  const auto result = apply_to_sizes(node.function, sizes);
  if (!result) return {};
  if (const auto number = result->constant()) return integer(node.dtype, *number);
  if (node.dtype == DType::Bool) return truth(*result);
  return node.dtype == DType::Int64 ? position(*result) : Value();
}

Value fold_floats(const ValueNode& node) {
  const auto a = as_number(node.operands.front());
  const auto b = as_number(node.operands[node.operands.size() > 1 ? 1 : 0]);
  if (!a || !b) return {};
  // A double holds each of these results well enough that rounding it to fp32 gives what fp32 arithmetic gives.
  if (node.function == "add") return literal(node.dtype, *a + *b);
  if (node.function == "subtract") return literal(node.dtype, *a - *b);
  if (node.function == "multiply") return literal(node.dtype, *a * *b);
  if (node.function.starts_with("divide") && *b != 0) return literal(node.dtype, *a / *b);
  if (node.function == "negate") return literal(node.dtype, -*a);
  if (node.function == "sqrt" && *a >= 0) return literal(node.dtype, std::sqrt(*a));
  if (node.function == "floor") return literal(node.dtype, std::floor(*a));
  if (node.function == "ceil") return literal(node.dtype, std::ceil(*a));
  return {};
}

Value fold_cast(Value value, DType to) {
  if (is_call(value, "cast")) {
    // Widening and narrowing again changes nothing.
    const Value inner = value->operands[0];
    if (inner->dtype == to && is_half(to) && value->dtype == DType::Float32) return inner;
    // Half types hold every small whole number.
    const auto number = is_half(value->dtype) ? as_number(inner) : std::nullopt;
    if (number && *number == std::trunc(*number) && std::abs(*number) <= 256) return cast(inner, to);
  }
  if (is_half(to)) return {};
  if (const auto number = as_number(value)) {
    if (!is_float(value->dtype) && !is_float(to)) return integer(to, value->number);
    if (to == DType::Bool) return integer(to, *number != 0 ? 1 : 0);
    if (is_float(to)) return is_float(value->dtype) || std::abs(*number) < 0x1p53 ? literal(to, *number) : Value();
    const Value whole = std::abs(*number) < 0x1p62 ? literal(to, *number) : Value();
    const bool fits = whole && as_number(whole) == std::trunc(*number);
    return fits ? whole : Value();
  }
  if (const auto size = as_size(value)) {
    if (to == DType::Int64) return position(*size);
    if (to == DType::Bool) return truth(negate(equal(*size, 0)));
  }
  return {};
}

bool is_power_of_two(double number) {
  int exponent = 0;
  return std::abs(std::frexp(number, &exponent)) == 0.5;
}

/// Cheaper forms that are no less accurate.
Value strengthen(const ValueNode& node) {
  if (node.operands.size() != 2) return {};
  const Value a = node.operands[0];
  const Value b = node.operands[1];
  const auto number = as_number(b);
  if (node.function == "add" && node.dtype == DType::Float32) {
    if (is_call(a, "erf") && number == 1) return call("one_plus_erf", a->operands);
    if (is_call(b, "erf") && as_number(a) == 1) return call("one_plus_erf", b->operands);
  }
  if (!number) return {};
  if ((node.function == "multiply" || node.function == "power") && *number == 1) return a;
  if (node.function == "power" && *number == 2) return a * a;
  if (node.function == "power" && *number == 3) return a * a * a;
  if (node.function == "divide" && std::abs(*number) >= 0x1p-20 && std::abs(*number) <= 0x1p20) {
    if (is_power_of_two(*number)) return a * (1 / *number);
    if (node.dtype == DType::Float32) return call("divide_by_constant", {a, b, 1 / b});
  }
  return {};
}

}  // namespace

Value fold(const ValueNode& node) {
  if (node.function == "cast") return fold_cast(node.operands[0], node.dtype);
  if (!is_float(node.operands.back()->dtype)) return fold_integers(node);
  const Value constant = node.function == "select" ? Value() : fold_floats(node);
  return constant ? constant : strengthen(node);
}

Index truncating_div(Index a, Index b) { return select(at_most(0, a), floor_div(a, b), -floor_div(-a, b)); }

std::optional<Index> apply_to_sizes(Function function, const std::vector<Index>& x) {
  if (!std::ranges::all_of(x, is_modest)) return std::nullopt;
  if (function == "select") return select(x[0], x[1], x[2]);
  if (function == "negate") return -x[0];
  if (function == "absolute") return max(x[0], -x[0]);
  if (function == "logical_not") return negate(x[0]);
  if (x.size() != 2) return std::nullopt;
  const Index a = x[0];
  const Index b = x[1];
  if (function == "add") return a + b;
  if (function == "subtract") return a - b;
  if (function == "multiply" || function == "logical_and") return a * b;
  if (function == "logical_or") return either(a, b);
  if (function == "minimum") return min(a, b);
  if (function == "maximum") return max(a, b);
  if (function == "less") return less(a, b);
  if (function == "less_equal") return at_most(a, b);
  if (function == "equal") return equal(a, b);
  if (!is_non_negative(b)) return std::nullopt;
  if (function == "divide") return less(0, b) * truncating_div(a, b);
  if (function == "floor_mod") return less(0, b) * mod(a, b);
  if (function == "truncated_mod") return less(0, b) * (a - b * truncating_div(a, b));
  return std::nullopt;
}

}  // namespace opgraft::compiler
