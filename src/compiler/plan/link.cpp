#include "compiler/plan/link.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <variant>

#include "compiler/plan/guards.hpp"
#include "compiler/plan/plan_builder.hpp"
#include "compiler/plan/relocation.hpp"
#include "program/evaluation.hpp"

namespace opgraft::compiler {
namespace {

using program::Buffer;
using program::Plan;
using program::Program;
using Operation = Expr::Op;

/// A tensor of the linked Program. An inner one is the scratch buffer of its number, in every plan.
struct Placed {
  Buffer buffer;
  std::vector<Expr> shape;
};

/// A plan of one part, in terms of the linked Program but for its own scratch, which follows the inner tensors.
struct Alternative {
  int part;
  Plan plan;
};

/// What decides whether a device passes over a plan.
struct DeviceKind {
  program::Targets code;  ///< the newest that it runs; `emulator` says that it is the emulator
  std::set<std::string> functions;

  [[nodiscard]] bool runs(const program::Targets& module) const {
    if (code.emulator) return module.emulator;
    return module.specific ? code.specific && code.architecture == module.architecture
                           : code.architecture >= module.architecture;
  }
};

bool can_fault(const program::Launch& launch) {
  return std::ranges::any_of(
      launch.arguments, [](const auto& argument) { return std::holds_alternative<program::StatusWord>(argument); });
}

/// A device passes over a plan whose clusters it cannot hold, if the plan has a guard.
bool has_computed_clusters(const Plan& plan) {
  return std::ranges::any_of(plan.steps, [](const program::Step& step) {
    const auto* launch = std::get_if<program::Launch>(&step.action);
    return launch != nullptr && launch->cluster.node().op != Operation::Constant;
  });
}

class Linker {
 public:
  Linker(std::span<const Program* const> parts, const std::set<std::string>& inner,
         const std::set<std::string>& observed)
      : parts_(parts), inner_(inner), observed_(observed) {}

  Program run() && {
    for (int part = 0; part < std::ssize(parts_); ++part) add_part(part);
    for (const auto& [label, alternatives] : selections()) {
      Plan& plan = whole_.plans.emplace_back(linked_plan(label, alternatives));
      if (has_computed_clusters(plan)) plan.guard = 1;
    }
    if (whole_.plans.back().guard) whole_.plans.push_back(linked_plan("linked, any shapes and addresses", last_ones_));
    return std::move(whole_);
  }

 private:
  // One part.

  void add_part(int number) {
    const Program& part = *parts_[number];
    inputs_.clear();
    outputs_.clear();
    for (const program::Input& input : part.inputs) inputs_.push_back(place_input(input));
    const auto first_occupancy = std::ssize(whole_.occupancies);
    LeafReplacer moved([&](const Expr& leaf) { return moved_leaf(leaf, first_occupancy); });

    for (program::Condition condition : part.conditions) {
      condition.holds = moved(condition.holds);
      for (auto& piece : condition.message) {
        if (auto* size = std::get_if<Expr>(&piece)) *size = moved(*size);
      }
      if (!is_constant(condition.holds, 1)) whole_.conditions.push_back(std::move(condition));
    }
    for (program::Output output : part.outputs) {
      for (Expr& size : output.shape) size = moved(size);
      outputs_.push_back(place_output(output));
    }
    for (const Buffer& output : outputs_) {
      if (output.kind == Buffer::Kind::Scratch) {
        writers_.push_back(number);
      } else if (auto& exact = whole_.outputs[output.index].exact) {
        exact->count = outputs_[exact->count].index;
      }
    }
    for (std::size_t at = 0; at < part.usage.inputs.size(); ++at) {
      const std::optional<Expr>& limit = part.usage.inputs[at].index_limit;
      if (!limit || inputs_[at].buffer.kind != Buffer::Kind::Input) continue;
      std::optional<Expr>& whole = whole_.usage.inputs[inputs_[at].buffer.index].index_limit;
      whole = whole ? min(*whole, moved(*limit)) : moved(*limit);
    }

    const std::vector<int> modules = place_modules(part);
    whole_.faults.insert(whole_.faults.end(), part.faults.begin(), part.faults.end());
    for (program::Occupancy launch : part.occupancies) {
      launch.module = modules[launch.module];
      whole_.occupancies.push_back(std::move(launch));
    }
    for (const Plan& plan : part.plans) alternatives_.push_back({number, moved_plan(plan, moved, modules)});
    add_works(part, moved);
    last_ones_.push_back(static_cast<int>(alternatives_.size()) - 1);
  }

