// Turns the nodes of one graft into formulas over its inputs.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "compiler/interface/graph.hpp"
#include "compiler/ops/op.hpp"

namespace opgraft::compiler {

struct Boundary {
  struct Input {
    std::string name;
    DType dtype;
    Shape shape;
  };
  std::vector<Input> inputs;  ///< constants that are small enough to be known are not among them
  std::vector<std::string> outputs;
};

struct Lowered {
  std::unique_ptr<Formulas> formulas;
  std::map<int, std::string> sources;  ///< the names of the tensors that are in memory, by id
  std::vector<Tensor> outputs;
  std::set<int> weights{};  ///< the sources that are constants of the model, which no kernel ever writes
  /// Tensors of a half type pass between kernels in that type, as they do between the host's nodes. Tensor cores
  /// take them so.
  bool rounds_intermediates = false;
  std::map<int, std::string> names{};  ///< of the nodes' results, by id. Of several names for one tensor, the first
};

/// Throws `NodeError`. `unpacking_rows` is for `Formulas`.
Lowered lower(const Graph& graph, const std::vector<int>& body, const Boundary& boundary, Sizes::Mode mode,
              std::optional<Index> unpacking_rows = std::nullopt);

}  // namespace opgraft::compiler
