#include "compiler/ir/computed_sizes.hpp"

#include <cmath>

#include "compiler/ir/float_sizes.hpp"
#include "compiler/ir/fold.hpp"

namespace opgraft::compiler {
namespace {

bool applies(Value value, Function function) {
  return value->kind == ValueNode::Kind::Apply && value->function == function;
}

/// numerator / denominator, as a float holds it. Unless `is_exact`, it is only near enough to round correctly.
struct Ratio {
  Index numerator;
  std::int64_t denominator;
  bool is_exact;
};

std::optional<Ratio> constant_ratio(double number) {
  for (std::int64_t denominator = 1; denominator <= 1024; denominator *= 2) {
    const double scaled = number * static_cast<double>(denominator);
    if (scaled == std::trunc(scaled) && std::abs(scaled) < 0x1p24) {
      return Ratio{static_cast<std::int64_t>(scaled), denominator, true};
    }
  }
  return std::nullopt;
}

std::optional<Ratio> ratio_of_two(Value value, const Ratio& a, const Ratio& b) {
  if (!a.is_exact || !b.is_exact || a.denominator * b.denominator > (1 << 20)) return std::nullopt;
  const std::int64_t both = a.denominator * b.denominator;
  const Index left = a.numerator * b.denominator;
  const Index right = b.numerator * a.denominator;
  if (applies(value, "add")) return Ratio{left + right, both, true};
  if (applies(value, "subtract")) return Ratio{left - right, both, true};
  if (applies(value, "multiply")) return Ratio{a.numerator * b.numerator, both, true};
  const std::int64_t divisor = right.constant().value_or(0);
  if ((applies(value, "divide") || applies(value, "divide_by_constant")) && divisor > 0 && divisor <= (1 << 20)) {
    return Ratio{left, divisor, false};
  }
  return std::nullopt;
}

/// Floats as simple fractions, which they are while nothing is rounded. Sizes made so stay simple too.
class Ratios {
 public:
  explicit Ratios(const SizeOfInteger& size_of_integer) : size_of_integer_(size_of_integer) {}

  std::optional<Ratio> operator()(Value value) {
    if (const auto number = as_number(value)) return constant_ratio(*number);
    if (value->kind != ValueNode::Kind::Apply || is_half(value->dtype) || !is_float(value->dtype)) return std::nullopt;
    const auto ratio = combine(value);
    const std::int64_t limit = std::int64_t{1} << (value->dtype == DType::Float32 ? 24 : 53);
    if (ratio) unrounded_ = unrounded_ * less(max(ratio->numerator, -ratio->numerator), limit);
    return ratio;
  }

  [[nodiscard]] Index unrounded() const { return unrounded_; }

 private:
  std::optional<Ratio> combine(Value value) {
    if (applies(value, "cast")) {
      if (is_float(value->operands[0]->dtype)) return (*this)(value->operands[0]);
      const auto size = size_of_integer_(value->operands[0]);
      return size ? std::optional(Ratio{*size, 1, true}) : std::nullopt;
    }
    const auto a = (*this)(value->operands[0]);
    if (!a) return std::nullopt;
    if (applies(value, "floor")) return Ratio{floor_div(a->numerator, a->denominator), 1, true};
    if (applies(value, "ceil")) return Ratio{ceil_div(a->numerator, a->denominator), 1, true};
    const auto b = value->operands.size() > 1 ? (*this)(value->operands[1]) : std::nullopt;
    return b ? ratio_of_two(value, *a, *b) : std::nullopt;
  }

  const SizeOfInteger& size_of_integer_;
  Index unrounded_ = 1;
};

std::optional<Index> truncated(Value value, Sizes& sizes, Index& fits) {
  const SizeOfInteger size_of_integer = [&](Value whole) { return computed_size(whole, sizes, fits); };
  Ratios ratios(size_of_integer);
  const auto ratio = ratios(value);
  if (!ratio) return truncated_float(value, size_of_integer);
  const Index simple = truncating_div(ratio->numerator, ratio->denominator);
  if (sizes.assume(ratios.unrounded())) return simple;
  if (const auto rounded = truncated_float(value, size_of_integer))
    return sealed(ratios.unrounded() * simple + negate(ratios.unrounded()) * *rounded);
  fits = fits * ratios.unrounded();
  return simple;
}

}  // namespace

std::optional<Index> computed_size(Value value, Sizes& sizes, Index& fits) {
  if (const auto size = as_size(value)) return size;
  if (value->kind != ValueNode::Kind::Apply || is_float(value->dtype)) return std::nullopt;
  std::optional<Index> result;
  if (applies(value, "cast") && is_float(value->operands[0]->dtype)) {
    if (value->dtype != DType::Bool) result = truncated(value->operands[0], sizes, fits);
  } else {
    std::vector<Index> operands;
    for (const Value operand : value->operands) {
      const auto size = computed_size(operand, sizes, fits);
      if (!size) return std::nullopt;
      operands.push_back(*size);
    }
    result = applies(value, "cast") ? operands[0] : apply_to_sizes(value->function, operands);
    if (result && value->dtype == DType::Bool) return negate(equal(*result, 0));
  }
  if (!result || value->dtype == DType::Int64) return result;
  const auto extreme = [&](Function function) { return as_size(identity_of(function, value->dtype)).value_or(0); };
  fits = fits * at_most(extreme("maximum"), *result) * at_most(*result, extreme("minimum"));
  return result;
}

}  // namespace opgraft::compiler
