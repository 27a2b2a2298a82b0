#include "runtime/step.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <utility>
#include <variant>
#include <vector>

#include "opgraft/error.hpp"
#include "program/shape_rules.hpp"
#include "program/small_buffer.hpp"
#include "runtime/divider.hpp"

namespace opgraft::runtime {
namespace {

using program::Buffer;
using program::Recorder;
using program::Slot;

// CUDA's limits, which the emulator must be held to as well.
constexpr std::int64_t kMaxInt32 = std::numeric_limits<std::int32_t>::max();
constexpr std::array<std::int64_t, 3> kMaxGrid{kMaxInt32, 65535, 65535};
constexpr std::array<std::int64_t, 3> kMaxBlock{1024, 1024, 64};
constexpr std::uint32_t kMaxThreads = 1024;
constexpr std::int64_t kMaxCluster = 16;

[[noreturn]] void out_of_range(std::string_view what, std::int64_t value, std::int64_t low, std::int64_t high) {
  throw Error(fmt::format("at these input sizes, {} is {}, outside the range {} to {}", what, value, low, high));
}

std::int64_t bounded(const Frame& frame, Slot slot, std::int64_t low, std::int64_t high, std::string_view what) {
  const std::int64_t value = frame.values.number(slot, what);
  if (value < low || value > high) out_of_range(what, value, low, high);
  return value;
}

const void* address_of(const Frame& frame, const Buffer& buffer) {
  const auto index = static_cast<std::size_t>(buffer.index);
  if (buffer.kind == Buffer::Kind::Input) return program::address_of(frame.inputs[index]);
  return (buffer.kind == Buffer::Kind::Output ? frame.outputs : frame.scratch)[index].address;
}

/// `buffer` is an output or scratch.
Region writable(const Frame& frame, const Buffer& buffer) {
  return (buffer.kind == Buffer::Kind::Output ? frame.outputs : frame.scratch)[static_cast<std::size_t>(buffer.index)];
}

std::size_t bytes_of(const Frame& frame, const Buffer& buffer) {
  if (buffer.kind != Buffer::Kind::Input) return writable(frame, buffer).bytes;
  const Tensor& input = frame.inputs[static_cast<std::size_t>(buffer.index)];
  return program::byte_size(input.dtype, input.shape).value_or(0);
}

std::size_t transfer_bytes(const Frame& frame, Slot bytes, std::size_t room) {
  return static_cast<std::size_t>(bounded(frame, bytes, 0, static_cast<std::int64_t>(room), "the count of bytes"));
}

/// Room for any one kernel argument.
struct Parameter {
  std::array<std::uint64_t, 3> words;

  template <typename T>
  void set(const T& value) {
    static_assert(sizeof(T) <= sizeof(words));
    std::memcpy(words.data(), static_cast<const void*>(&value), sizeof(T));
  }
};

struct IntegerSlot {
  Slot value;
  int bytes;
};

struct RangedSlot {
  Slot value;
  std::int64_t low;
  std::int64_t high;
  std::string what;
};

struct DividerSlot {
  Slot divisor;
  int bytes;
};

using Argument = std::variant<Buffer, IntegerSlot, RangedSlot, DividerSlot, program::StatusWord, program::Literal>;

struct ArgumentRecorder {
  Recorder& recorder;
  std::size_t position;

  Argument operator()(const Buffer& buffer) const { return buffer; }
  Argument operator()(const program::Literal& literal) const { return literal; }
  Argument operator()(const program::CheckedInteger& integer) const {
    const int bits = 8 * integer.bytes;
    const int magnitude = std::min(integer.is_signed ? bits - 1 : bits, 63);
    const auto high = static_cast<std::int64_t>((std::uint64_t{1} << static_cast<unsigned>(magnitude)) - 1);
    return RangedSlot{recorder.need(integer.value), integer.is_signed ? -high - 1 : 0, high,
                      fmt::format("the kernel's {}-bit argument {}", bits, position + 1)};
  }
  Argument operator()(const program::StatusWord& word) const { return word; }
  Argument operator()(const program::Integer& integer) const {
    return IntegerSlot{recorder.need(integer.value), integer.bytes};
  }
  Argument operator()(const program::Divider& divider) const {
    return DividerSlot{recorder.need(divider.divisor), divider.bytes};
  }
};

struct ArgumentWriter {
  const Frame& frame;
  Parameter& parameter;
  void*& pointer;  ///< to `parameter`, unless the value lies elsewhere

