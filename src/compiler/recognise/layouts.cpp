#include "compiler/recognise/layouts.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "compiler/ir/rewrite.hpp"

namespace opgraft::compiler {
namespace {

using Kind = ValueNode::Kind;

std::vector<Index> permuted(const std::vector<Index>& items, const std::vector<int>& order) {
  std::vector<Index> moved;
  moved.reserve(order.size());
  for (const int axis : order) moved.push_back(items[axis]);
  return moved;
}

/// Where `axis` runs over the pixels of one channel after another: how many each has.
std::optional<Index> pixels_along(Index axis, Index channel) {
  for (const ScaledPart& part : scaled_parts(channel)) {
    const Atom* quotient = part.varying.atom();
    if (part.scale == 1 && quotient != nullptr && quotient->kind == Atom::Kind::Div && quotient->a == axis)
      return quotient->b;
  }
  return std::nullopt;
}

/// A group norm sums over each of its channels in turn. This has it take them together, as they lie in memory.
Value summed_along_memory(Value formula, Index channel) {
  if (formula->kind != Kind::Reduce || formula->indices.size() > 1) return formula;
  const Index column = Index::var(kColumn, formula->indices[0]);
  const std::optional<Index> pixels = pixels_along(column, channel);
  if (!pixels) return formula;
  const Index width = floor_div(formula->indices[0], *pixels);
  if (*pixels * width != formula->indices[0]) return formula;
  Rewriter rewrite({{kColumn, mod(column, width) * *pixels + floor_div(column, width)}});
  return rewrite(formula);
}

/// The last axis that is longer than 1.
Index innermost_axis(Tensor tensor) {
  Index innermost = 0;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.size(axis) != 1) innermost = Index::var(axis, tensor.size(axis));
  }
  return innermost;
}

}  // namespace

bool LaidOut::has_channels_last() const {
  return is_permuted() && order.back() == 1 && std::is_sorted(order.begin(), order.end() - 1);
}

Value LaidOut::operator()(const Coords& at) const { return tensor(is_permuted() ? permuted(at, order) : at); }

void Layouts::follow(Tensor tensor) { channels_.emplace(tensor->id, innermost_axis(tensor)); }

LaidOut Layouts::define(Tensor model, Value formula, bool keeps_order) {
  const Index channel = channel_in(formula);
  formula = summed_along_memory(formula, channel);
  const auto is_outer = [vars = channel.vars()](int axis) { return (vars & bit(axis)) == 0; };
  std::vector<int> order(model->shape.size());
  std::iota(order.begin(), order.end(), 0);
  // A scatter states its places as offsets in its own order.
  const bool may_move = !keeps_order && (formula->kind == Kind::Read || formula->kind == Kind::Apply ||
                                         formula->kind == Kind::Reduce || formula->kind == Kind::Scan);
  const bool has_channels = may_move && !std::ranges::all_of(order, is_outer);
  if (has_channels) std::ranges::stable_partition(order, is_outer);

  std::vector<int> long_axes = order;
  std::erase_if(long_axes, [&](int axis) { return model.size(axis) == 1; });
  if (std::ranges::is_sorted(long_axes)) order.clear();
  const Shape shape = order.empty() ? model->shape : permuted(model->shape, order);
  const Tensor tensor = tensors_.define(model->dtype, shape, [&](const Coords& at) {
    Bindings bindings;
    for (std::size_t axis = 0; axis < order.size(); ++axis) bindings.emplace(order[axis], at[axis]);
    return order.empty() ? formula : Rewriter(bindings)(formula);
  });
  if (!has_channels) return {tensor, order};
  // PyTorch exports a group norm with each group's channels and pixels as one axis. A Reshape then parts them again.
  const Index innermost = innermost_axis(tensor);
  const bool merges_pixels =
      order.empty() && formula->kind != Kind::Reduce && formula->kind != Kind::Scan && pixels_along(innermost, channel);
  channels_.emplace(tensor->id, merges_pixels ? channel : innermost);
  return {tensor, order};
}

Index Layouts::channel_in(Value formula) const {
  Index found = 0;
  if (channels_.empty()) return found;
  int most = 0;
  for (const Value read : reachable({formula})) {
    const auto channel = read->kind == Kind::Read ? channels_.find(static_cast<int>(read->number)) : channels_.end();
    if (channel == channels_.end() || std::popcount(read->vars) <= most) continue;
    most = std::popcount(read->vars);
    if (channel->second != 0) found = Rewriter(bind_axes(read->indices))(channel->second);
  }
  return found;
}

}  // namespace opgraft::compiler
