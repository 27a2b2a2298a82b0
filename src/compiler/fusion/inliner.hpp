// Expands a tensor's formula down to loads from memory, and notes what should not have been expanded.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "compiler/ir/rewrite.hpp"
#include "compiler/lower/lower.hpp"

namespace opgraft::compiler {

/// Outputs have their own type in memory. Intermediates keep their compute type, so a cut changes no result, unless
/// the graft `rounds_intermediates`.
DType memory_type(const Lowered& lowered, Tensor tensor);

class Inliner {
 public:
  /// Or scan.
  struct Reduction {
    Tensor tensor;
    Value value;
    VarSet vars;  ///< of the place at which it is read, but for a scan's position
    Index rows;
  };

  /// May give another place for an element of a tensor in memory.
  using Redirect = std::function<std::pair<Tensor, Coords>(Tensor tensor, const Coords& coords)>;

  /// Tensors in `stored` are loaded, unless they are also in `own`, which the kernel computes itself.
  Inliner(const Lowered& lowered, const std::set<int>& stored, const std::set<int>& own, Redirect redirect = nullptr)
      : lowered_(lowered), stored_(stored), own_(own), redirect_(std::move(redirect)) {}

  Value expand(Tensor tensor, const Coords& coords, Index mask = 1);
  /// Expands the reads in a formula whose axes stand for `coords`.
  [[nodiscard]] Rewriter at(const Coords& coords, Index mask = 1);

  [[nodiscard]] const std::vector<Reduction>& reductions() const { return reductions_; }
  /// The latest tensor that has to go through memory. While there is one, the values given are not to be used.
  [[nodiscard]] std::optional<int> cut() const { return cut_; }

 private:
  Value load(Tensor tensor, const Coords& coords, Index mask);

  const Lowered& lowered_;
  const std::set<int>& stored_;
  const std::set<int>& own_;
  Redirect redirect_;
  std::map<int, std::map<std::vector<const void*>, Value>> expansions_;
  std::vector<Reduction> reductions_;
  std::set<int> loaded_;
  std::optional<int> cut_;
  int depth_ = 0;
  std::size_t gathers_ = 0;  ///< reads so far whose formulas took a place from data
};

}  // namespace opgraft::compiler
