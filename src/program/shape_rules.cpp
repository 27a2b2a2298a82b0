#include "program/shape_rules.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "opgraft/error.hpp"
#include "program/text.hpp"

namespace opgraft::program {
namespace {

void check_input(const Input& expected, const Tensor& given) {
  if (given.dtype != expected.dtype) {
    throw Error(fmt::format("input {} is {}, but the graft was built for {}", quote(expected.name),
                            name_of(given.dtype), name_of(expected.dtype)));
  }
  if (given.shape.size() != expected.shape.size()) {
    throw Error(fmt::format("input {} has rank {} (shape {}), but the graft was built for rank {} (shape {})",
                            quote(expected.name), given.shape.size(), shape_text(given.shape), expected.shape.size(),
                            shape_text(expected.shape)));
  }
  for (std::size_t axis = 0; axis < given.shape.size(); ++axis) {
    if (given.shape[axis] < 0) {
      throw Error(
          fmt::format("axis {} of input {} has the negative size {}", axis, quote(expected.name), given.shape[axis]));
    }
    if (expected.shape[axis] != kAnySize && given.shape[axis] != expected.shape[axis]) {
      throw Error(fmt::format(
          "input {} has shape {}, but the graft was built for {}: axis {} must be {}. To vary it, make that axis "
          "dynamic in the model and build again",
          quote(expected.name), shape_text(given.shape), shape_text(expected.shape), axis, expected.shape[axis]));
    }
  }
}

}  // namespace

std::optional<std::size_t> byte_size(DType dtype, std::span<const std::int64_t> shape) {
  Value bytes{size_of(dtype), Flaw::None};
  for (const std::int64_t size : shape) {
    if (size < 0) return std::nullopt;
    bytes = apply(Expr::Op::Multiply, bytes, {size, Flaw::None});
  }
  if (bytes.flaw != Flaw::None) return std::nullopt;
  return static_cast<std::size_t>(bytes.number);
}

ShapeRules::ShapeRules(const Program& program, Recorder& recorder) : inputs_(program.inputs) {
  for (const Output& output : program.outputs) {
    CompiledOutput& compiled = outputs_.emplace_back(CompiledOutput{output.name, output.dtype, {}});
    for (const Expr& size : output.shape) compiled.shape.push_back(recorder.need(size));
  }
  for (const Condition& condition : program.conditions) conditions_.push_back({recorder.need(condition.holds), {}});
  tape_ = recorder.cut();

  Recorder on_failure = recorder;
  for (std::size_t index = 0; index < conditions_.size(); ++index) {
    for (const auto& part : program.conditions[index].message) {
      if (const auto* text = std::get_if<std::string>(&part)) {
        conditions_[index].message.emplace_back(*text);
      } else {
        conditions_[index].message.emplace_back(on_failure.need(std::get<Expr>(part)));
      }
    }
  }
  message_tape_ = on_failure.cut();
}

void ShapeRules::check(std::span<const Tensor> inputs, Evaluation& evaluation) const {
  if (inputs.size() != inputs_.size()) {
    throw Error(fmt::format("it was given {} inputs, but the graft takes {}", inputs.size(), inputs_.size()));
  }
  for (std::size_t index = 0; index < inputs.size(); ++index) check_input(inputs_[index], inputs[index]);
  evaluation.run(tape_);
  for (const CompiledCondition& condition : conditions_) {
    if (evaluation.number(condition.holds, "a condition on them") == 0) refuse(condition, evaluation);
  }
}

void ShapeRules::refuse(const CompiledCondition& condition, Evaluation& evaluation) const {
  evaluation.run(message_tape_);
  std::string message;
  for (const auto& part : condition.message) {
    if (const auto* text = std::get_if<std::string>(&part)) {
      message += printable(*text);
    } else {
      const Value value = evaluation.value(std::get<Slot>(part));
      message += value.flaw == Flaw::None ? std::to_string(value.number) : "?";
    }
  }
  throw Error(message);
}

ShapeRules::OutputSize ShapeRules::output(std::size_t index, const Evaluation& evaluation,
                                          std::span<std::int64_t> room) const {
  const CompiledOutput& output = outputs_[index];
  const std::span<std::int64_t> shape = room.first(output.shape.size());
  std::ranges::transform(output.shape, shape.begin(),
                         [&](Slot size) { return evaluation.number(size, "an output's shape"); });
  if (const auto bytes = byte_size(output.dtype, shape)) return {shape, *bytes};
  if (const auto smallest = std::ranges::min_element(shape); *smallest < 0) {
    throw Error(fmt::format("at these input sizes, axis {} of output {} would have the negative size {}",
                            smallest - shape.begin(), quote(output.name), *smallest));
  }
  throw Error(fmt::format("output {} would have shape {}, whose size in bytes overflows 64 bits", quote(output.name),
                          shape_text(shape)));
}

}  // namespace opgraft::program
