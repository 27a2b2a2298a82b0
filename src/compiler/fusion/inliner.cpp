#include "compiler/fusion/inliner.hpp"

#include <algorithm>

#include "compiler/ir/rewrite.hpp"

namespace opgraft::compiler {
namespace {

/// Without a limit, a chain of stencils would double the code at every link.
constexpr std::size_t kMaxExpansions = 8;
/// Bounds both a kernel's length and our own recursion.
constexpr int kMaxDepth = 128;

}  // namespace

DType memory_type(const Lowered& lowered, Tensor tensor) {
  const bool is_output = std::ranges::any_of(lowered.outputs, [&](Tensor output) { return output->id == tensor->id; });
  return is_output || !tensor->formula ? tensor->dtype : compute_type(tensor->dtype);
}

Value Inliner::load(Tensor tensor, const Coords& coords, Index mask) const {
  const Value loaded = intern({.kind = ValueNode::Kind::Load,
                               .dtype = memory_type(lowered_, tensor),
                               .number = tensor->id,
                               .indices = {linearize(coords, tensor->shape), mask}});
  return cast(loaded, compute_type(tensor->dtype));
}

Value Inliner::expand(Tensor tensor, const Coords& coords, Index mask) {
  const bool is_own = own_.contains(tensor->id);
  if (const Value read = tensor(coords); read->kind != ValueNode::Kind::Read) return read;
  if (!tensor->formula || (stored_.contains(tensor->id) && !is_own)) return load(tensor, coords, mask);

  std::vector<const void*> key{mask.identity()};
  VarSet vars = mask.vars();
  for (const Index coord : coords) {
    key.push_back(coord.identity());
    vars |= coord.vars();
  }
  auto& expansions = expansions_[tensor->id];
  if (const auto known = expansions.find(key); known != expansions.end()) return known->second;

  const bool reduces = tensor->formula->kind == ValueNode::Kind::Reduce;
  const bool is_view = tensor->formula->kind == ValueNode::Kind::Read;
  const bool is_nested = reduces && (vars & bit(kColumn)) != 0;
  if (is_nested || depth_ >= kMaxDepth || (!is_view && !tensor.is_known() && expansions.size() >= kMaxExpansions)) {
    cut_ = std::max(cut_.value_or(0), tensor->id);
    return load(tensor, coords, mask);
  }
  const auto resolve = [this](int id, const Coords& at, Index under) {
    return expand(lowered_.formulas->tensors.at(id), at, under);
  };
  ++depth_;
  const Value value = Rewriter(bind_axes(coords), resolve, mask)(tensor->formula);
  --depth_;
  if (reduces) reductions_.push_back({tensor, value, vars});
  return expansions.emplace(std::move(key), value).first->second;
}

}  // namespace opgraft::compiler
