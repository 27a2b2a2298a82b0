// The first part of every call: are these inputs acceptable, and how large are the outputs?
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "opgraft/operator.hpp"
#include "program/evaluation.hpp"
#include "program/program.hpp"

namespace opgraft::program {

/// Empty when an axis is negative or the count does not fit 63 bits.
std::optional<std::size_t> byte_size(DType dtype, std::span<const std::int64_t> shape);

/// Every check throws `Error`.
class ShapeRules {
 public:
  /// `program` is valid. Cuts one tape from `recorder`.
  ShapeRules(const Program& program, Recorder& recorder);

  /// Checks the count, types, ranks and fixed sizes, and then the conditions. `evaluation` reads the same inputs.
  void check(std::span<const Tensor> inputs, Evaluation& evaluation) const;

  struct OutputSize {
    std::span<const std::int64_t> shape;
    std::size_t bytes;
  };

  /// After `check`. The shape is written to `room`, which has `kMaxRank` elements.
  OutputSize output(std::size_t index, const Evaluation& evaluation, std::span<std::int64_t> room) const;

 private:
  struct CompiledOutput {
    std::string name;
    DType dtype;
    std::vector<Slot> shape;
  };
  struct CompiledCondition {
    Slot holds;
    std::vector<std::variant<std::string, Slot>> message;
  };

  [[noreturn]] void refuse(const CompiledCondition& condition, Evaluation& evaluation) const;

  std::vector<Input> inputs_;
  std::vector<CompiledOutput> outputs_;
  std::vector<CompiledCondition> conditions_;
  Tape tape_;
  Tape message_tape_;
};

}  // namespace opgraft::program
