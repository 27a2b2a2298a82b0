#include "compiler/compiler.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "compiler/assemble.hpp"
#include "compiler/boundary.hpp"
#include "compiler/builtin.hpp"
#include "compiler/ir/arena.hpp"
#include "compiler/ops/rules.hpp"
#include "compiler/partition.hpp"
#include "compiler/selection.hpp"
#include "opgraft/error.hpp"

namespace opgraft::compiler {
namespace {

/// The built-in that each node goes to, for those that go to one.
using Owners = std::map<int, const Builtin*>;

const Builtin* owner_of(const Owners& owners, int node) {
  const auto found = owners.find(node);
  return found == owners.end() ? nullptr : found->second;
}

/// Adds to `chosen` the nodes that built-ins require or absorb.
Owners assign_builtins(const Model& model, std::vector<int>& chosen) {
  std::set<int> all(chosen.begin(), chosen.end());
  std::map<const Builtin*, std::vector<int>> own;
  for (int node = 0; node < std::ssize(model.graph.nodes); ++node) {
    const ModelShapes::NodeFacts& facts = model.shapes.nodes[node];
    if (facts.builtin == nullptr || !(facts.builtin->is_required || all.contains(node))) continue;
    if (!facts.refusal.empty())
      throw Error(fmt::format("cannot graft {}: {}.", describe(model.graph.nodes[node]), facts.refusal));
    own[facts.builtin].push_back(node);
  }
  Owners owners;
  for (const auto& [builtin, nodes] : own) {
    for (const int node : nodes) owners.emplace(node, builtin);
    for (const int node : builtin->absorb ? builtin->absorb(model, nodes) : std::vector<int>{})
      owners.emplace(node, builtin);
  }
  for (const auto& [node, builtin] : owners) all.insert(node);
  chosen.assign(all.begin(), all.end());
  return owners;
}

/// A generated graft redoes the shape arithmetic that it needs; a built-in reads the result.
std::vector<int> body_of(const Model& model, const Owners& owners, const std::vector<int>& members) {
  return owners.contains(members.front()) ? members : model.connections.with_shape_arithmetic(members);
}

bool same_ranks(const Lowered& lowered, const GraftTensors& tensors, const ModelShapes& shapes) {
  return std::ranges::equal(lowered.outputs, tensors.outputs, [&](Tensor output, const std::string& name) {
    return output.rank() == shapes.tensors.at(name).tensor.rank();
  });
}

template <class Attempt>
std::optional<Lowered> lowered_if_possible(Attempt attempt) {
  try {
    return attempt();
  } catch (const Error&) {
    return std::nullopt;
  }
}

program::Program compile(const Model& model, const std::vector<int>& body, const GraftTensors& tensors) {
  const auto lower_for = [&](const Boundary& boundary, Sizes::Mode mode) {
    return lower(model.graph, body, boundary, mode);
  };
  Boundary boundary = exact_boundary(model.shapes, tensors, false);
  std::optional<Lowered> exact = lowered_if_possible([&] { return lower_for(boundary, Sizes::Mode::Exact); });
  if (!exact || !same_ranks(*exact, tensors, model.shapes)) {
    // A Squeeze with no axes, for one, has no rank until sizes are fixed. A call with others is then refused.
    boundary = exact_boundary(model.shapes, tensors, true);
    exact = lower_for(boundary, Sizes::Mode::Exact);
  }
  Assembler assembler(boundary, *exact);
  const Boundary expected = likely_boundary(model.shapes, tensors);
  if (const auto likely = lowered_if_possible([&] { return lower_for(expected, Sizes::Mode::Likely); })) {
    assembler.add_fast_plans(expected, *likely);
  }
  program::Program program = assembler.finish();

  std::vector<std::string> inputs;
  for (const program::Input& input : program.inputs) inputs.push_back(input.name);
  program.usage = expected_usage(model.shapes, inputs);
  for (std::size_t at = 0; at < inputs.size(); ++at)
    program.usage.inputs[at].index_limit = assembler.index_limit(inputs[at]);
  return program;
}

program::Program compile_builtin(const Model& model, const Builtin& builtin, const std::vector<int>& members,
                                 const std::vector<std::string>& outputs) {
  const std::string subject = describe(model.graph.nodes[members.front()]);
  program::Program program;
  try {
    program = builtin.compile(model, members, outputs);
  } catch (const NodeError&) {
    throw;
  } catch (const Error& error) {
    throw NodeError(fmt::format("cannot graft {}: {}.", subject, error.what()));
  }
  if (!model.options.plan.empty() && !keep_only_plans(program, model.options.plan)) {
    std::vector<std::string> labels;
    for (const program::Plan& plan : program.plans) labels.push_back(plan.label);
    throw NodeError(fmt::format("cannot graft {}: it has no plan '{}'. Its plans are: {}.", subject, model.options.plan,
                                fmt::join(labels, "; ")));
  }
  if (program.usage.inputs.empty()) {
    std::vector<std::string> inputs;
    for (const program::Input& input : program.inputs) inputs.push_back(input.name);
    program.usage = expected_usage(model.shapes, inputs);
  }
  return program;
}

Graft make_graft(const Model& model, const Owners& owners, const std::vector<int>& members,
                 const std::vector<std::string>& outputs) {
  const Builtin* builtin = owner_of(owners, members.front());
  Graft graft{members, body_of(model, owners, members), {}, {}, {}, {}, builtin != nullptr ? builtin->name : ""};
  GraftTensors tensors{{}, outputs};
  for (const std::string& name : model.connections.inputs_of(graft.body)) {
    const bool may_be_compiled_in =
        model.graph.constants.contains(name) && (builtin != nullptr || model.shapes.tensors.at(name).tensor.is_known());
    (may_be_compiled_in ? graft.constants : tensors.inputs).push_back(name);
  }
  try {
    graft.program =
        builtin != nullptr ? compile_builtin(model, *builtin, members, outputs) : compile(model, graft.body, tensors);
  } catch (const NodeError&) {
    throw;
  } catch (const Error& error) {
    throw Error(fmt::format("cannot graft {} and the nodes fused with it: {}. Leave some to the host.",
                            describe(model.graph.nodes[members.back()]), error.what()));
  }
  for (const program::Input& input : graft.program.inputs) {
    graft.inputs.push_back(input.name);
    std::erase(graft.constants, input.name);
  }
  for (const program::Output& output : graft.program.outputs) {
    const auto facts = model.shapes.tensors.find(output.name);
    const auto proven = facts == model.shapes.tensors.end() ? decltype(facts->second.proven){} : facts->second.proven;
    std::vector<Declared::Dim> shape(output.shape.size());
    for (std::size_t axis = 0; axis < output.shape.size(); ++axis) {
      const Expr::Node& size = output.shape[axis].node();
      const auto fixed = size.op == Expr::Op::Constant ? size.first
                         : axis < proven.size()        ? proven[axis]
                                                       : std::nullopt;
      if (fixed && !(output.exact && std::cmp_equal(output.exact->axis, axis))) shape[axis].emplace(*fixed);
    }
    graft.outputs.push_back({output.name, static_cast<int>(output.dtype), shape});
  }
  return graft;
}

std::vector<std::vector<int>> group_nodes(const Model& model, const Owners& owners, const std::vector<int>& chosen) {
  const std::set<int> wanted(chosen.begin(), chosen.end());
  std::vector<std::vector<int>> producers;
  for (int node = 0; node < std::ssize(model.graph.nodes); ++node) {
    const std::vector<int> body = wanted.contains(node) ? body_of(model, owners, {node}) : std::vector{node};
    auto& waits_for = producers.emplace_back();
    for (const std::string& name : model.connections.inputs_of(body)) {
      if (const auto from = model.connections.producer(name)) waits_for.push_back(*from);
    }
  }
  return convex_groups(producers, chosen, [&](int a, int b) {
    const Builtin* builtin = owner_of(owners, a);
    return builtin == owner_of(owners, b) && (builtin == nullptr || builtin->absorb);
  });
}

/// What is left of the main graph once the groups are grafts.
struct Remainder {
  std::vector<int> removed;
  std::set<std::string> read;  ///< from outside the graft that writes it, if one does
};

Remainder remainder_after(const Model& model, const Owners& owners, const std::vector<std::vector<int>>& groups) {
  Remainder rest{{}, {model.graph.outputs.begin(), model.graph.outputs.end()}};
  std::set<int> members;
  std::set<int> copied;
  for (const std::vector<int>& group : groups) {
    const std::vector<int> body = body_of(model, owners, group);
    members.insert(group.begin(), group.end());
    copied.insert(body.begin(), body.end());
    for (const std::string& name : model.connections.inputs_of(body)) rest.read.insert(name);
  }
  for (int node = static_cast<int>(model.graph.nodes.size()) - 1; node >= 0; --node) {
    const bool is_read = std::ranges::any_of(model.graph.nodes[node].outputs,
                                             [&](const auto& name) { return rest.read.contains(name); });
    if (members.contains(node) || (copied.contains(node) && !is_read)) {
      rest.removed.insert(rest.removed.begin(), node);
      continue;
    }
    for (const std::string& name : model.connections.reads(node)) rest.read.insert(name);
  }
  return rest;
}

std::vector<std::string> outputs_of(const Model& model, const std::vector<int>& group, const Remainder& rest) {
  std::vector<std::string> outputs;
  for (const int node : group) {
    std::ranges::copy_if(model.graph.nodes[node].outputs, std::back_inserter(outputs),
                         [&](const auto& name) { return rest.read.contains(name); });
  }
  // A node needs an output, even if nothing reads it.
  for (const std::string& name : model.graph.nodes[group.back()].outputs) {
    if (outputs.empty() && !name.empty()) outputs.push_back(name);
  }
  return outputs;
}

}  // namespace

Grafting plan_grafts(const Graph& graph, const std::optional<std::vector<int>>& chosen, const Options& options,
                     const std::vector<Builtin>& builtins) {
  const Arena arena;
  const ModelShapes shapes = infer_shapes(graph, builtins);
  const Connections connections(graph, shapes);
  const Model model{graph, shapes, connections, options};

  Grafting grafting;
  std::vector<int> nodes = chosen ? accept_nodes(graph, shapes, connections, *chosen, grafting.notes)
                                  : choose_nodes(graph, shapes, connections);
  const Owners owners = assign_builtins(model, nodes);
  auto groups = group_nodes(model, owners, nodes);
  if (!chosen) std::erase_if(groups, [&](const auto& group) { return !computes_anything(graph, group); });
  Remainder rest = remainder_after(model, owners, groups);
  while (grafting.grafts.size() < groups.size()) {
    const auto group = groups.begin() + std::ssize(grafting.grafts);
    try {
      grafting.grafts.push_back(make_graft(model, owners, *group, outputs_of(model, *group, rest)));
    } catch (const Error& error) {
      const Builtin* builtin = owner_of(owners, group->front());
      if (chosen || (builtin != nullptr && (builtin->is_required || !options.plan.empty()))) throw;
      // We chose these nodes, so we can give them back. That may change what the other grafts have to put out.
      grafting.notes.emplace_back(error.what());
      groups.erase(group);
      grafting.grafts.clear();
      rest = remainder_after(model, owners, groups);
    }
  }
  grafting.removed = rest.removed;
  return grafting;
}

std::vector<std::string> supported_operators() {
  std::vector<std::string> names;
  for (const auto& [name, rule] : rules()) {
    if (rule.role != Rule::Role::Host) names.push_back(name);
  }
  return names;
}

}  // namespace opgraft::compiler