  void add_works(const Program& part, LeafReplacer& moved) {
    for (program::Work work : part.works) {
      for (int& node : work.nodes) node += static_cast<int>(whole_.nodes.size());
      whole_.works.push_back({std::move(work.nodes), moved(work.bytes), moved(work.operations)});
    }
    whole_.nodes.insert(whole_.nodes.end(), part.nodes.begin(), part.nodes.end());
  }

  Placed place_input(const program::Input& input) {
    const int next = static_cast<int>(whole_.inputs.size());
    const auto [entry, is_new] = tensors_.try_emplace(input.name, Placed{{Buffer::Kind::Input, next}, {}});
    Placed& placed = entry->second;
    if (is_new) {
      whole_.inputs.push_back(input);
      whole_.usage.inputs.emplace_back();
    }
    for (int axis = 0; axis < std::ssize(input.shape); ++axis) {
      const std::int64_t fixed = input.shape[axis];
      if (is_new) placed.shape.push_back(fixed == program::kAnySize ? Expr::axis(next, axis) : Expr(fixed));
      const Expr& size = placed.shape.at(axis);
      if (fixed == program::kAnySize || is_constant(size, fixed)) continue;
      whole_.conditions.push_back({equal(size, fixed),
                                   {fmt::format("axis {} of '{}' is ", axis, input.name), size,
                                    fmt::format(", but the model was built for {}", fixed)}});
    }
    return placed;
  }

  Buffer place_output(const program::Output& output) {
    Buffer buffer{Buffer::Kind::Output, static_cast<int>(whole_.outputs.size())};
    if (inner_.contains(output.name)) {
      Expr bytes = size_of(output.dtype);
      for (const Expr& size : output.shape) bytes = folded(Operation::Multiply, bytes, size);
      buffer = {Buffer::Kind::Scratch, static_cast<int>(inner_tensors_.size())};
      inner_tensors_.emplace_back(output.name, bytes);
    } else {
      whole_.outputs.push_back(output);
    }
    tensors_.emplace(output.name, Placed{buffer, output.shape});
    return buffer;
  }

  /// Equal modules are stored once. Kernels number faults from OG_FIRST_FAULT (kernels/faults.cuh).
  std::vector<int> place_modules(const Program& part) {
    std::vector<program::Module> modules = part.modules;
    std::set<int> reporters;
    for (const Plan& plan : part.plans) {
      for (const program::Step& step : plan.steps) {
        const auto* launch = std::get_if<program::Launch>(&step.action);
        if (launch != nullptr && can_fault(*launch) && !whole_.faults.empty()) reporters.insert(launch->module);
      }
    }
    for (const int at : reporters)
      modules[at].source.insert(0, fmt::format("#define OG_FIRST_FAULT {}\n", whole_.faults.size()));
    std::vector<int> places;
    for (program::Module& module : modules) {
      const auto found = std::ranges::find(whole_.modules, module.source, &program::Module::source);
      places.push_back(static_cast<int>(found - whole_.modules.begin()));
      if (found == whole_.modules.end()) whole_.modules.push_back(std::move(module));
    }
    return places;
  }

  static Expr alignment_of(const Buffer& buffer) {
    if (buffer.kind == Buffer::Kind::Scratch) return program::kMaxAlignment;
    return Expr::leaf(buffer.kind == Buffer::Kind::Input ? Operation::InputAlignment : Operation::OutputAlignment,
                      buffer.index);
  }