  void operator()(const program::Literal& literal) const {
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): CUDA's launch takes void*, but only reads
    pointer = const_cast<char*>(literal.bytes.data());
  }
  /// A narrower parameter reads the low bytes, which come first.
  void operator()(const RangedSlot& integer) const {
    parameter.set(bounded(frame, integer.value, integer.low, integer.high, integer.what));
  }
  void operator()(const Buffer& buffer) const { parameter.set(address_of(frame, buffer)); }
  void operator()(const program::StatusWord& /*word*/) const { parameter.set(frame.status_word); }
  void operator()(const IntegerSlot& integer) const {
    const std::int64_t value = frame.values.number(integer.value, "a kernel argument");
    if (integer.bytes == 8) {
      parameter.set(value);
    } else {
      parameter.set(static_cast<std::uint32_t>(value));
    }
  }
  void operator()(const DividerSlot& divider) const {
    const std::int64_t divisor = std::max<std::int64_t>(frame.values.number(divider.divisor, "a divisor"), 1);
    if (divider.bytes == 8) {
      parameter.set(divider_words(static_cast<std::uint64_t>(divisor)));
    } else {
      if (divisor > kMaxInt32) out_of_range("a 32-bit divisor", divisor, 1, kMaxInt32);
      parameter.set(divider_words(static_cast<std::uint32_t>(divisor)));
    }
  }
};

class LaunchAction final : public Action {
 public:
  LaunchAction(const program::Launch& launch, Recorder& recorder, std::shared_ptr<const Kernel> kernel)
      : kernel_(std::move(kernel)),
        cluster_(recorder.need(launch.cluster)),
        shared_bytes_(recorder.need(launch.shared_bytes)),
        cooperative_(launch.cooperative) {
    const auto need = [&](const Expr& size) { return recorder.need(size); };
    std::ranges::transform(launch.grid, grid_.begin(), need);
    std::ranges::transform(launch.block, block_.begin(), need);
    for (const program::Argument& argument : launch.arguments) {
      arguments_.push_back(std::visit(ArgumentRecorder{recorder, arguments_.size()}, argument));
    }
  }

  [[nodiscard]] Work run(const Frame& frame) const override {
    if (is_empty(frame, grid_) || (is_empty(frame, block_) && !has_anything_to_write(frame))) return Work::None;
    const LaunchShape launch_shape = shape(frame);
    const program::SmallBuffer<Parameter, kUsualArguments> parameters(arguments_.size());
    const program::SmallBuffer<void*, kUsualArguments> pointers(arguments_.size());
    for (std::size_t index = 0; index < arguments_.size(); ++index) {
      pointers[index] = &parameters[index];
      std::visit(ArgumentWriter{frame, parameters[index], pointers[index]}, arguments_[index]);
    }
    kernel_->launch(launch_shape, pointers.span(), frame.stream);
    return Work::Kernel;
  }

 private:
  static constexpr std::size_t kUsualArguments = 128;

  [[nodiscard]] static bool is_empty(const Frame& frame, const std::array<Slot, 3>& extent) {
    return std::ranges::any_of(extent, [&](Slot size) { return frame.values.value(size).is_zero(); });
  }

