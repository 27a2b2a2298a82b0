#include "runtime/step.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <limits>
#include <utility>
#include <variant>
#include <vector>

#include "opgraft/error.hpp"
#include "program/small_buffer.hpp"
#include "program/text.hpp"
#include "runtime/arguments.hpp"

namespace opgraft::runtime {
namespace {

using program::Buffer;
using program::Recorder;
using program::Slot;

// CUDA's limits, which the emulator must be held to as well.
constexpr std::int64_t kMaxSize = std::numeric_limits<std::int32_t>::max();
constexpr std::array<std::int64_t, 3> kMaxGrid{kMaxSize, 65535, 65535};
constexpr std::array<std::int64_t, 3> kMaxBlock{1024, 1024, 64};
constexpr std::uint32_t kMaxThreads = 1024;
constexpr std::int64_t kMaxCluster = 16;

std::size_t transfer_bytes(const Frame& frame, Slot bytes, std::size_t room) {
  return static_cast<std::size_t>(bounded(frame, bytes, 0, static_cast<std::int64_t>(room), "the count of bytes"));
}

class LaunchAction final : public Action {
 public:
  LaunchAction(const program::Launch& launch, Recorder& recorder, std::shared_ptr<const Kernel> kernel)
      : kernel_(std::move(kernel)),
        cluster_(recorder.need(launch.cluster)),
        shared_bytes_(recorder.need(launch.shared_bytes)),
        cooperative_(launch.cooperative),
        overlaps_(launch.overlaps),
        arguments_(launch.arguments, recorder) {
    const auto need = [&](const Expr& size) { return recorder.need(size); };
    std::ranges::transform(launch.grid, grid_.begin(), need);
    std::ranges::transform(launch.block, block_.begin(), need);
  }

  [[nodiscard]] Work run(const Frame& frame) const override {
    if (is_empty(frame, grid_)) return Work::None;
    // Otherwise an empty block stays an error: to skip it would leave, say, the sums of empty rows unwritten.
    if (is_empty(frame, block_) && !arguments_.has_anything_to_write(frame)) return Work::None;
    arguments_.launch(*kernel_, shape(frame), frame);
    return Work::Kernel;
  }

 private:
  [[nodiscard]] static bool is_empty(const Frame& frame, const std::array<Slot, 3>& extent) {
    return std::ranges::any_of(extent, [&](Slot size) { return frame.values.value(size).is_zero(); });
  }

  [[nodiscard]] LaunchShape shape(const Frame& frame) const {
    const auto size = [&](Slot slot, std::int64_t low, std::int64_t high, std::string_view what) {
      return static_cast<std::uint32_t>(bounded(frame, slot, low, high, what));
    };
    LaunchShape shape{};
    shape.cooperative = cooperative_;
    shape.overlaps = overlaps_;
    for (std::size_t axis = 0; axis < 3; ++axis) {
      shape.grid[axis] = size(grid_[axis], 0, kMaxGrid[axis], "a side of the grid");
      shape.block[axis] = size(block_[axis], 1, kMaxBlock[axis], "a side of the block");
    }
    shape.cluster = size(cluster_, 1, kMaxCluster, "the cluster's size");
    shape.shared_bytes = size(shared_bytes_, 0, kMaxSize, "the size of shared memory");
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
  bool overlaps_;
  Arguments arguments_;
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

class LibraryAction final : public Action {
 public:
  LibraryAction(const program::LibraryCall& call, Recorder& recorder, Device& device)
      : function_(device.prepare(call)), buffers_(call.buffers) {
    for (const Expr& integer : call.integers) integers_.push_back(recorder.need(integer));
  }

  [[nodiscard]] Work run(const Frame& frame) const override {
    const program::SmallBuffer<LibraryBuffer, kUsualArguments> buffers(buffers_.size());
    std::ranges::transform(buffers_, buffers.span().begin(), [&](const std::optional<Buffer>& buffer) -> LibraryBuffer {
      if (!buffer) return {nullptr, 0, false};
      // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): `is_writable` says it instead
      return {const_cast<void*>(address_of(frame, *buffer)), bytes_of(frame, *buffer),
              buffer->kind != Buffer::Kind::Input};
    });
    const program::SmallBuffer<std::int64_t, kUsualArguments> integers(integers_.size());
    std::ranges::transform(integers_, integers.span().begin(),
                           [&](Slot slot) { return frame.values.number(slot, "an argument"); });
    return function_->call(buffers.span(), integers.span(), frame.stream, frame.is_trial) ? Work::Kernel : Work::None;
  }

 private:
  static constexpr std::size_t kUsualArguments = 32;

  std::unique_ptr<const LibraryFunction> function_;
  std::vector<std::optional<Buffer>> buffers_;
  std::vector<Slot> integers_;
};

class RefusalAction final : public Action {
 public:
  explicit RefusalAction(std::string_view message) : message_(program::printable(message)) {}

  [[nodiscard]] Work run(const Frame& /*frame*/) const override { throw Error(ErrorKind::NoPlan, message_); }

 private:
  std::string message_;
};

struct ActionMaker {
  const std::string& label;
  Recorder& recorder;
  const LoadKernel& load_kernel;
  Device& device;

  std::unique_ptr<const Action> operator()(const program::Launch& launch) const {
    return std::make_unique<LaunchAction>(launch, recorder, load_kernel(launch));
  }
  std::unique_ptr<const Action> operator()(const program::Fill& fill) const {
    return std::make_unique<FillAction>(fill, recorder);
  }
  std::unique_ptr<const Action> operator()(const program::Copy& copy) const {
    return std::make_unique<CopyAction>(copy, recorder);
  }
  std::unique_ptr<const Action> operator()(const program::LibraryCall& call) const {
    return std::make_unique<LibraryAction>(call, recorder, device);
  }
  std::unique_ptr<const Action> operator()(const program::Refusal& /*refusal*/) const {
    return std::make_unique<RefusalAction>(label);
  }
};

}  // namespace

std::unique_ptr<const Action> make_action(const program::Step& step, Recorder& recorder, const LoadKernel& load_kernel,
                                          Device& device) {
  return std::visit(ActionMaker{step.label, recorder, load_kernel, device}, step.action);
}

}  // namespace opgraft::runtime
