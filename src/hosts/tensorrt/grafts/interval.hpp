// The operations of `Expr` on ranges of values.
#pragma once

#include <cstdint>

#include "opgraft/expr.hpp"

namespace opgraft::tensorrt {

/// Holds every value that an expression can have.
struct Interval {
  std::int64_t least;
  std::int64_t most;
  bool may_be_flawed = false;  ///< it may instead overflow or divide by zero

  [[nodiscard]] bool has_zero() const { return least <= 0 && most >= 0; }
  [[nodiscard]] bool may_hold() const { return least != 0 || most != 0; }
  [[nodiscard]] bool must_hold() const { return !has_zero() && !may_be_flawed; }
};

/// Covers `program::apply` on any two values from the operands.
Interval apply(Expr::Op op, const Interval& left, const Interval& right);

}  // namespace opgraft::tensorrt
