#include "compiler/model/work.hpp"

#include <algorithm>

#include "compiler/interface/model_graph.hpp"
#include "compiler/ops/rules.hpp"

namespace opgraft::compiler {
namespace {

// The estimate only ranks nodes, so round figures for a recent GPU serve.
constexpr std::int64_t kTypicalSize = 64;
constexpr double kLaunchMicroseconds = 5;
constexpr double kBytesPerMicrosecond = 3e6;
constexpr double kTermsPerMicrosecond = 3e7;

double bytes_of(const Model& model, const std::string& name) {
  const auto found = model.shapes.tensors.find(name);
  if (found == model.shapes.tensors.end()) return 0;
  return typical_count(found->second.tensor->shape) * size_of(found->second.tensor->dtype);
}

double microseconds_of(const Model& model, int at) {
  const Node& node = model.graph.nodes[at];
  double read = 0;
  double written = 0;
  double terms = 0;
  for (const std::string& name : model.connections.reads(at)) read += bytes_of(model, name);
  for (const std::string& name : node.outputs) written += bytes_of(model, name);
  if (node.op_type.starts_with("Gather") || node.op_type == "Slice") read = std::min(read, written);
  for (const Contraction& product : model.shapes.nodes[at].contractions)
    terms += typical_count(product.result->shape) * typical_count({product.depth});
  return kLaunchMicroseconds + (read + written) / kBytesPerMicrosecond + terms / kTermsPerMicrosecond;
}

Work::Kind kind_of(const Node& node, const ModelShapes::NodeFacts& facts, bool lacks_input) {
  if (facts.refusal.empty()) {
    const auto is_single = [](const Contraction& product) { return product.result->dtype == DType::Float32; };
    return std::ranges::any_of(facts.contractions, is_single) ? Work::Kind::Float32Product : Work::Kind::Graftable;
  }
  const Rule* rule = find_rule(node);
  if (facts.builtin == nullptr && (rule == nullptr || rule->role == Rule::Role::Host)) return Work::Kind::Unknown;
  return lacks_input ? Work::Kind::LacksInput : Work::Kind::Refused;
}

/// Whether the node only handles constants or a few sizes, which the host does once or without a kernel.
bool is_bookkeeping(const Model& model, const Node& node, const std::vector<bool>& is_fixed,
                    const std::vector<bool>& on_sizes) {
  if (!node.domain.empty() || is_control_flow(node)) return false;
  const auto all_from = [&](const std::vector<bool>& holds) {
    return std::ranges::all_of(node.inputs, [&](const std::string& name) {
      const auto from = model.connections.producer(name);
      return from ? holds[*from] : name.empty() || model.graph.constants.contains(name);
    });
  };
  return all_from(is_fixed) || (all_from(on_sizes) && std::ranges::all_of(node.outputs, [&](const std::string& name) {
                                  const auto found = model.shapes.tensors.find(name);
                                  return found == model.shapes.tensors.end() || found->second.tensor->elements;
                                }));
}

}  // namespace

double typical_count(const Shape& shape) {
  Substitution typical([](const Atom&) { return std::optional<Index>(kTypicalSize); });
  double elements = 1;
  for (const Index size : shape)
    elements *= static_cast<double>(std::max<std::int64_t>(typical(size).constant().value_or(kTypicalSize), 0));
  return elements;
}

std::vector<Work> find_work(const Model& model, const std::set<int>& lacking_input) {
  std::vector<Work> work;
  std::vector<bool> is_fixed(model.graph.nodes.size());
  std::vector<bool> on_sizes(model.graph.nodes.size());
  for (int at = 0; at < std::ssize(model.graph.nodes); ++at) {
    const Node& node = model.graph.nodes[at];
    const ModelShapes::NodeFacts& facts = model.shapes.nodes[at];
    const bool is_random = node.op_type.starts_with("Random") || node.op_type == "Bernoulli";
    is_fixed[at] = !is_random && is_bookkeeping(model, node, is_fixed, is_fixed);
    on_sizes[at] = facts.is_shape_arithmetic || node.op_type == "Shape" || node.op_type == "Size" ||
                   (!is_random && is_bookkeeping(model, node, is_fixed, on_sizes));
    const bool is_free = on_sizes[at] || is_view(node);
    work.push_back(
        {is_free ? Work::Kind::Free : kind_of(node, facts, lacking_input.contains(at)), microseconds_of(model, at)});
  }
  return work;
}

}  // namespace opgraft::compiler
