// Turns a launch's arguments into the bytes that the kernel receives.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "runtime/frame.hpp"

namespace opgraft::runtime {

struct IntegerSlot {
  program::Slot value;
  int bytes;
};

struct RangedSlot {
  program::Slot value;
  std::int64_t low;
  std::int64_t high;
  std::string what;
};

struct DividerSlot {
  program::Slot divisor;
  int bytes;
};

struct TensorMapSlots {
  program::TensorMap map;
  program::Slot offset;
  std::vector<program::Slot> sizes;
  std::vector<program::Slot> strides;
};

using Argument = std::variant<program::Buffer, IntegerSlot, RangedSlot, DividerSlot, program::StatusWord,
                              program::Literal, TensorMapSlots>;

class Arguments {
 public:
  Arguments(std::span<const program::Argument> arguments, program::Recorder& recorder);

  /// Whether an output or scratch buffer among them is not empty.
  [[nodiscard]] bool has_anything_to_write(const Frame& frame) const;
  void launch(const Kernel& kernel, const LaunchShape& shape, const Frame& frame) const;

 private:
  std::vector<Argument> arguments_;
  std::size_t tensor_maps_ = 0;
};

}  // namespace opgraft::runtime
