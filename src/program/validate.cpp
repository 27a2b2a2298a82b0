#include "program/validate.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <string_view>
#include <utility>

#include "opgraft/error.hpp"
#include "program/expr_table.hpp"
#include "program/limits.hpp"
#include "program/text.hpp"

namespace opgraft::program {
namespace {

/// What an expression may read. Each stage knows everything that the ones before it know.
enum class Stage : std::uint8_t { Sizes, Device, Addresses };

void check_index(std::int64_t index, std::size_t count, std::string_view what) {
  if (index < 0 || std::cmp_greater_equal(index, count)) {
    throw Error(fmt::format("it refers to {} {}, but there are {}", what, index, count));
  }
}

void check_count(std::size_t count, std::string_view what, std::size_t limit = kMaxListLength) {
  if (count > limit) throw Error(fmt::format("it has {} {}, and the limit is {}", count, what, limit));
}

void check_tensor(DType dtype, std::size_t rank) {
  if (size_of(dtype) == 0) throw Error(fmt::format("element type {} is unknown", static_cast<int>(dtype)));
  check_count(rank, "axes in one tensor", kMaxRank);
}

void check_width(int bytes) {
  if (bytes != 4 && bytes != 8) throw Error(fmt::format("an argument is {} bytes wide, not 4 or 8", bytes));
}

bool is_identifier(std::string_view name) {
  constexpr std::string_view kCharacters = "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  return name.find_first_not_of(kCharacters) == std::string_view::npos && name.find_first_not_of("0123456789") == 0;
}

/// Checks expressions over tensors of given ranks, visiting each distinct row once.
class ExprChecker {
 public:
  ExprChecker(std::vector<std::size_t> input_ranks, std::size_t outputs, std::size_t occupancies)
      : input_ranks_(std::move(input_ranks)), outputs_(outputs), occupancies_(occupancies) {}

  void check(const Expr& expr, Stage known, std::string_view place) {
    const Slot slot = table_.add(expr);
    while (stages_.size() < table_.rows().size()) stages_.push_back(stage_of(table_.rows()[stages_.size()]));
    if (stages_[slot] > known) {
      throw Error(fmt::format("{} depends on {}", place, stages_[slot] == Stage::Device ? "the device" : "an address"));
    }
  }

  void finish() const { check_limits(table_.rows()); }

 private:
  [[nodiscard]] Stage stage_of(const Row& row) const {
    if (is_binary(row.op)) return std::max(stages_[row.left()], stages_[row.right()]);
    switch (row.op) {
      case Expr::Op::Axis:
        check_index(row.first, input_ranks_.size(), "input");
        check_index(row.second, input_ranks_[static_cast<std::size_t>(row.first)], "axis");
        return Stage::Sizes;
      case Expr::Op::InputAlignment:
        check_index(row.first, input_ranks_.size(), "input");
        return Stage::Addresses;
      case Expr::Op::OutputAlignment:
        check_index(row.first, outputs_, "output");
        return Stage::Addresses;
      case Expr::Op::SameAddress:
        check_index(row.first, input_ranks_.size(), "input");
        check_index(row.second, outputs_, "output");
        return Stage::Addresses;
      case Expr::Op::Occupancy:
        check_index(row.first, occupancies_, "occupancy");
        return Stage::Addresses;  // TensorRT wants scratch sizes before any code is loaded
      case Expr::Op::Constant:
        return Stage::Sizes;
      default:
        return Stage::Device;
    }
  }

  std::vector<std::size_t> input_ranks_;
  std::size_t outputs_;
  std::size_t occupancies_;
  ExprTable table_;
  std::vector<Stage> stages_;
};

std::vector<std::size_t> input_ranks(const Program& program) {
  std::vector<std::size_t> ranks;
  ranks.reserve(program.inputs.size());
  for (const Input& input : program.inputs) ranks.push_back(input.shape.size());
  return ranks;
}

class Validator {
 public:
  explicit Validator(const Program& program)
      : program_(program), expressions_(input_ranks(program), program.outputs.size(), program.occupancies.size()) {}

  void run() {
    check_tensors();
    check_conditions();
    check_modules();
    check_occupancies();
    check_plans();
    check_works();
    check_usage();
    check_count(program_.faults.size(), "faults");
    expressions_.finish();
  }

 private:
  void check_tensors() {
    check_count(program_.inputs.size(), "inputs");
    for (const Input& input : program_.inputs) {
      check_tensor(input.dtype, input.shape.size());
      if (std::ranges::any_of(input.shape, [](std::int64_t size) { return size < kAnySize; })) {
        throw Error(fmt::format("input {} has a negative size", quote(input.name)));
      }
    }
    if (program_.outputs.empty()) throw Error("it has no output");
    check_count(program_.outputs.size(), "outputs");
    for (const Output& output : program_.outputs) {
      check_tensor(output.dtype, output.shape.size());
      for (const Expr& size : output.shape) expressions_.check(size, Stage::Sizes, "an output's shape");
      check_exact(output);
    }
  }

