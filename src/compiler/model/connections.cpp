#include "compiler/model/connections.hpp"

namespace opgraft::compiler {

Connections::Connections(const Graph& graph, const ModelShapes& shapes)
    : graph_(graph), shapes_(shapes), outputs_(graph.outputs.begin(), graph.outputs.end()) {
  for (int node = 0; node < std::ssize(graph.nodes); ++node) {
    for (const std::string& tensor : reads(node)) consumers_[tensor].push_back(node);
    for (const std::string& tensor : graph.nodes[node].outputs) producers_[tensor] = node;
  }
  producers_.erase("");
}

std::optional<int> Connections::producer(const std::string& tensor) const {
  const auto found = producers_.find(tensor);
  return found == producers_.end() ? std::nullopt : std::optional(found->second);
}

const std::vector<int>& Connections::consumers(const std::string& tensor) const {
  static const std::vector<int> none;
  const auto found = consumers_.find(tensor);
  return found == consumers_.end() ? none : found->second;
}

std::vector<std::string> Connections::reads(int node) const {
  std::vector<std::string> tensors = graph_.nodes[node].inputs;
  tensors.insert(tensors.end(), graph_.nodes[node].captures.begin(), graph_.nodes[node].captures.end());
  std::erase(tensors, "");
  return tensors;
}

std::vector<int> Connections::with_shape_arithmetic(const std::vector<int>& members) const {
  std::set<int> body(members.begin(), members.end());
  for (std::vector<int> pending = members; !pending.empty();) {
    const int node = pending.back();
    pending.pop_back();
    for (const std::string& tensor : reads(node)) {
      const auto from = producer(tensor);
      if (from && shapes_.nodes[*from].is_shape_arithmetic && body.insert(*from).second) pending.push_back(*from);
    }
  }
  return {body.begin(), body.end()};
}

std::vector<std::string> Connections::inputs_of(const std::vector<int>& body) const {
  std::vector<std::string> inputs;
  std::set<std::string> seen;
  for (const int node : body) {
    for (const std::string& tensor : reads(node)) {
      if (seen.insert(tensor).second) inputs.push_back(tensor);
    }
    seen.insert(graph_.nodes[node].outputs.begin(), graph_.nodes[node].outputs.end());
  }
  return inputs;
}

}  // namespace opgraft::compiler
