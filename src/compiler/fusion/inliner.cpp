#include "compiler/fusion/inliner.hpp"

#include <algorithm>

#include "compiler/fusion/kernel.hpp"
#include "compiler/ir/attention.hpp"

namespace opgraft::compiler {
namespace {

using Kind = ValueNode::Kind;

/// Without a limit, a chain of stencils would double the code at every link.
constexpr std::ptrdiff_t kMaxExpansions = 8;
/// Those under different masks, as for the pieces of a Concat, repeat code but seldom work.
constexpr std::ptrdiff_t kMaxMaskedExpansions = 32;
/// Bounds both a kernel's length and our own recursion.
constexpr int kMaxDepth = 128;
/// Each takes its address and some sizes from a launch's 4 KB of parameters.
constexpr std::size_t kMaxLoadedTensors = 48;

/// The parts of a place that come from data.
std::set<const ValueNode*> from_data(const Coords& coords) {
  std::set<const ValueNode*> found;
  for (const Index coord : coords) {
    for (const Value lookup : lookups_in(coord)) found.insert(lookup.get());
  }
  return found;
}

/// The taps of a padded window each have their own mask, and all do their work.
bool is_stencil(Tensor tensor) {
  constexpr int kLeastTaps = 4;
  std::map<std::int64_t, int> reads;
  return std::ranges::any_of(reachable({tensor->formula}), [&](Value value) {
    return value->kind == Kind::Read && ++reads[value->number] >= kLeastTaps;
  });
}

}  // namespace

DType memory_type(const Lowered& lowered, Tensor tensor) {
  const bool is_output = std::ranges::any_of(lowered.outputs, [&](Tensor output) { return output->id == tensor->id; });
  return is_output || !tensor->formula || lowered.rounds_intermediates ? tensor->dtype : compute_type(tensor->dtype);
}

Value Inliner::load(Tensor tensor, const Coords& coords, Index mask) {
  loaded_.insert(tensor->id);
  const auto [source, at] = redirect_ ? redirect_(tensor, coords) : std::pair(tensor, coords);
  const Value loaded = intern({.kind = Kind::Load,
                               .dtype = memory_type(lowered_, source),
                               .number = source->id,
                               .indices = {linearize(at, source->shape), mask}});
  return cast(loaded, compute_type(tensor->dtype));
}

Rewriter Inliner::at(const Coords& coords, Index mask) {
  const auto resolve = [this, given = from_data(coords)](int id, const Coords& at, Index under) {
    if (!std::ranges::includes(given, from_data(at))) ++gathers_;
    return id < 0 ? handed_in(-1 - id, at[0]) : expand(lowered_.formulas->tensors.at(id), at, under);
  };
  return Rewriter(bind_axes(coords), resolve, mask);
}

Value Inliner::expand(Tensor tensor, const Coords& coords, Index mask) {
  const bool is_own = own_.contains(tensor->id);
  if (const Value read = tensor(coords); read->kind != Kind::Read) return read;
  if (!tensor->formula || (stored_.contains(tensor->id) && !is_own)) return load(tensor, coords, mask);

  std::vector<const void*> key{mask.identity()};
  for (const Index coord : coords) key.push_back(coord.identity());
  auto& expansions = expansions_[tensor->id];
  if (const auto known = expansions.find(key); known != expansions.end()) return known->second;

  const Kind kind = tensor->formula->kind;
  const VarSet scanned = kind == Kind::Scan ? tensor->formula->indices[1].vars() : 0;
  Shape rows = tensor->shape;
  VarSet row_vars = mask.vars();
  VarSet vars = row_vars;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    vars |= coords[axis].vars();
    if (scanned == bit(axis)) {
      rows[axis] = 1;
    } else {
      row_vars |= coords[axis].vars();
    }
  }
  const bool reduces = kind == Kind::Reduce || kind == Kind::Scan;
  const bool is_nested = reduces && (vars & bit(kColumn)) != 0;
  const auto alike = std::ranges::count_if(expansions, [&](const auto& entry) { return entry.first[0] == key[0]; });
  const bool is_repeated = kind != Kind::Read && !tensor.is_known() &&
                           (alike >= kMaxExpansions || std::ssize(expansions) >= kMaxMaskedExpansions ||
                            (std::ssize(expansions) >= kMaxExpansions && is_stencil(tensor)));
  if (kind == Kind::Scatter || is_nested || is_repeated || depth_ >= kMaxDepth) {
    cut_ = std::max(cut_.value_or(0), tensor->id);
    return load(tensor, coords, mask);
  }
  const std::size_t loaded = loaded_.size(), gathers = gathers_;
  ++depth_;
  const Value value = at(coords, mask)(tensor->formula);
  --depth_;
  if (!cut_ && !is_own && loaded_.size() > std::max(kMaxLoadedTensors, loaded + 1)) cut_ = tensor->id;
  // A sampler of a sampler would repeat all of the first one's work for each of its own taps.
  if (alike > 0 && gathers_ > gathers && kind != Kind::Read && !tensor.is_known() && !from_data(coords).empty())
    cut_ = std::max(cut_.value_or(0), tensor->id);
  if (reduces) reductions_.push_back({tensor, value, row_vars, count(rows)});
  return expansions.emplace(std::move(key), value).first->second;
}

}  // namespace opgraft::compiler