  void check_exact(const Output& output) const {
    if (!output.exact) return;
    const ExactSize exact = *output.exact;
    check_index(exact.axis, output.shape.size(), "axis");
    check_index(exact.count, program_.outputs.size(), "output");
    const Output& count = program_.outputs[static_cast<std::size_t>(exact.count)];
    if (!count.shape.empty() || (count.dtype != DType::Int32 && count.dtype != DType::Int64)) {
      throw Error(fmt::format("the count {} is not an int32 or int64 scalar", quote(count.name)));
    }
  }

  void check_conditions() {
    check_count(program_.conditions.size(), "conditions");
    for (const Condition& condition : program_.conditions) {
      expressions_.check(condition.holds, Stage::Sizes, "a condition");
      check_count(condition.message.size(), "parts in one message");
      for (const auto& part : condition.message) {
        if (const auto* expr = std::get_if<Expr>(&part)) expressions_.check(*expr, Stage::Sizes, "a message");
      }
    }
  }

  void check_modules() const {
    check_count(program_.modules.size(), "modules");
    for (const Module& module : program_.modules) {
      check_count(module.images.size(), "images in one module");
      for (const Image& image : module.images) {
        if (image.architecture <= 0 || image.min_driver < 0 || image.bytes.empty()) {
          throw Error("an image lacks its architecture, its driver version or its code");
        }
      }
    }
  }

  void check_kernel(int module, const std::string& entry) const {
    check_index(module, program_.modules.size(), "module");
    if (!is_identifier(entry)) throw Error(fmt::format("{} is not a kernel's name", quote(entry)));
  }

  void check_occupancies() const {
    check_count(program_.occupancies.size(), "occupancies");
    for (const Occupancy& launch : program_.occupancies) {
      check_kernel(launch.module, launch.entry);
      if (launch.threads < 1 || launch.cluster < 1 || launch.shared_bytes < 0) {
        throw Error("it asks for the occupancy of an empty launch");
      }
    }
  }

  void check_plans() {
    if (program_.plans.empty()) throw Error("it has no plan");
    if (program_.plans.back().guard) throw Error("its last plan has a guard");
    check_count(program_.plans.size(), "plans", kMaxPlans);
    std::size_t steps = 0;
    for (const Plan& plan : program_.plans) {
      if (plan.guard) expressions_.check(*plan.guard, Stage::Addresses, "a guard");
      check_count(plan.scratch.size(), "scratch buffers in one plan");
      if (!plan.scratch_names.empty() && plan.scratch_names.size() != plan.scratch.size()) {
        throw Error("a plan names only some of its scratch buffers");
      }
      // Some hosts ask for the scratch size before any tensor has an address.
      for (const Expr& bytes : plan.scratch) expressions_.check(bytes, Stage::Device, "a scratch size");
      steps += plan.steps.size();
      check_count(steps, "steps", kMaxSteps);
      for (const Step& step : plan.steps) {
        check_in_step(step.when);
        if (step.work) check_index(*step.work, program_.works.size(), "work");
        std::visit([&](const auto& action) { check(action, plan); }, step.action);
      }
      check_count(plan.intermediates.size(), "intermediates in one plan");
      for (const Intermediate& tensor : plan.intermediates) check(tensor, plan);
    }
  }

  void check_works() {
    check_count(program_.nodes.size(), "nodes", kMaxNodes);
    check_count(program_.works.size(), "works", kMaxNodes);
    for (const Work& work : program_.works) {
      check_count(work.nodes.size(), "nodes in one work", kMaxNodes);
      for (const int node : work.nodes) check_index(node, program_.nodes.size(), "node");
      for (const Expr& size : {work.bytes, work.operations}) expressions_.check(size, Stage::Sizes, "a kernel's work");
    }
  }

  void check(const Intermediate& tensor, const Plan& plan) {
    if (tensor.scratch < 0 || tensor.scratch >= std::ssize(plan.scratch) || tensor.step < 0 ||
        tensor.step >= std::ssize(plan.steps)) {
      throw Error("an intermediate names a scratch buffer or a step that its plan lacks");
    }
    expressions_.check(tensor.bytes, Stage::Sizes, "an intermediate's size");
  }

  void check_in_step(const Expr& expr) { expressions_.check(expr, Stage::Addresses, "a step"); }

  void check(const Launch& launch, const Plan& plan) {
    check_kernel(launch.module, launch.entry);
    for (const Expr& size : launch.grid) check_in_step(size);
    for (const Expr& size : launch.block) check_in_step(size);
    check_in_step(launch.cluster);
    check_in_step(launch.shared_bytes);
    check_count(launch.arguments.size(), "arguments in one launch");
    for (const Argument& argument : launch.arguments) {
      std::visit([&](const auto& alternative) { check(alternative, plan); }, argument);
    }
  }