  [[nodiscard]] Expr moved_leaf(const Expr& leaf, std::int64_t first_occupancy) const {
    const Expr::Node& node = leaf.node();
    switch (node.op) {
      case Operation::Axis:
        return inputs_[node.first].shape[node.second];
      case Operation::InputAlignment:
        return alignment_of(inputs_[node.first].buffer);
      case Operation::OutputAlignment:
        return alignment_of(outputs_[node.first]);
      case Operation::SameAddress: {
        const Buffer &input = inputs_[node.first].buffer, &output = outputs_[node.second];
        const bool may_be = input.kind == Buffer::Kind::Input && output.kind == Buffer::Kind::Output;
        return may_be ? Expr::leaf(Operation::SameAddress, input.index, output.index) : 0;
      }
      case Operation::Occupancy:
        return Expr::leaf(Operation::Occupancy, first_occupancy + node.first);
      default:
        return leaf;
    }
  }

  [[nodiscard]] Plan moved_plan(Plan plan, LeafReplacer& moved, const std::vector<int>& modules) const {
    plan.guard = moved(plan.guard.value_or(1));
    plan.scratch_names.resize(plan.scratch.size());
    for (Expr& bytes : plan.scratch) bytes = moved(bytes);
    for (program::Step& step : plan.steps) {
      step.label = fmt::format("{}: {}", plan.label, step.label);
      if (step.work) *step.work += static_cast<int>(whole_.works.size());  // the part's own are added next
      if (auto* launch = std::get_if<program::Launch>(&step.action)) launch->module = modules[launch->module];
      const StepFields fields = fields_of(step);
      for (Expr* expr : fields.expressions) *expr = moved(*expr);
      for (Buffer* buffer : fields.buffers) {
        *buffer = buffer->kind == Buffer::Kind::Input ? inputs_[buffer->index].buffer
                  : buffer->kind == Buffer::Kind::Output
                      ? outputs_[buffer->index]
                      : Buffer{buffer->kind, static_cast<int>(inner_.size()) + buffer->index};
      }
    }
    return plan;
  }

  // The plans of the whole.

  /// From the least able up.
  [[nodiscard]] std::vector<DeviceKind> device_kinds() const {
    std::set<std::pair<int, bool>> architectures{{0, false}};
    for (const program::Module& module : whole_.modules) {
      architectures.emplace(module.targets.architecture, module.targets.specific);
    }
    std::vector<DeviceKind> kinds;
    for (const auto& [architecture, specific] : architectures) kinds.push_back({{architecture, specific, false}, {}});
    kinds.push_back({{0, false, true}, {}});
    std::set<std::string> functions;
    for (const Alternative& each : alternatives_) {
      for (const program::Step& step : each.plan.steps) {
        if (const auto* call = std::get_if<program::LibraryCall>(&step.action)) functions.insert(call->function);
      }
    }
    for (const std::string& function : functions) {
      for (DeviceKind kind : std::vector(kinds)) {
        kind.functions.insert(function);
        if (!kind.code.emulator) kinds.push_back(std::move(kind));
      }
    }
    return kinds;
  }

  [[nodiscard]] bool can_run(const DeviceKind& device, const Plan& plan) const {
    return std::ranges::all_of(plan.steps, [&](const program::Step& step) {
      if (const auto* launch = std::get_if<program::Launch>(&step.action))
        return device.runs(whole_.modules[launch->module].targets);
      const auto* call = std::get_if<program::LibraryCall>(&step.action);
      return call == nullptr || device.functions.contains(call->function);
    });
  }