  /// If so, an empty block stays an error: to skip it would leave, say, the sums of empty rows unwritten.
  [[nodiscard]] bool has_anything_to_write(const Frame& frame) const {
    return std::ranges::any_of(arguments_, [&](const Argument& argument) {
      const auto* buffer = std::get_if<Buffer>(&argument);
      return buffer != nullptr && buffer->kind != Buffer::Kind::Input && writable(frame, *buffer).bytes != 0;
    });
  }

  [[nodiscard]] LaunchShape shape(const Frame& frame) const {
    const auto size = [&](Slot slot, std::int64_t low, std::int64_t high, std::string_view what) {
      return static_cast<std::uint32_t>(bounded(frame, slot, low, high, what));
    };
    LaunchShape shape{};
    shape.cooperative = cooperative_;
    for (std::size_t axis = 0; axis < 3; ++axis) {
      shape.grid[axis] = size(grid_[axis], 0, kMaxGrid[axis], "a side of the grid");
      shape.block[axis] = size(block_[axis], 1, kMaxBlock[axis], "a side of the block");
    }
    shape.cluster = size(cluster_, 1, kMaxCluster, "the cluster's size");
    shape.shared_bytes = size(shared_bytes_, 0, kMaxInt32, "the size of shared memory");
    const std::uint32_t threads = shape.block[0] * shape.block[1] * shape.block[2];
    if (threads > kMaxThreads) out_of_range("the count of threads in a block", threads, 1, kMaxThreads);
    if (shape.grid[0] % shape.cluster != 0) {
      throw Error(fmt::format("a grid of {} blocks does not divide into clusters of {}", shape.grid[0], shape.cluster));
    }
    return shape;
  }

  std::shared_ptr<const Kernel> kernel_;
  std::array<Slot, 3> grid_{};
  std::array<Slot, 3> block_{};
  Slot cluster_;
  Slot shared_bytes_;
  bool cooperative_;
  std::vector<Argument> arguments_;
};

class FillAction final : public Action {
 public:
  FillAction(const program::Fill& fill, Recorder& recorder)
      : target_(fill.target), bytes_(recorder.need(fill.bytes)), value_(fill.value) {}

  [[nodiscard]] Work run(const Frame& frame) const override {
    const Region target = writable(frame, target_);
    const std::size_t bytes = transfer_bytes(frame, bytes_, target.bytes);
    if (bytes == 0) return Work::None;
    frame.device.fill(target.address, value_, bytes, frame.stream);
    return Work::Transfer;
  }

 private:
  Buffer target_;
  Slot bytes_;
  std::uint8_t value_;
};

class CopyAction final : public Action {
 public:
  CopyAction(const program::Copy& copy, Recorder& recorder)
      : target_(copy.target), source_(copy.source), bytes_(recorder.need(copy.bytes)) {}

  [[nodiscard]] Work run(const Frame& frame) const override {
    const Region target = writable(frame, target_);
    const std::size_t bytes = transfer_bytes(frame, bytes_, std::min(target.bytes, bytes_of(frame, source_)));
    if (bytes == 0) return Work::None;
    frame.device.copy(target.address, address_of(frame, source_), bytes, frame.stream);
    return Work::Transfer;
  }

 private:
  Buffer target_;
  Buffer source_;
  Slot bytes_;
};

struct ActionMaker {
  Recorder& recorder;
  const LoadKernel& load_kernel;

  std::unique_ptr<const Action> operator()(const program::Launch& launch) const {
    return std::make_unique<LaunchAction>(launch, recorder, load_kernel(launch));
  }
  std::unique_ptr<const Action> operator()(const program::Fill& fill) const {
    return std::make_unique<FillAction>(fill, recorder);
  }
  std::unique_ptr<const Action> operator()(const program::Copy& copy) const {
    return std::make_unique<CopyAction>(copy, recorder);
  }
};

}  // namespace

std::unique_ptr<const Action> make_action(const program::Step& step, Recorder& recorder,
                                          const LoadKernel& load_kernel) {
  return std::visit(ActionMaker{recorder, load_kernel}, step.action);
}

}  // namespace opgraft::runtime
