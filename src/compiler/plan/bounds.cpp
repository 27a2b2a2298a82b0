#include "compiler/plan/bounds.hpp"

#include "compiler/plan/relocation.hpp"
#include "opgraft/error.hpp"
#include "program/expr_table.hpp"

namespace opgraft::compiler {
namespace {

using Operation = Expr::Op;

bool stays_natural(Operation op, bool left, bool right) {
  if (op == Operation::Equal || op == Operation::Less) return true;
  return op == Operation::Max ? left || right : op != Operation::Subtract && left && right;
}

}  // namespace

CountBounds::Range CountBounds::range(const Expr& expr) {
  const Expr::Node& node = expr.node();
  if (!program::is_binary(node.op)) {
    const bool is_counted = node.op == Operation::Axis && counted_.contains({node.first, node.second});
    return {is_counted ? 0 : expr, expr, is_counted, node.op != Operation::Constant || node.first >= 0};
  }
  if (const auto known = done_.find(&node); known != done_.end()) return known->second;
  const Range a = range(Expr(node.left)), b = range(Expr(node.right));
  const Range found = a.varies || b.varies
                          ? combine(node.op, a, b)
                          : Range{expr, expr, false, stays_natural(node.op, a.is_natural, b.is_natural)};
  return done_.emplace(&node, found).first->second;
}

CountBounds::Range CountBounds::combine(Operation op, const Range& a, const Range& b) {
  const bool is_natural = stays_natural(op, a.is_natural, b.is_natural);
  const auto between = [&](const Expr& least, const Expr& most) { return Range{least, most, true, is_natural}; };
  const auto over_corners = [&](const Expr& low, const Expr& high) {
    Range found = between(folded(op, a.least, low), folded(op, a.least, low));
    for (const Expr& corner : {folded(op, a.least, high), folded(op, a.most, low), folded(op, a.most, high)})
      found = between(folded(Operation::Min, found.least, corner), folded(Operation::Max, found.most, corner));
    return found;
  };
  switch (op) {
    case Operation::Subtract:
      return between(folded(op, a.least, b.most), folded(op, a.most, b.least));
    case Operation::Less:
      return between(folded(op, a.most, b.least), folded(op, a.least, b.most));
    case Operation::Equal: {
      const Expr are_apart =
          folded(Operation::Max, folded(Operation::Less, a.most, b.least), folded(Operation::Less, b.most, a.least));
      return between(0, folded(Operation::Equal, are_apart, 0));
    }
    case Operation::FloorDiv:
    case Operation::CeilDiv: {
      if (!b.varies && !b.is_natural) return over_corners(b.least, b.most);
      if (!b.is_natural) throw Error("it divides by a size that may be negative");
      const Expr low = folded(Operation::Max, b.least, 1), high = folded(Operation::Max, b.most, 1);
      return is_natural ? between(folded(op, a.least, high), folded(op, a.most, low)) : over_corners(low, high);
    }
    default:
      if (op == Operation::Multiply && !is_natural) return over_corners(b.least, b.most);
      return between(folded(op, a.least, b.least), folded(op, a.most, b.most));
  }
}

}  // namespace opgraft::compiler