  /// For each kind of device, a label and the alternatives that it can run. The longest come first, so the first plan
  /// that a device can load is the one that has all of its own.
  [[nodiscard]] std::vector<std::pair<std::string, std::vector<int>>> selections() const {
    std::vector<std::pair<std::string, std::vector<int>>> all;
    for (const DeviceKind& device : device_kinds()) {
      std::vector<int> usable;
      for (int at = 0; at < std::ssize(alternatives_); ++at) {
        if (can_run(device, alternatives_[at].plan)) usable.push_back(at);
      }
      if (std::ranges::any_of(all, [&](const auto& other) { return other.second == usable; })) continue;
      std::string label = "linked";
      if (device.code.architecture != 0)
        label += fmt::format(", sm_{}{}", device.code.architecture, device.code.specific ? "a" : "");
      if (device.code.emulator) label += ", emulated";
      for (const std::string& function : device.functions) label += ", " + function;
      all.emplace_back(label, std::move(usable));
    }
    std::ranges::stable_sort(all, std::greater{}, [](const auto& each) { return each.second.size(); });
    return all;
  }

  [[nodiscard]] Plan linked_plan(const std::string& label, const std::vector<int>& usable) const {
    PlanBuilder builder;
    for (const auto& [name, bytes] : inner_tensors_) builder.scratch(name, bytes);
    for (int part = 0; part < std::ssize(parts_); ++part) {
      std::vector<const Plan*> plans;
      std::vector<Expr> guards;
      for (const int at : usable) {
        if (alternatives_[at].part != part) continue;
        guards.push_back(plans.emplace_back(&alternatives_[at].plan)->guard.value_or(1));
      }
      const std::vector<PlanChoice> choices = choices_among(guards);
      for (std::size_t at = 0; at < plans.size(); ++at) add_steps(*plans[at], choices[at], builder);
      for (int at = 0; at < std::ssize(inner_tensors_); ++at) {
        const auto& [name, bytes] = inner_tensors_[at];
        if (writers_[at] == part && observed_.contains(name) && outlives_writer(at, usable))
          builder.completes({name, at, bytes, 0, true});
      }
    }
    return std::move(builder).finish(label);
  }

  /// Whether steps of an inner tensor's part, and of a later one, use it. If not, its memory is soon another's.
  [[nodiscard]] bool outlives_writer(int tensor, const std::vector<int>& usable) const {
    std::set<int> users;
    for (const int at : usable) {
      for (program::Step step : alternatives_[at].plan.steps) {
        for (const Buffer* buffer : fields_of(step).buffers) {
          if (buffer->kind == Buffer::Kind::Scratch && buffer->index == tensor && !is_constant(step.when, 0))
            users.insert(alternatives_[at].part);
        }
      }
    }
    return users.size() > 1 && users.contains(writers_[tensor]);
  }

  void add_steps(const Plan& plan, const PlanChoice& choice, PlanBuilder& builder) const {
    if (is_constant(choice.is_made, 0)) return;
    std::vector<Buffer> own;
    for (std::size_t at = 0; at < plan.scratch.size(); ++at)
      own.push_back(
          builder.scratch(plan.scratch_names[at], folded(Operation::Multiply, choice.is_possible, plan.scratch[at])));
    for (program::Step step : plan.steps) {
      step.when = folded(Operation::Multiply, choice.is_made, step.when);
      for (Buffer* buffer : fields_of(step).buffers) {
        const auto past_inner = buffer->index - std::ssize(inner_);
        if (buffer->kind == Buffer::Kind::Scratch && past_inner >= 0) *buffer = own[past_inner];
      }
      if (!is_constant(step.when, 0)) builder.then(std::move(step));
    }
  }

  std::span<const Program* const> parts_;
  const std::set<std::string>& inner_;
  const std::set<std::string>& observed_;
  Program whole_;
  std::map<std::string, Placed> tensors_;
  std::vector<std::pair<std::string, Expr>> inner_tensors_;  ///< with their bytes
  std::vector<int> writers_;                                 ///< the part of each
  std::vector<Alternative> alternatives_;
  std::vector<int> last_ones_;  ///< of each part's alternatives: the one that serves every call

  // Of the part being added.
  std::vector<Placed> inputs_;
  std::vector<Buffer> outputs_;
};

}  // namespace

Program link(std::span<const Program* const> parts, const std::set<std::string>& inner,
             const std::set<std::string>& observed) {
  return Linker(parts, inner, observed).run();
}

}  // namespace opgraft::compiler
