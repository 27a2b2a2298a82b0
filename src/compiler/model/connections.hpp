// Who writes and who reads each tensor, with shape arithmetic seen as something that a graft can redo for itself.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "compiler/interface/graph.hpp"
#include "compiler/model/shapes.hpp"

namespace opgraft::compiler {

class Connections {
 public:
  Connections(const Graph& graph, const ModelShapes& shapes);

  [[nodiscard]] std::optional<int> producer(const std::string& tensor) const;
  [[nodiscard]] const std::vector<int>& consumers(const std::string& tensor) const;
  [[nodiscard]] bool is_graph_output(const std::string& tensor) const { return outputs_.contains(tensor); }
  /// Its inputs, and what its subgraphs read.
  [[nodiscard]] std::vector<std::string> reads(int node) const;

  /// `members` and the shape arithmetic that feeds them, sorted. Left outside, that arithmetic would run on the CPU
  /// and reach the graft as GPU memory, which it cannot read without waiting.
  [[nodiscard]] std::vector<int> with_shape_arithmetic(const std::vector<int>& members) const;
  /// What `body` reads from outside itself, constants included, in order of first use.
  [[nodiscard]] std::vector<std::string> inputs_of(const std::vector<int>& body) const;

 private:
  const Graph& graph_;
  const ModelShapes& shapes_;
  std::unordered_map<std::string, int> producers_;
  std::unordered_map<std::string, std::vector<int>> consumers_;
  std::set<std::string> outputs_;
};

}  // namespace opgraft::compiler
