// The operations of `Expr` as the manual states them, in 128 bits and with none of the evaluator's code.
#pragma once

#include <cstdint>
#include <optional>

#include "opgraft/expr.hpp"

namespace opgraft::samples {

/// Empty for a flawed value.
using Exact = std::optional<__int128_t>;

inline __int128_t floor_quotient(__int128_t a, __int128_t b) { return (a - (((a % b) + b) % b)) / b; }

inline __int128_t wide_result(Expr::Op op, __int128_t a, __int128_t b) {
  switch (op) {
    case Expr::Op::Add:
      return a + b;
    case Expr::Op::Subtract:
      return a - b;
    case Expr::Op::Multiply:
      return a * b;
    case Expr::Op::Min:
      return a < b ? a : b;
    case Expr::Op::Max:
      return a < b ? b : a;
    case Expr::Op::Equal:
      return a == b ? 1 : 0;
    case Expr::Op::Less:
      return a < b ? 1 : 0;
    case Expr::Op::FloorDiv:
      return floor_quotient(a, b);
    default:
      return -floor_quotient(-a, b);
  }
}

inline Exact wide_apply(Expr::Op op, Exact a, Exact b) {
  if (op == Expr::Op::Multiply && (a == 0 || b == 0)) return 0;
  if (!a || !b || (op >= Expr::Op::FloorDiv && b == 0)) return std::nullopt;
  const __int128_t result = wide_result(op, *a, *b);
  return result != static_cast<std::int64_t>(result) ? Exact() : result;
}

}  // namespace opgraft::samples
