#include "compiler/ir/rewrite.hpp"

#include <unordered_set>

namespace opgraft::compiler {
namespace {

using Kind = ValueNode::Kind;

void collect(Value value, bool into_reductions, std::unordered_set<const ValueNode*>& seen, std::vector<Value>& found) {
  if ((value->kind == Kind::Reduce && !into_reductions) || !seen.insert(value.get()).second) return;
  for (const Value operand : value->operands) collect(operand, into_reductions, seen, found);
  for (const Index index : value->indices) {
    for_each_atom(index, [&](const Atom& atom) {
      if (atom.kind == Atom::Kind::Lookup) collect(Value(atom.value), into_reductions, seen, found);
    });
  }
  found.push_back(value);
}

}  // namespace

Bindings bind_axes(const Coords& coords) {
  Bindings bindings;
  for (const Index coord : coords) bindings.emplace(static_cast<VarId>(bindings.size()), coord);
  return bindings;
}

Rewriter::Rewriter(Bindings bindings, ResolveRead resolve, Index mask)
    : bindings_(std::move(bindings)),
      resolve_(std::move(resolve)),
      mask_(mask),
      substitute_([this](const Atom& leaf) { return replace(leaf); }) {}

Value Rewriter::operator()(Value value) {
  auto known = done_.find(value.get());
  if (known == done_.end()) known = done_.emplace(value.get(), rebuild(value)).first;
  return known->second;
}

std::optional<Index> Rewriter::replace(const Atom& leaf) {
  if (leaf.kind == Atom::Kind::Lookup) {
    if (const auto known = lookups_.find(&leaf); known != lookups_.end()) return known->second;
    const ValueNode& node = *leaf.value;
    const Value operand = (*this)(node.operands[0]);
    const Index found = node.kind == Kind::Clamped
                            ? clamped_index(operand, node.indices[0])
                            : checked_index(operand, node.indices[0], static_cast<int>(node.number),
                                            substitute_(node.indices[1]) * mask_);
    return lookups_.emplace(&leaf, found).first->second;
  }
  const auto bound = leaf.kind == Atom::Kind::Var ? bindings_.find(leaf.id) : bindings_.end();
  return bound == bindings_.end() ? std::nullopt : std::optional(bound->second);
}

Rewriter& Rewriter::under(Index condition) {
  // Loads already carry their masks: only reads that are being resolved have to learn theirs.
  if (!resolve_) return *this;
  auto& branch = branches_[condition.identity()];
  if (!branch) branch = std::make_unique<Rewriter>(bindings_, resolve_, mask_ * condition);
  branch->lookups_.insert(lookups_.begin(), lookups_.end());
  return *branch;
}

Value Rewriter::rebuild_select(Value value) {
  const Value condition = (*this)(value->operands[0]);
  if (condition->kind == Kind::Constant) return (*this)(value->operands[condition->number != 0 ? 1 : 2]);
  if (condition->kind != Kind::Position) {
    const Value yes = (*this)(value->operands[1]);
    return select(condition, yes, (*this)(value->operands[2]));
  }
  const Value yes = under(condition->indices[0])(value->operands[1]);
  const Value no = under(negate(condition->indices[0]))(value->operands[2]);
  // A load gives 0 outside its mask anyway.
  const Value load = yes->function == "cast" ? yes->operands[0] : yes;
  const bool is_masked = resolve_ && load->kind == Kind::Load && load->indices[1] == mask_ * condition->indices[0];
  return is_masked && no->kind == Kind::Constant && no->number == 0 ? yes : select(condition, yes, no);
}

Value Rewriter::rebuild(Value value) {
  if (value->function == "select") return rebuild_select(value);
  ValueNode node = *value.get();
  for (Value& operand : node.operands) operand = (*this)(operand);
  for (Index& index : node.indices) index = substitute_(index);
  switch (node.kind) {
    case Kind::Position:
      return node.dtype == DType::Bool ? truth(node.indices[0]) : position(node.indices[0]);
    case Kind::Apply:
      return node.function == "cast" ? cast(node.operands[0], node.dtype) : call(node.function, node.operands);
    case Kind::Read:
      if (resolve_) return resolve_(static_cast<int>(node.number), node.indices, mask_);
      [[fallthrough]];
    default:
      return intern(std::move(node));
  }
}

std::vector<Value> reachable(const std::vector<Value>& roots, bool into_reductions) {
  std::unordered_set<const ValueNode*> seen;
  std::vector<Value> found;
  for (const Value root : roots) collect(root, into_reductions, seen, found);
  return found;
}

}  // namespace opgraft::compiler
