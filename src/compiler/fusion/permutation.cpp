#include "compiler/fusion/permutation.hpp"

#include "compiler/ir/rewrite.hpp"

namespace opgraft::compiler {
namespace {

/// Whether `read`, in the formula of `reader`, reshapes, transposes or rolls all of `source`.
bool is_permutation(Tensor reader, Value read, Tensor source) {
  if (count(reader->shape) != count(source->shape)) return false;
  if (read->indices == delinearize(linearize(axis_vars(reader->shape), reader->shape), source->shape)) return true;
  VarSet used = 0;
  for (int axis = 0; axis < source.rank(); ++axis) {
    Index at = read->indices[axis];
    if (source.size(axis) == 1 && at == 0) continue;
    if (const Atom* roll = at.atom();
        roll != nullptr && roll->kind == Atom::Kind::Mod && roll->b == source.size(axis)) {
      at = roll->a;
      for (const ScaledPart& part : scaled_parts(at)) at = at - (part.varying == 1 ? part.scale : 0);
    }
    const Atom* var = at.atom();
    if (var == nullptr || var->kind != Atom::Kind::Var || var->id >= kMaxRank || var->a != source.size(axis))
      return false;
    if ((used & var->vars) != 0) return false;
    used |= var->vars;
  }
  return true;
}

class Search {
 public:
  Search(const Tensors& tensors, Tensor source, const std::set<int>& stored)
      : tensors_(tensors), source_(source), stored_(stored) {}

  std::optional<Coords> from(Tensor tensor) {
    if (!tensor->formula || tensor->formula->kind == ValueNode::Kind::Scatter || !seen_.insert(tensor->id).second)
      return std::nullopt;
    for (const Value read : reachable({tensor->formula}, false)) {
      if (read->kind != ValueNode::Kind::Read || read->number < source_->id) continue;
      const Tensor next = tensors_.at(static_cast<int>(read->number));
      if (!is_permutation(tensor, read, next)) continue;
      if (next->id == source_->id) return read->indices;
      if (auto place = stored_.contains(next->id) ? std::nullopt : from(next)) {
        Rewriter onto_tensor(bind_axes(read->indices));
        for (Index& at : *place) at = onto_tensor(at);
        return place;
      }
    }
    return std::nullopt;
  }

 private:
  const Tensors& tensors_;
  Tensor source_;
  const std::set<int>& stored_;
  std::set<int> seen_;
};

}  // namespace

std::optional<Coords> permuted_place(const Tensors& tensors, Tensor tensor, Tensor source,
                                     const std::set<int>& stored) {
  if (auto place = Search(tensors, source, stored).from(tensor)) return place;
  // A plain copy has the places of what it copies.
  const Value copied = source->formula;
  if (copied->kind != ValueNode::Kind::Read || copied->indices != axis_vars(source->shape)) return std::nullopt;
  const Tensor original = tensors.at(static_cast<int>(copied->number));
  return original->shape == source->shape ? Search(tensors, original, stored).from(tensor) : std::nullopt;
}

}  // namespace opgraft::compiler
