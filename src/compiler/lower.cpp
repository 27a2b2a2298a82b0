#include "compiler/lower.hpp"

#include <fmt/format.h>

#include "compiler/ops/rules.hpp"
#include "opgraft/error.hpp"

namespace opgraft::compiler {

Lowered lower(const Graph& graph, const std::vector<int>& body, const Boundary& boundary, Sizes::Mode mode) {
  Lowered lowered{std::make_unique<Formulas>(Formulas{graph.opset, Sizes(mode)}), {}, {}};
  Tensors& tensors = lowered.formulas->tensors;
  std::map<std::string, Tensor> named;
  const auto add_source = [&](const std::string& name, Tensor tensor) {
    named.emplace(name, tensor);
    lowered.sources.emplace(tensor->id, name);
  };
  for (const Boundary::Input& input : boundary.inputs)
    add_source(input.name, tensors.in_memory(input.dtype, input.shape));

  for (const int at : body) {
    const Node& node = graph.nodes[at];
    std::vector<std::optional<Tensor>> inputs;
    for (const std::string& name : node.inputs) {
      if (!name.empty() && !named.contains(name)) add_source(name, tensors.constant(graph.constants.at(name)));
      inputs.push_back(name.empty() ? std::nullopt : std::optional(named.at(name)));
    }
    try {
      Op op(node, inputs, *lowered.formulas);
      const Outputs outputs = find_rule(node)->apply(op);
      for (std::size_t k = 0; k < node.outputs.size(); ++k) {
        if (!node.outputs[k].empty()) named.emplace(node.outputs[k], outputs.at(k));
      }
    } catch (const Error& error) {
      throw NodeError(fmt::format("cannot graft {}: {}.", describe(node), error.what()));
    }
  }
  for (const std::string& name : boundary.outputs) lowered.outputs.push_back(named.at(name));
  return lowered;
}

}  // namespace opgraft::compiler