  void check(const Fill& fill, const Plan& plan) {
    check_target(fill.target, plan);
    check_in_step(fill.bytes);
  }

  void check(const Copy& copy, const Plan& plan) {
    check_target(copy.target, plan);
    check(copy.source, plan);
    check_in_step(copy.bytes);
  }

  void check(const LibraryCall& call, const Plan& plan) {
    if (printable(call.function) != call.function) {
      throw Error(fmt::format("{} is not a function's name", quote(call.function)));
    }
    check_count(call.buffers.size() + call.integers.size(), "arguments in one call");
    for (const std::optional<Buffer>& buffer : call.buffers) {
      if (buffer) check(*buffer, plan);
    }
    for (const Expr& integer : call.integers) check_in_step(integer);
  }

  static void check(const Refusal& /*refusal*/, const Plan& /*plan*/) {}

  void check_target(const Buffer& target, const Plan& plan) const {
    if (target.kind == Buffer::Kind::Input) throw Error("a step writes to an input");
    check(target, plan);
  }

  void check(const Buffer& buffer, const Plan& plan) const {
    if (buffer.kind == Buffer::Kind::Input) check_index(buffer.index, program_.inputs.size(), "input");
    if (buffer.kind == Buffer::Kind::Output) check_index(buffer.index, program_.outputs.size(), "output");
    if (buffer.kind == Buffer::Kind::Scratch) check_index(buffer.index, plan.scratch.size(), "scratch buffer");
  }

  void check(const Integer& integer, const Plan& /*plan*/) {
    check_width(integer.bytes);
    check_in_step(integer.value);
  }

  void check(const CheckedInteger& integer, const Plan& /*plan*/) {
    if (integer.bytes != 1 && integer.bytes != 2) check_width(integer.bytes);
    check_in_step(integer.value);
  }

  static void check(const Literal& literal, const Plan& /*plan*/) {
    if (literal.bytes.empty()) throw Error("a literal argument has no bytes");
    check_count(literal.bytes.size(), "bytes in one argument", kMaxLiteralBytes);
  }

  void check(const Divider& divider, const Plan& /*plan*/) {
    check_width(divider.bytes);
    check_in_step(divider.divisor);
  }

  void check(const StatusWord& /*word*/, const Plan& /*plan*/) const {
    if (program_.faults.empty()) throw Error("a kernel takes the status word, but no fault is listed");
  }

  void check(const TensorMap& map, const Plan& plan) {
    check(map.buffer, plan);
    check_in_step(map.offset);
    check_count(map.sizes.size(), "axes in one tensor map", kMaxTensorMapRank);
    if (map.strides.size() + 1 != map.sizes.size() || map.box.size() != map.sizes.size()) {
      throw Error("a tensor map's sizes, strides and box differ in rank");
    }
    const auto is_power_of_two = [](int value, int low, int high) {
      return value >= low && value <= high && std::has_single_bit(static_cast<unsigned>(value));
    };
    if (!is_power_of_two(map.element_bytes, 1, 8) ||
        (map.swizzle_bytes != 0 && !is_power_of_two(map.swizzle_bytes, 32, 128))) {
      throw Error("a tensor map has an unknown element size or swizzle");
    }
    if (map.rounds_to_tf32 && map.element_bytes != 4) throw Error("a tensor map rounds elements that are not float32");
    for (const Expr& size : map.sizes) check_in_step(size);
    for (const Expr& stride : map.strides) check_in_step(stride);
  }

  void check_usage() {
    const Usage& usage = program_.usage;
    check_count(usage.sizes.size(), "free sizes");
    if (!usage.inputs.empty() && usage.inputs.size() != program_.inputs.size()) {
      throw Error(fmt::format("its usage covers {} of {} inputs", usage.inputs.size(), program_.inputs.size()));
    }
    ExprChecker over_free_sizes({usage.sizes.size()}, 0, 0);
    for (std::size_t index = 0; index < usage.inputs.size(); ++index) {
      const Usage::Input& input = usage.inputs[index];
      if (input.shape.size() != program_.inputs[index].shape.size()) {
        throw Error(fmt::format("its usage gives input {} the wrong rank", quote(program_.inputs[index].name)));
      }
      for (const Expr& size : input.shape) over_free_sizes.check(size, Stage::Sizes, "its usage");
      if (input.index_limit) expressions_.check(*input.index_limit, Stage::Sizes, "its usage");
    }
    over_free_sizes.finish();
  }

  const Program& program_;
  ExprChecker expressions_;
};

}  // namespace

void validate(const Program& program) {
  try {
    Validator(program).run();
  } catch (const Error& error) {
    throw Error(fmt::format("the Program is invalid: {}", error.what()));
  }
}

}  // namespace opgraft::program
