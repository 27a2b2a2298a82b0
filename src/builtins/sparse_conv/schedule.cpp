#include "builtins/sparse_conv/schedule.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <limits>
#include <numeric>

#include "builtins/expressions.hpp"
#include "program/evaluation.hpp"

namespace opgraft::builtins::sparse {
namespace {

using program::Buffer;

constexpr int kNever = std::numeric_limits<int>::max();

struct Lifetime {
  int first = kNever, last = -1;

  [[nodiscard]] bool meets(const Lifetime& other) const { return first <= other.last && other.first <= last; }
};

template <class Visit>
void for_each_scratch(program::Step& step, Visit visit) {
  for (program::Argument& argument : std::get<program::Launch>(step.action).arguments) {
    auto* buffer = std::get_if<Buffer>(&argument);
    if (buffer != nullptr && buffer->kind == Buffer::Kind::Scratch) visit(*buffer);
  }
}

std::vector<int> numbers_below(std::size_t count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

}  // namespace

std::string Parameters::add(const std::string& type, program::Argument argument) {
  std::string name = fmt::format("p{}", arguments_.size());
  declaration_ += fmt::format("{} {}, ", type, name);
  arguments_.push_back(std::move(argument));
  return name;
}

std::string Parameters::address(const std::optional<Buffer>& buffer) {
  return buffer ? add("Address", *buffer) : literal("Address", std::uint64_t{0});
}

std::string Parameters::integer(const Expr& value, int bytes) {
  return add(bytes == 4 ? "int" : "og::int64", program::CheckedInteger{value, bytes, true});
}

std::string Parameters::fault(int code) {
  const std::string status = add("Address", program::StatusWord{});
  return fmt::format("{{{}, {}}}", status, integer(code));
}

std::string call(const std::string& function, std::initializer_list<std::string> arguments) {
  return fmt::format("{}({})", function, fmt::join(arguments.begin(), arguments.end(), ", "));
}

Expr blocks_for(const Expr& items, int per_multiprocessor) {
  return max(min(ceil_div(items, kThreads), multiprocessors() * per_multiprocessor), 1);
}

std::int64_t size_at(const Expr& size, std::int64_t rows) {
  const Expr::Node& node = size.node();
  if (!program::is_binary(node.op)) return node.op == Expr::Op::Constant ? node.first : rows;
  const auto operand = [&](const auto& side) { return program::Value{size_at(Expr(side), rows), program::Flaw::None}; };
  return program::apply(node.op, operand(node.left), operand(node.right)).number;
}

Buffer Schedule::scratch(const std::string& name, const Expr& bytes) {
  buffers_.emplace_back(name, bytes);
  return {Buffer::Kind::Scratch, static_cast<int>(buffers_.size()) - 1};
}

int Schedule::add(Task task) {
  tasks_.push_back(std::move(task));
  return static_cast<int>(tasks_.size()) - 1;
}

int Schedule::add(Role role, Waits waits, const std::string& label, const Kernel& kernel,
                  const Parameters& parameters) {
  return add({role, std::move(waits), {step(label, kernel, parameters)}});
}

program::Step Schedule::step(const std::string& label, const Kernel& kernel, const Parameters& parameters) {
  std::vector<std::string> headers{"scalar.cuh", "memory.cuh", "overlap.cuh", "sparse_conv/common.cuh"};
  headers.insert(headers.end(), kernel.instructions.begin(), kernel.instructions.end());
  for (const std::string& header : kernel.headers) headers.push_back(fmt::format("sparse_conv/{}.cuh", header));
  const std::string body =
      kernel.is_persistent ? kernel.call : fmt::format("enter_stage(leads);\n  {};\n  leave_stage(leads)", kernel.call);
  const std::string text = fmt::format(
      "using namespace og::sparse;\nextern \"C\" __global__ void __launch_bounds__({}{}) {}({}int leads) {{\n  "
      "{};\n}}\n",
      kernel.threads, kernel.is_persistent ? ", 1" : "", kernel.entry, parameters.declaration(), body);
  return {label, 1,
          program::Launch{.module = builder_.module(headers, text, kernel.targets),
                          .entry = kernel.entry,
                          .grid = {kernel.blocks, kernel.slices, 1},
                          .block = {kernel.threads, 1, 1},
                          .shared_bytes = kernel.shared_bytes,
                          .arguments = parameters.arguments()}};
}

std::vector<int> Schedule::stages() const {
  std::vector<int> stages;
  int last_layer = -1;
  for (const Task& task : tasks_) {
    int stage = task.role == Role::Layer ? last_layer + 1 : 0;
    for (const Wait& wait : task.waits) stage = std::max(stage, stages[wait.task] + wait.stages);
    if (task.role == Role::Layer) last_layer = stage;
    stages.push_back(stage);
  }
  std::vector<int> latest(tasks_.size(), kNever);
  for (auto at = std::ssize(tasks_) - 1; at >= 0; --at) {
    if (tasks_[at].role != Role::Layer && latest[at] != kNever) stages[at] = latest[at];
    for (const Wait& wait : tasks_[at].waits) latest[wait.task] = std::min(latest[wait.task], stages[at] - wait.stages);
  }
  return stages;
}

program::Plan Schedule::finish(const std::string& label, std::int64_t typical_rows) && {
  program::Plan plan{label, std::nullopt, {}, {}};
  const std::vector<int> stage = stages();
  std::vector<int> order = numbers_below(tasks_.size());
  std::ranges::stable_sort(order, {}, [&](int task) { return std::pair(stage[task], tasks_[task].role); });
  std::vector<Lifetime> lifetimes(buffers_.size());
  int previous = -1;
  for (const int task : order) {
    const bool leads = stage[task] != previous || tasks_[task].role == Role::Series;
    previous = stage[task];
    for (program::Step& step : tasks_[task].steps) {
      auto& launch = std::get<program::Launch>(step.action);
      launch.arguments.emplace_back(program::Integer{leads ? 1 : 0, 4});
      launch.overlaps = true;
      for_each_scratch(step, [&](const Buffer& buffer) {
        lifetimes[buffer.index] = {std::min(lifetimes[buffer.index].first, previous), previous};
      });
      plan.steps.push_back(std::move(step));
    }
  }

  // From the largest down, each buffer moves into the first place that is free all its life.
  std::vector<int> by_size = numbers_below(buffers_.size());
  std::vector<std::int64_t> sizes;
  for (const auto& [name, bytes] : buffers_) sizes.push_back(size_at(bytes, typical_rows));
  std::ranges::stable_sort(by_size, std::greater{}, [&](int buffer) { return sizes[buffer]; });
  std::vector<std::vector<Lifetime>> tenants;
  std::vector<int> places(buffers_.size());
  for (const int buffer : by_size) {
    const auto& [name, bytes] = buffers_[buffer];
    const auto is_free = [&](const std::vector<Lifetime>& others) {
      return std::ranges::none_of(others, [&](const Lifetime& other) { return other.meets(lifetimes[buffer]); });
    };
    const int place = places[buffer] = static_cast<int>(std::ranges::find_if(tenants, is_free) - tenants.begin());
    if (place == std::ssize(tenants)) {
      tenants.emplace_back();
      add_scratch(plan, name, bytes);
    } else {
      plan.scratch[place] = max(plan.scratch[place], bytes);
      plan.scratch_names[place] = "reused";
    }
    tenants[place].push_back(lifetimes[buffer]);
  }
  for (program::Step& step : plan.steps)
    for_each_scratch(step, [&](Buffer& buffer) { buffer.index = places[buffer.index]; });
  return plan;
}

}  // namespace opgraft::builtins::sparse
