#include "compiler/lower/lower.hpp"

#include <cmath>
#include <set>

#include "compiler/interface/errors.hpp"
#include "compiler/ops/rules.hpp"

namespace opgraft::compiler {
namespace {

/// Tells which tensors of a half type hold only numbers that the type has: those that merely move or pick such numbers.
class Rounding {
 public:
  explicit Rounding(const Tensors& tensors) : tensors_(tensors) {}

  bool is_harmless(Tensor tensor) {
    // In order, so that a long chain needs no deep recursion.
    while (std::ssize(harmless_) <= tensor->id) {
      const Tensor next = tensors_.at(static_cast<int>(harmless_.size()));
      harmless_.push_back(is_half(next->dtype) && (!next->formula || keeps(next->formula, next->dtype)));
    }
    return harmless_[tensor->id];
  }

 private:
  [[nodiscard]] bool keeps(Value value, DType half) const {
    if (const auto number = as_number(value)) {
      int exponent = 0;
      const double digits = std::ldexp(std::frexp(*number, &exponent), half == DType::Float16 ? 11 : 8);
      return std::isinf(*number) || (digits == std::trunc(digits) && exponent > -14 && exponent <= 16);
    }
    if (value->kind == ValueNode::Kind::Read) {
      const auto id = static_cast<int>(value->number);
      return harmless_[id] && tensors_.at(id)->dtype == half;
    }
    if (value->function == "select") return keeps(value->operands[1], half) && keeps(value->operands[2], half);
    return value->function == "cast" && value->operands[0]->dtype == half;
  }

  const Tensors& tensors_;
  std::vector<bool> harmless_;
};

}  // namespace

Lowered lower(const Graph& graph, const std::vector<int>& body, const Boundary& boundary, Sizes::Mode mode,
              std::optional<Index> unpacking_rows) {
  Lowered lowered{std::make_unique<Formulas>(Formulas{graph.opset, Sizes(mode)}), {}, {}};
  lowered.formulas->unpacking_rows = unpacking_rows;
  Tensors& tensors = lowered.formulas->tensors;
  std::map<std::string, Tensor> named;
  const auto add_source = [&](const std::string& name, Tensor tensor) {
    named.emplace(name, tensor);
    lowered.sources.emplace(tensor->id, name);
    if (graph.constants.contains(name)) lowered.weights.insert(tensor->id);
  };
  for (const Boundary::Input& input : boundary.inputs)
    add_source(input.name, tensors.in_memory(input.dtype, input.shape));

  std::set<std::string> read;
  for (const int at : body) read.insert(graph.nodes[at].inputs.begin(), graph.nodes[at].inputs.end());
  const std::set<std::string> results(boundary.outputs.begin(), boundary.outputs.end());
  std::map<std::string, Tensor> written;
  Rounding rounding(tensors);
  const auto add_result = [&](const std::string& name, Tensor tensor) {
    named.emplace(name, tensor);
    lowered.names.emplace(tensor->id, name);
    if (!results.contains(name)) return;
    // An output of a half type is rounded as it is stored. Other nodes must not read that, so it is a copy.
    const bool needs_copy = is_half(tensor->dtype) && read.contains(name) && !rounding.is_harmless(tensor);
    written.emplace(name, needs_copy ? tensors.define(tensor->dtype, tensor->shape, tensor) : tensor);
  };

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
        if (!node.outputs[k].empty()) add_result(node.outputs[k], outputs.at(k));
      }
    } catch (const Error& error) {
      throw NodeError(node, error.what());
    }
  }
  for (const std::string& name : boundary.outputs) lowered.outputs.push_back(written.at(name));
  return lowered;
}

}  // namespace opgraft::compiler
