// The operations of `Expr` on ranges of values.
#pragma once

#include <cstdint>

#include "opgraft/expr.hpp"

namespace opgraft::tensorrt {

/// Holds every value that an expression can have, where it neither overflows nor divides by zero.
struct Interval {
  std::int64_t least;
  std::int64_t most;
};

/// Covers `program::apply` on any two values from the operands.
Interval apply(Expr::Op op, const Interval& left, const Interval& right);

}  // namespace opgraft::tensorrt
