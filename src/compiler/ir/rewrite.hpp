// Walking and rebuilding values.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "compiler/ir/value.hpp"

namespace opgraft::compiler {

using Bindings = std::map<VarId, Index>;
/// Axis k stands for coords[k].
Bindings bind_axes(const Coords& coords);

/// Rebuilds values with other positions for their variables, and simplifies them on the way.
///
/// It follows the mask, the truth under which a value is really needed, down through each `select` on positions.
class Rewriter {
 public:
  /// Gives what stands for tensor `tensor` at `coords`.
  using ResolveRead = std::function<Value(int tensor, const Coords& coords, Index mask)>;

  explicit Rewriter(Bindings bindings, ResolveRead resolve = nullptr, Index mask = 1);
  Rewriter(const Rewriter&) = delete;
  Rewriter& operator=(const Rewriter&) = delete;
  ~Rewriter() = default;

  Value operator()(Value value);
  Index operator()(Index index) { return substitute_(index); }
  /// Has `to`, as it stands, take the place of `from`.
  void preset(Value from, Value to) { done_.emplace(from.get(), to); }

 private:
  Value rebuild(Value value);
  Value rebuild_select(Value value);
  std::optional<Index> replace(const Atom& leaf);
  Rewriter& under(Index condition);

  Bindings bindings_;
  ResolveRead resolve_;
  Index mask_;
  Substitution substitute_;
  std::unordered_map<const ValueNode*, Value> done_;
  /// A branch inherits these: what was looked up outside it needs no second, masked copy.
  std::unordered_map<const Atom*, Index> lookups_;
  std::unordered_map<const void*, std::unique_ptr<Rewriter>> branches_;
};

/// Every value that `roots` need, through lookups too: each once, and operands first.
std::vector<Value> reachable(const std::vector<Value>& roots, bool into_reductions = true);

}  // namespace opgraft::compiler
