#include "compiler/plan/guards.hpp"

#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "compiler/plan/relocation.hpp"
#include "program/expr_table.hpp"

namespace opgraft::compiler {
namespace {

using Operation = Expr::Op;

Expr conjunction(const Expr& a, const Expr& b) { return folded(Operation::Multiply, a, b); }
Expr negation(const Expr& truth) { return folded(Operation::Equal, truth, 0); }

/// Whether no divisor in `expr` is 0. A product with 0 is 0, even if its other factor has no value.
Expr is_defined(const Expr& expr, std::unordered_set<const Expr::Node*>& seen) {
  const Expr::Node& node = expr.node();
  if (!program::is_binary(node.op) || !seen.insert(&node).second) return 1;
  const Expr left = is_defined(Expr(node.left), seen);
  const Expr operands = conjunction(left, is_defined(Expr(node.right), seen));
  const bool divides = node.op == Operation::FloorDiv || node.op == Operation::CeilDiv;
  return divides ? conjunction(operands, negation(negation(Expr(node.right)))) : operands;
}

/// The least and the most that a truth can be, over all addresses and occupancies.
class Bounds {
 public:
  struct Range {
    Expr least, most;
    bool is_exact;
  };

  /// Empty for a number that depends on those and is no truth.
  std::optional<Range> operator()(const Expr& expr) {
    const Expr::Node& node = expr.node();
    if (!program::is_binary(node.op)) {
      const bool is_known = node.op == Operation::Constant || node.op == Operation::Axis ||
                            node.op == Operation::Architecture || node.op == Operation::Multiprocessors;
      return is_known ? std::optional(Range{expr, expr, true}) : std::nullopt;
    }
    if (const auto known = done_.find(&node); known != done_.end()) return known->second;
    const std::optional<Range> left = (*this)(Expr(node.left));
    return done_[&node] = combine(expr, left, (*this)(Expr(node.right)));
  }

 private:
  static std::optional<Range> combine(const Expr& expr, const std::optional<Range>& a, const std::optional<Range>& b) {
    const Operation op = expr.node().op;
    if (a && b && a->is_exact && b->is_exact) return Range{expr, expr, true};
    if (a && op == Operation::Equal && is_constant(Expr(expr.node().right), 0))
      return Range{negation(a->most), negation(a->least), false};
    if (op == Operation::Equal || op == Operation::Less) return Range{0, 1, false};
    const bool is_monotonic =
        op == Operation::Multiply || op == Operation::Add || op == Operation::Min || op == Operation::Max;
    if (!a || !b || !is_monotonic) return std::nullopt;
    return Range{folded(op, a->least, b->least), folded(op, a->most, b->most), false};
  }

  std::unordered_map<const Expr::Node*, std::optional<Range>> done_;
};

}  // namespace

std::vector<PlanChoice> choices_among(std::span<const Expr> guards) {
  std::vector<PlanChoice> choices;
  Expr none_so_far = 1;
  for (const Expr& guard : guards) {
    std::unordered_set<const Expr::Node*> seen;
    const Expr holds = conjunction(is_defined(guard, seen), guard);
    choices.push_back({conjunction(none_so_far, holds), 1});
    none_so_far = conjunction(none_so_far, negation(holds));
  }
  Bounds bounds;
  for (PlanChoice& choice : choices) {
    if (const auto range = bounds(choice.is_made)) choice.is_possible = negation(negation(range->most));
  }
  return choices;
}

}  // namespace opgraft::compiler
