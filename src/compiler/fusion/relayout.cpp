#include "compiler/fusion/relayout.hpp"

#include <algorithm>
#include <map>

namespace opgraft::compiler {
namespace {

constexpr int kFewestTaps = 4;
constexpr int kFewestChannels = 16;
/// Below this, the caches hold the image and a second launch costs more than it saves.
constexpr int kFewestElements = 1 << 18;

/// Whether each sample has a place of its own in some tensor. Places that follow from a few numbers, as within a box,
/// lie close together.
bool is_scattered(Value lookup) {
  return std::ranges::any_of(reachable({lookup}), [&](Value value) {
    return value->kind == ValueNode::Kind::Load && value->vars == lookup->vars;
  });
}

/// The axis just outside the scattered ones, if the places do not depend on it. Where data sets the number of samples,
/// there are enough of them to pay for a copy though they lie close together.
std::optional<int> channel_axis(const Coords& coords, bool is_adaptive) {
  VarSet place_vars = 0;
  int axis = static_cast<int>(coords.size()) - 1;
  for (; axis >= 0; --axis) {
    const std::vector<Value> lookups = lookups_in(coords[axis]);
    if (lookups.empty()) break;
    if (!is_adaptive && !std::ranges::all_of(lookups, is_scattered)) return std::nullopt;
    place_vars |= coords[axis].vars();
  }
  const bool is_shared = axis >= 0 && coords[axis].vars() != 0 && (coords[axis].vars() & place_vars) == 0;
  return is_shared && place_vars != 0 ? std::optional(axis) : std::nullopt;
}

std::vector<Index> moved_last(std::vector<Index> items, int axis) {
  std::rotate(items.begin() + axis, items.begin() + axis + 1, items.end());
  return items;
}

Kernel copying(Tensor from, Tensor to, int axis, Index when) {
  const Index column = Index::var(kColumn, count(to->shape));
  Coords at = delinearize(column, to->shape);
  std::rotate(at.begin() + axis, at.end() - 1, at.end());
  const Value element = intern({.kind = ValueNode::Kind::Load,
                                .dtype = to->dtype,
                                .number = from->id,
                                .indices = {linearize(at, from->shape), 1}});
  return {1, count(to->shape), false, {{to->id, column, element, false}}, when};
}

}  // namespace

std::vector<Kernel> with_relayout(const Lowered& lowered, const Kernel& kernel, const Rebuild& rebuild) {
  Tensors& tensors = lowered.formulas->tensors;
  std::map<int, int> taps;
  for (const Value load : kernel.loads())
    taps[static_cast<int>(load->number)] += lookups_in(load->indices[0]).empty() ? 0 : 1;
  const auto most = std::ranges::max_element(taps, {}, [](const auto& entry) { return entry.second; });
  if (most == taps.end() || most->second < kFewestTaps) return {kernel};
  const bool is_adaptive = kernel.limit().has_value();

  const Tensor image = tensors.at(most->first);
  std::optional<Tensor> copy;
  int axis = 0;
  std::optional<Kernel> reading = rebuild([&](Tensor tensor, const Coords& coords) {
    const std::optional<int> found = tensor->id == image->id ? channel_axis(coords, is_adaptive) : std::nullopt;
    if (!found || (copy && *found != axis)) return std::pair(tensor, coords);
    axis = *found;
    if (!copy) copy = tensors.in_memory(memory_type(lowered, image), moved_last(image->shape, axis));
    return std::pair(*copy, moved_last(coords, axis));
  });
  if (!copy || !reading) return {kernel};

  const Index elements = count(image->shape);
  reading->when = at_most(kFewestChannels, image.size(axis)) * at_most(kFewestElements, elements) *
                  at_most(elements, kernel.rows * (is_adaptive ? 1 : kernel.columns) * most->second);
  Kernel direct = kernel;
  direct.when = negate(reading->when);
  return {direct, copying(image, *copy, axis, reading->when), *reading};
}

}  // namespace opgraft::compiler
