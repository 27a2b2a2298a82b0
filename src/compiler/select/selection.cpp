#include "compiler/select/selection.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "compiler/interface/errors.hpp"
#include "compiler/model/builtin.hpp"
#include "compiler/select/host_fusions.hpp"
#include "compiler/select/patterns.hpp"

namespace opgraft::compiler {
namespace {

/// Whether every input is a constant, or is written by a node that `holds` for.
bool reads_only(const Model& model, const Node& node, const std::vector<bool>& holds) {
  return node.captures.empty() && std::ranges::all_of(node.inputs, [&](const std::string& name) {
           const auto from = model.connections.producer(name);
           return from ? holds[*from] : name.empty() || model.graph.constants.contains(name);
         });
}

template <class Test>
bool all_elements(const Model& model, const Node& node, Test test) {
  return std::ranges::all_of(node.outputs, [&](const std::string& name) {
    const auto found = model.shapes.tensors.find(name);
    if (found == model.shapes.tensors.end()) return true;
    const auto& elements = found->second.tensor->elements;
    return elements && std::ranges::all_of(*elements, test);
  });
}

/// The nodes that the host computes once, when it loads the model.
std::vector<bool> find_fixed(const Model& model) {
  std::vector<bool> is_fixed(model.graph.nodes.size());
  for (std::size_t at = 0; at < is_fixed.size(); ++at) {
    const Node& node = model.graph.nodes[at];
    const bool is_random = node.op_type.starts_with("Random") || node.op_type == "Bernoulli";
    is_fixed[at] = model.shapes.nodes[at].is_shape_arithmetic
                       ? all_elements(model, node, [](Value element) { return as_number(element).has_value(); })
                       : node.domain.empty() && !is_random && reads_only(model, node, is_fixed);
  }
  return is_fixed;
}

/// The nodes that the host runs on the CPU because they only handle a few sizes, even ones that we cannot follow.
std::vector<bool> find_on_sizes(const Model& model) {
  std::vector<bool> on_sizes(model.graph.nodes.size());
  for (std::size_t at = 0; at < on_sizes.size(); ++at) {
    const Node& node = model.graph.nodes[at];
    on_sizes[at] = model.shapes.nodes[at].is_shape_arithmetic || node.op_type == "Shape" || node.op_type == "Size" ||
                   (reads_only(model, node, on_sizes) && all_elements(model, node, [](Value) { return true; }));
  }
  return on_sizes;
}

bool is_refused(const HostProfile& host, int node) { return std::ranges::count(host.refused, node) > 0; }

/// Whether the host has a GPU kernel of its own for the node, against which nobody has timed ours.
bool is_untimed(const Model& model, const Node& node) {
  if (qualified_op_type(node) != "MatMulInteger") return false;
  const auto input = [&](int at) { return model.shapes.tensors.at(node.inputs[at]).tensor; };
  const bool has_one_zero_point = node.inputs.size() < 4 || node.inputs[3].empty() || count(input(3)->shape) == 1;
  return input(0)->dtype == DType::Int8 && input(1)->dtype == DType::Int8 && has_one_zero_point;
}

bool has_ragged_codes(const Node& node) {
  constexpr int kRun = 32;  // that a lane of our kernel unpacks
  return qualified_op_type(node) == "com.microsoft::MatMulNBits" && integer_or(node, "K", 0) % kRun != 0;
}

/// Every node that we can generate, but for those that the host does better or for free.
Selection profitable_nodes(const Model& model, const HostProfile& host, const Choice& choice,
                           std::vector<std::string>& notes) {
  constexpr std::string_view kFaster = "the host's own kernel is faster";
  const std::vector<bool> is_fixed = find_fixed(model);
  const std::vector<bool> on_sizes = find_on_sizes(model);
  const std::vector<bool> is_faster = find_matches(model, host.faster);
  const std::vector<bool> is_different = find_matches(model, host.different);
  Selection selection{.products = find_product_roles(model, choice.is_nested),
                      .is_on_cpu = find_matches(model, host.on_cpu)};
  for (const int at : host.refused) selection.is_on_cpu.at(at) = true;
  // Empty for a node that is ours in any case, and none where only the host's fusions could keep it.
  const auto why_left = [&](int at) -> std::optional<std::string_view> {
    const ModelShapes::NodeFacts& facts = model.shapes.nodes[at];
    if (!facts.refusal.empty()) return facts.refusal;
    if (is_refused(host, at)) return "";
    if (is_different[at]) return "the host departs from ONNX's definition of it, so a graft would change its results";
    if (is_faster[at] && !selection.is_on_cpu[at]) return kFaster;
    if (facts.builtin != nullptr && !facts.builtin->why_left) return "";
    if (is_fixed[at] && !selection.products[at].is_filter)
      return "it reads only constants, so the host computes it once";
    if (on_sizes[at]) return "it only works on sizes, which the host does without a kernel";
    if (facts.builtin != nullptr)
      return selection.is_on_cpu[at] ? "" : facts.builtin->why_left(model, model.graph.nodes[at]);
    if (is_untimed(model, model.graph.nodes[at]))
      return "the host has a GPU kernel for it, and ours has not been timed against that";
    if (!selection.products[at].why_left.empty()) return selection.products[at].why_left;
    if (has_ragged_codes(model.graph.nodes[at]))
      return "the host is faster at packed weights whose K is no multiple of 32";
    return std::nullopt;
  };
  std::vector<std::optional<std::string_view>> verdicts;
  std::vector<bool> is_wanted;
  for (int at = 0; at < std::ssize(model.graph.nodes); ++at) {
    verdicts.push_back(why_left(at));
    is_wanted.push_back(!verdicts.back() && !choice.left.contains(at));
  }
  const std::vector<HostFusion> fusions =
      find_host_fusions(model, host.fusions, is_fixed, is_wanted, selection.products);
  std::map<std::string, int> passed_over;
  for (int at = 0; at < std::ssize(model.graph.nodes); ++at) {
    const std::string_view fused = fusions[at].is_free || !choice.takes_fused_nodes ? fusions[at].reason : "";
    const std::string& reason = selection.why_left.emplace_back(verdicts[at].value_or(fused));
    if (reason.empty()) selection.nodes.push_back(at);
    if (fusions[at].yields_bias && !reason.empty()) selection.biases.push_back(at);
    if (is_faster[at] && !reason.empty() && model.shapes.nodes[at].builtin != nullptr)
      ++passed_over[model.graph.nodes[at].op_type];
  }
  // Whoever builds a model with such nodes is likely to expect our kernels for them.
  for (const auto& [op_type, nodes] : passed_over) {
    notes.push_back(
        fmt::format("The host keeps {} {} node{}: on these GPUs, {}.", nodes, op_type, nodes == 1 ? "" : "s", kFaster));
  }
  return selection;
}

/// Whether the tensor passes between nodes in a type that the host has only at the ends of a model, or not at all.
bool is_foreign(const Model& model, const HostProfile& host, const std::string& name) {
  const auto found = model.shapes.tensors.find(name);
  if (host.inner_types.empty() || found == model.shapes.tensors.end()) return false;
  return model.connections.producer(name) && !model.connections.is_graph_output(name) &&
         std::ranges::count(host.inner_types, static_cast<int>(found->second.tensor->dtype)) == 0;
}

/// The nodes that the host refuses and we do not, and those with which they share a tensor of a type that it lacks.
std::vector<int> needed_nodes(const Model& model, const HostProfile& host) {
  const auto is_result = [&](const std::string& name) { return model.connections.is_graph_output(name); };
  std::set<int> needed;
  for (std::vector<int> waiting = host.refused; !waiting.empty();) {
    const int at = waiting.back();
    waiting.pop_back();
    const ModelShapes::NodeFacts& facts = model.shapes.nodes.at(at);
    const std::vector<std::string>& outputs = model.graph.nodes[at].outputs;
    const bool needs_no_kernel = facts.is_shape_arithmetic && std::ranges::none_of(outputs, is_result);
    if (!facts.refusal.empty() || needs_no_kernel || !needed.insert(at).second) continue;
    std::vector<std::string> tensors = model.connections.inputs_of(model.connections.with_shape_arithmetic({at}));
    tensors.insert(tensors.end(), outputs.begin(), outputs.end());
    for (const std::string& name : tensors) {
      if (!is_foreign(model, host, name)) continue;
      const std::vector<int>& readers = model.connections.consumers(name);
      waiting.insert(waiting.end(), readers.begin(), readers.end());
      waiting.push_back(model.connections.producer(name).value_or(at));
    }
  }
  return {needed.begin(), needed.end()};
}

/// `chosen`, less its shape arithmetic, which `notes` then mentions.
Selection accept_nodes(const Model& model, std::vector<int> chosen, std::vector<std::string>& notes) {
  std::ranges::sort(chosen);
  chosen.erase(std::unique(chosen.begin(), chosen.end()), chosen.end());
  Selection selection{.products = find_product_roles(model)};
  for (const ModelShapes::NodeFacts& facts : model.shapes.nodes)
    selection.why_left.push_back(facts.refusal.empty() ? "it was not chosen" : facts.refusal);
  for (const int at : chosen) {
    const Node& node = model.graph.nodes.at(at);
    if (const std::string& refusal = model.shapes.nodes[at].refusal; !refusal.empty()) throw Refused(node, refusal);
    const bool is_result =
        std::ranges::any_of(node.outputs, [&](const auto& name) { return model.connections.is_graph_output(name); });
    if (!model.shapes.nodes[at].is_shape_arithmetic || is_result) selection.nodes.push_back(at);
  }
  const std::size_t dropped = chosen.size() - selection.nodes.size();
  if (dropped == 0) return selection;
  constexpr std::string_view kWhy = "only works on shapes and constants, which the host does without a kernel";
  if (selection.nodes.empty())
    throw NodeError(model.graph.nodes[chosen[0]], fmt::format("it {}. Choose a node that uses its result", kWhy));
  notes.push_back(fmt::format("{} of the chosen nodes got no kernel: each {}.", dropped, kWhy));
  return selection;
}

}  // namespace

Preparation find_preparation(const Model& model, const HostProfile& host, const Choice& choice) {
  std::vector<std::string> notes;
  Selection selection = select_nodes(model, host, choice, notes);
  std::erase_if(selection.nodes, [&](int at) { return !selection.products[at].is_anchor; });
  return {std::move(selection.nodes), std::move(selection.biases)};
}

Selection select_nodes(const Model& model, const HostProfile& host, const Choice& choice,
                       std::vector<std::string>& notes) {
  Selection selection = choice.nodes              ? accept_nodes(model, *choice.nodes, notes)
                        : host.keeps_what_it_runs ? accept_nodes(model, needed_nodes(model, host), notes)
                                                  : profitable_nodes(model, host, choice, notes);
  std::erase_if(selection.nodes, [&](int node) { return choice.left.contains(node) && !is_refused(host, node); });
  for (const auto& [node, reason] : choice.left) selection.why_left.at(node) = reason;
  return selection;
}

}  // namespace opgraft::compiler
