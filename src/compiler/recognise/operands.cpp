#include "compiler/recognise/operands.hpp"

#include <algorithm>
#include <ranges>

#include "compiler/ir/rewrite.hpp"

namespace opgraft::compiler {
namespace {

std::optional<Operand> strided(const Tensors& tensors, Value read) {
  const Tensor tensor = tensors.at(static_cast<int>(read->number));
  Operand operand{tensor->id, 0, {}};
  for (const auto& [varying, scale] : scaled_parts(linearize(read->indices, tensor->shape))) {
    const Atom* axis = varying.atom();
    if (!is_non_negative(scale) || (varying != 1 && (axis == nullptr || axis->kind != Atom::Kind::Var)))
      return std::nullopt;
    (varying == 1 ? operand.offset : operand.strides.at(axis->id)) = scale;
  }
  return operand;
}

/// Whether a copy would get a tuned kernel, where the operand as it lies may be left with the plain one.
bool is_worth_copying(const Operand& operand, const Shape& shape, DType dtype) {
  constexpr int kLanes = 8;
  const auto is_whole = [](Index size) { return mod(size, kLanes) == 0; };
  const VarId inner = operand.strides[kColumnAxis] == 1 ? kColumnAxis : kRowAxis;
  const VarId outer = inner == kColumnAxis ? kRowAxis : kColumnAxis;
  // Neither TMA nor cuBLASLt takes one line for many.
  if (operand.strides[outer] == 0 && at_most(shape[outer], 1) != 1) return true;
  const bool is_aligned = is_whole(operand.offset) && is_whole(operand.strides[kBatchAxis]) &&
                          is_whole(operand.strides[kHeadAxis]) && is_whole(operand.strides[outer]);
  return !is_aligned && is_half(dtype) && is_whole(shape[inner]) && is_whole(shape[kColumnAxis]);
}

Value with_grouped_heads(const Tensors& tensors, Value read, std::int64_t heads, std::int64_t group, Index member) {
  const Index head = Index::var(kHeadAxis, heads / group) * group + member;
  return views_behind(tensors, Rewriter({{kHeadAxis, head}})(read)).back();
}

}  // namespace

std::vector<Value> views_behind(const Tensors& tensors, Value read) {
  std::vector<Value> reads{read};
  while (const Value inner = through_view(tensors, reads.back())) reads.push_back(inner);
  return reads;
}

std::optional<Operand> operand_with_runs(const Tensors& tensors, Value read, const Shape& shape,
                                         bool may_be_transposed) {
  const std::vector<Value> reads = views_behind(tensors, read);
  const DType dtype = tensors.at(static_cast<int>(read->number))->dtype;
  for (const Value each : reads | std::views::reverse) {
    const std::optional<Operand> operand = strided(tensors, each);
    const bool has_runs =
        operand && (operand->strides[kColumnAxis] == 1 || (may_be_transposed && operand->strides[kRowAxis] == 1));
    if (has_runs && !is_worth_copying(*operand, shape, dtype)) return operand;
  }
  return std::nullopt;
}

Operand place_operand(Tensors& tensors, Value read, const Shape& shape, bool may_be_transposed) {
  if (const auto operand = operand_with_runs(tensors, read, shape, may_be_transposed)) return *operand;
  const std::vector<Value> reads = views_behind(tensors, read);
  const DType dtype = tensors.at(static_cast<int>(read->number))->dtype;
  // The copy leaves out the axes along which nothing changes.
  Shape own = shape;
  for (const VarId axis : {kBatchAxis, kHeadAxis}) own[axis] = (reads.back()->vars & bit(axis)) != 0 ? shape[axis] : 1;
  const Tensor copy = tensors.define(dtype, own, [&](const Coords& at) { return Rewriter(bind_axes(at))(read); });
  Operand operand{copy->id, 0, {}};
  Index stride = 1;
  for (VarId axis = kColumnAxis; axis >= kBatchAxis; stride = stride * own[axis--])
    operand.strides.at(axis) = own[axis] == 1 && axis != kColumnAxis ? 0 : stride;
  return operand;
}

std::optional<Operand> operand_in_place(const Tensors& tensors, Value read) {
  return strided(tensors, views_behind(tensors, read).back());
}

Index shared_heads(const Tensors& tensors, Value key, Value value, Index heads) {
  const std::int64_t count = heads.constant().value_or(1);
  for (std::int64_t group = count; group > 1; --group) {
    const auto is_shared = [&](Value read) {
      return (with_grouped_heads(tensors, read, count, group, Index::var(kLane, group))->vars & bit(kLane)) == 0;
    };
    if (count % group == 0 && is_shared(key) && is_shared(value)) return group;
  }
  return 1;
}

Value by_group(Value read, Index heads, Index group) {
  return Rewriter({{kHeadAxis, Index::var(kHeadAxis, floor_div(heads, group)) * group}})(read);
}

}  // namespace opgraft::compiler
