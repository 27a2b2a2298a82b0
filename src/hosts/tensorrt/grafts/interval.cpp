#include "hosts/tensorrt/grafts/interval.hpp"

#include <algorithm>
#include <limits>

#include "program/evaluation.hpp"

namespace opgraft::tensorrt {
namespace {

using Op = Expr::Op;

constexpr std::int64_t kLeast = std::numeric_limits<std::int64_t>::min();
constexpr std::int64_t kMost = std::numeric_limits<std::int64_t>::max();

Interval hull(const Interval& a, const Interval& b) { return {std::min(a.least, b.least), std::max(a.most, b.most)}; }

/// An overflow becomes the limit that it passed. A divisor is not zero.
Interval at_point(Op op, std::int64_t left, std::int64_t right) {
  const program::Value value = program::apply(op, {left, program::Flaw::None}, {right, program::Flaw::None});
  if (value.flaw == program::Flaw::None) return {value.number, value.number};
  const bool negative = op == Op::Add || op == Op::Subtract ? left < 0 : (left < 0) != (right < 0);
  const std::int64_t limit = negative ? kLeast : kMost;
  return {limit, limit};
}

/// For operations that only rise or only fall with each operand while the other stays put.
Interval at_corners(Op op, const Interval& left, const Interval& right) {
  return hull(hull(at_point(op, left.least, right.least), at_point(op, left.least, right.most)),
              hull(at_point(op, left.most, right.least), at_point(op, left.most, right.most)));
}

Interval divide(Op op, const Interval& left, const Interval& right) {
  if (right.least > 0 || right.most < 0) return at_corners(op, left, right);
  Interval result{0, 0};
  if (right.least < 0) result = hull(result, at_corners(op, left, {right.least, -1}));
  if (right.most > 0) result = hull(result, at_corners(op, left, {1, right.most}));
  return result;
}

Interval compare(const Interval& left, const Interval& right) {
  const bool overlap = left.least <= right.most && right.least <= left.most;
  const bool same_point = overlap && left.least == left.most && right.least == right.most;
  return {same_point ? 1 : 0, overlap ? 1 : 0};
}

}  // namespace

Interval apply(Op op, const Interval& left, const Interval& right) {
  if (op == Op::Equal) return compare(left, right);
  if (op == Op::FloorDiv || op == Op::CeilDiv) return divide(op, left, right);
  return at_corners(op, left, right);
}

}  // namespace opgraft::tensorrt
