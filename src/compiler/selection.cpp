#include "compiler/selection.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/ops/rules.hpp"
#include "opgraft/error.hpp"

namespace opgraft::compiler {
namespace {

bool is_one_of(const std::string& op_type, std::initializer_list<std::string_view> op_types) {
  return std::ranges::count(op_types, op_type) > 0;
}

/// The host folds these into the convolution or product before them.
bool is_epilogue(const Graph& graph, const Connections& connections, const Node& node, const std::vector<bool>& fused) {
  const bool has_weights =
      std::ranges::any_of(node.inputs, [&](const auto& name) { return graph.constants.contains(name); });
  return std::ranges::any_of(node.inputs, [&](const std::string& input) {
    const auto from = connections.producer(input);
    if (!from || connections.consumers(input).size() != 1) return false;
    const std::string& before = graph.nodes[*from].op_type;
    if (before == "MatMul") return node.op_type == "Add" && has_weights;
    if (before != "Conv" && !fused[*from]) return false;
    return is_one_of(node.op_type, {"BatchNormalization", "Relu"}) ||
           (is_one_of(node.op_type, {"Add", "Mul"}) && has_weights);
  });
}

/// The host matches whole patterns between these.
bool touches_quantization(const Graph& graph, const Connections& connections, const Node& node) {
  const auto quantizes = [&](int other) { return graph.nodes[other].op_type.ends_with("uantizeLinear"); };
  return std::ranges::any_of(node.inputs,
                             [&](const auto& name) {
                               const auto from = connections.producer(name);
                               return from && quantizes(*from);
                             }) ||
         std::ranges::any_of(node.outputs, [&](const auto& name) {
           return std::ranges::any_of(connections.consumers(name), quantizes);
         });
}

/// We have no tiled transpose, so the host's is faster.
bool moves_last_axis(const Node& node) {
  if (node.op_type != "Transpose") return false;
  const auto found = node.attributes.find("perm");
  const auto* perm = found == node.attributes.end() ? nullptr : std::get_if<std::vector<std::int64_t>>(&found->second);
  return perm == nullptr || perm->empty() || perm->back() != std::ssize(*perm) - 1;
}

}  // namespace

std::vector<int> choose_nodes(const Graph& graph, const ModelShapes& shapes, const Connections& connections) {
  std::vector<int> chosen;
  std::vector<bool> follows_convolution(graph.nodes.size());
  for (int at = 0; at < std::ssize(graph.nodes); ++at) {
    const Node& node = graph.nodes[at];
    const ModelShapes::NodeFacts& facts = shapes.nodes[at];
    if (!facts.refusal.empty() || facts.is_shape_arithmetic || facts.reduces_slowly) continue;
    if (facts.builtin != nullptr) {
      chosen.push_back(at);
    } else if (is_epilogue(graph, connections, node, follows_convolution)) {
      follows_convolution[at] = node.op_type == "BatchNormalization";
    } else if (!moves_last_axis(node) && !touches_quantization(graph, connections, node)) {
      chosen.push_back(at);
    }
  }
  return chosen;
}

std::vector<int> accept_nodes(const Graph& graph, const ModelShapes& shapes, const Connections& connections,
                              std::vector<int> chosen, std::vector<std::string>& notes) {
  std::ranges::sort(chosen);
  chosen.erase(std::unique(chosen.begin(), chosen.end()), chosen.end());
  std::vector<int> accepted;
  for (const int at : chosen) {
    const Node& node = graph.nodes.at(at);
    if (const std::string& refusal = shapes.nodes[at].refusal; !refusal.empty()) {
      throw Error(fmt::format("cannot graft {}: {}. Leave it out of the chosen nodes, and the host will run it.",
                              describe(node), refusal));
    }
    const bool is_result =
        std::ranges::any_of(node.outputs, [&](const auto& name) { return connections.is_graph_output(name); });
    if (!shapes.nodes[at].is_shape_arithmetic || is_result) accepted.push_back(at);
  }
  if (accepted.size() == chosen.size()) return accepted;
  constexpr std::string_view kWhy = "only works on shapes and constants, which the host does without a kernel";
  if (accepted.empty()) {
    throw Error(fmt::format("cannot graft {}: it {}. Choose a node that uses its result.",
                            describe(graph.nodes[chosen[0]]), kWhy));
  }
  notes.push_back(fmt::format("{} of the chosen nodes got no kernel: each {}.", chosen.size() - accepted.size(), kWhy));
  return accepted;
}

bool computes_anything(const Graph& graph, const std::vector<int>& group) {
  return std::ranges::any_of(group, [&](int at) {
    const Rule* rule = find_rule(graph.nodes[at]);
    return rule == nullptr || rule->role != Rule::Role::View;
  });
}

}  // namespace opgraft::compiler
