#include "compiler/compiler.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <variant>

#include "compiler/generate.hpp"
#include "compiler/ir/arena.hpp"
#include "compiler/join.hpp"
#include "compiler/lower/boundary.hpp"
#include "compiler/model/analysis.hpp"
#include "compiler/model/builtin.hpp"
#include "compiler/model/declarations.hpp"
#include "compiler/model/work.hpp"
#include "compiler/ops/rules.hpp"
#include "compiler/select/planner.hpp"
#include "compiler/select/selection.hpp"
#include "compiler/trace.hpp"
#include "opgraft/error.hpp"
#include "program/validate.hpp"

namespace opgraft::compiler {
namespace {

/// Modules keep their places, since plans refer to them by number, but lose their source and are compiled for nothing.
void blank_unused_modules(program::Program& program) {
  std::vector<bool> is_used(program.modules.size());
  for (const program::Plan& plan : program.plans) {
    for (const program::Step& step : plan.steps) {
      if (const auto* launch = std::get_if<program::Launch>(&step.action)) is_used.at(launch->module) = true;
    }
  }
  for (std::size_t index = 0; index < is_used.size(); ++index) {
    if (!is_used[index]) program.modules[index] = {};
  }
}

/// Drops the plans whose label does not start with `prefix`, and refuses the calls that only those would serve. Leaves
/// a Program that has no such plan as it is, and returns false.
bool keep_only_plans(program::Program& program, const std::string& prefix) {
  const auto is_kept = [&](const program::Plan& plan) { return plan.label.starts_with(prefix); };
  if (std::ranges::none_of(program.plans, is_kept)) return false;
  std::erase_if(program.plans, std::not_fn(is_kept));
  blank_unused_modules(program);
  const std::string message =
      "it was built with only the plan '" + prefix +
      "', which cannot serve these inputs on this device, or lacks a library. Build it without --plan";
  program.plans.push_back({"none", std::nullopt, {}, {{message, 1, program::Refusal{}}}});
  return true;
}

program::Program compile_generated(const Model& model, const std::vector<int>& body, const GraftTensors& tensors) {
  program::Program program = generate(model, body, tensors);
  if (!model.options.plan.empty()) keep_only_plans(program, model.options.plan);
  // A graft that is too large for a Program fails here, where its nodes are known and can still go to the host.
  program::validate(program);
  return program;
}

program::Program compile_builtin(const Model& model, const Builtin& builtin, const std::vector<int>& members,
                                 const std::vector<std::string>& outputs) {
  const Node& subject = model.graph.nodes[members.front()];
  program::Program program;
  try {
    program = builtin.compile(model, members, outputs);
  } catch (const NodeError&) {
    throw;
  } catch (const Error& error) {
    throw NodeError(subject, error.what());
  }
  // One that selects has a single plan, and must not keep the user from choosing among the others' plans.
  if (!model.options.plan.empty() && !builtin.selects && !keep_only_plans(program, model.options.plan)) {
    std::vector<std::string> labels;
    for (const program::Plan& plan : program.plans) labels.push_back(plan.label);
    throw NodeError(subject,
                    fmt::format("it has no plan '{}'. Its plans are: {}", model.options.plan, fmt::join(labels, "; ")));
  }
  program.usage = expected_usage(model.shapes, program.inputs);
  return program;
}

/// With the sizes that the model proves, or that a built-in fixes. One that only our formulas fix may be disputed.
Declared declare(const program::Output& output, const ModelShapes& shapes, bool is_builtin) {
  const auto facts = shapes.tensors.find(output.name);
  const auto proven = facts == shapes.tensors.end() ? decltype(facts->second.proven){} : facts->second.proven;
  const std::optional<ExactSize> exact = output.exact;
  const int exact_axis = exact ? exact->axis : -1;
  std::vector<Declared::Dim> shape(output.shape.size());
  for (std::size_t axis = 0; axis < output.shape.size(); ++axis) {
    const Expr::Node& size = output.shape[axis].node();
    const auto fixed = is_builtin && size.op == Expr::Op::Constant ? size.first
                       : axis < proven.size()                      ? proven[axis]
                                                                   : std::nullopt;
    if (fixed && std::cmp_not_equal(axis, exact_axis)) shape[axis].emplace(*fixed);
  }
  return {output.name, static_cast<int>(output.dtype), shape};
}

Graft make_graft(const Model& model, const Group& group) {
  const auto& [builtin, members, body, outputs, ignored] = group;
  Graft graft{members, body, {}, {}, {}, {}, builtin != nullptr ? builtin->name : ""};
  GraftTensors tensors{{}, outputs};
  for (const std::string& name : model.connections.inputs_of(graft.body)) {
    const bool may_be_compiled_in =
        model.graph.constants.contains(name) && (builtin != nullptr || model.shapes.tensors.at(name).tensor.is_known());
    (may_be_compiled_in ? graft.constants : tensors.inputs).push_back(name);
  }
  try {
    graft.program = builtin != nullptr ? compile_builtin(model, *builtin, members, outputs)
                                       : compile_generated(model, graft.body, tensors);
  } catch (const NodeError&) {
    throw;
  } catch (const Error& error) {
    throw Error(fmt::format(
        "cannot graft {} and the nodes fused with it: {}. Leave some of them to the host, which splits the graft.",
        program::printable(describe(model.graph.nodes[members.back()])), error.what()));
  }
  for (const program::Input& input : graft.program.inputs) {
    graft.inputs.push_back(input.name);
    std::erase(graft.constants, input.name);
  }
  for (const program::Output& output : graft.program.outputs)
    graft.outputs.push_back(declare(output, model.shapes, builtin != nullptr));
  return graft;
}

std::string choice_text(const Graph& graph, const Grafting& grafting) {
  const auto name = [&](int node) { return program::printable(describe(graph.nodes[node])); };
  std::string text;
  for (const Graft& graft : grafting.grafts) {
    text += fmt::format("  {} nodes, up to {}\n", graft.members.size(), name(graft.members.back()));
    for (const Graft::End& end : graft.ends) text += fmt::format("    not {}: {}\n", name(end.node), end.reason);
  }
  return text;
}

}  // namespace

Preparation prepare(const ModelGraph& graph, const HostProfile& host, const Choice& choice, const Options& options,
                    const std::vector<Builtin>& builtins) {
  const Arena arena;
  const Analysis shapes = analyse(graph, builtins);
  const Connections connections(graph, shapes);
  return find_preparation({graph, shapes, connections, options}, host, choice);
}

Grafting plan_grafts(const ModelGraph& graph, const HostProfile& host, const Choice& choice, const Options& options,
                     const std::vector<Builtin>& builtins) {
  const Arena arena;
  const Analysis shapes = Trace().run(
      "shapes", [&] { return analyse(graph, builtins); }, shapes_text);
  const Connections connections(graph, shapes);
  const Model model{graph, shapes, connections, options};
  const auto make = [&](const Group& group) { return make_graft(model, group); };
  Grafting grafting = Trace().run(
      "choose, with the passes of each candidate", [&] { return choose_grafts(model, host, choice, make); },
      [&](const Grafting& made) { return choice_text(graph, made); });
  // Joining can turn equal grafts into different ones, for which the model may have no names left.
  if (grafting.grafts.size() <= choice.room) grafting = join_grafts(model, std::move(grafting));
  declare_nothing_new_to_branches(graph, grafting.grafts);
  grafting.work = find_work(model, shapes.lacking_input);
  return grafting;
}

std::vector<Obstacle> obstacles(const ModelGraph& graph, const std::vector<Builtin>& builtins) {
  const Arena arena;
  const Analysis shapes = analyse(graph, builtins);
  std::vector<Obstacle> found;
  for (std::size_t at = 0; at < graph.nodes.size(); ++at) {
    const bool is_result =
        std::ranges::find_first_of(graph.nodes[at].outputs, graph.outputs) != graph.nodes[at].outputs.end();
    const bool needs_none = shapes.nodes[at].is_shape_arithmetic && !is_result;
    found.push_back({needs_none ? "it only works on shapes and constants" : shapes.nodes[at].refusal, needs_none});
  }
  return found;
}

std::map<int, std::vector<Subgraph>> infer_subgraphs(const ModelGraph& graph, const std::vector<Builtin>& builtins) {
  const Arena arena;
  return analyse(graph, builtins).subgraphs;
}

std::vector<Declared> infer_tensors(const ModelGraph& graph, const std::vector<Builtin>& builtins, bool proven) {
  const Arena arena;
  const Analysis shapes = analyse(graph, builtins);
  std::vector<Declared> tensors;
  for (const auto& [name, facts] : shapes.tensors) {
    std::vector<Declared::Dim> shape(facts.proven.size());
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (const auto size = proven ? facts.proven[axis] : facts.tensor->shape[axis].constant()) shape[axis] = *size;
    }
    tensors.push_back({name, static_cast<int>(facts.tensor->dtype), std::move(shape)});
  }
  return tensors;
}

std::vector<std::string> supported_operators() {
  std::vector<std::string> names;
  for (const auto& [name, rule] : rules()) {
    if (rule.role != Rule::Role::Host) names.push_back(name);
  }
  return names;
}

}  // namespace opgraft::compiler
