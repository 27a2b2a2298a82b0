#include "runtime/arguments.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>

#include "opgraft/error.hpp"
#include "program/limits.hpp"
#include "program/small_buffer.hpp"
#include "runtime/divider.hpp"

namespace opgraft::runtime {
namespace {

using program::Buffer;
using program::Recorder;

constexpr std::int64_t kMaxInt32 = std::numeric_limits<std::int32_t>::max();
constexpr std::size_t kUsualArguments = 128;
constexpr std::size_t kUsualTensorMaps = 8;

/// Room for any one kernel argument.
struct Parameter {
  std::array<std::uint64_t, 3> words;

  template <typename T>
  void set(const T& value) {
    static_assert(sizeof(T) <= sizeof(words));
    std::memcpy(words.data(), static_cast<const void*>(&value), sizeof(T));
  }
};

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
  Argument operator()(const program::TensorMap& map) const {
    TensorMapSlots slots{map, recorder.need(map.offset), {}, {}};
    for (const Expr& size : map.sizes) slots.sizes.push_back(recorder.need(size));
    for (const Expr& stride : map.strides) slots.strides.push_back(recorder.need(stride));
    return slots;
  }
};

void encode(const TensorMapSlots& slots, const Frame& frame, EncodedTensorMap& encoded) {
  constexpr std::int64_t kMaxSize = std::int64_t{1} << 32U;
  constexpr std::int64_t kMaxStride = (std::int64_t{1} << 40U) - 1;
  const program::TensorMap& map = slots.map;
  const std::size_t rank = slots.sizes.size();
  std::array<std::uint64_t, program::kMaxTensorMapRank> sizes{};
  std::array<std::uint64_t, program::kMaxTensorMapRank> strides{static_cast<std::uint64_t>(map.element_bytes)};
  encoded = {};
  for (std::size_t axis = 0; axis < rank; ++axis) {
    sizes[axis] = bounded(frame, slots.sizes[axis], 0, kMaxSize, "a tensor map's size");
    if (sizes[axis] == 0) return;
    if (axis > 0) strides[axis] = bounded(frame, slots.strides[axis - 1], 0, kMaxStride, "a tensor map's stride");
  }
  const auto bytes = static_cast<std::int64_t>(bytes_of(frame, map.buffer));
  const std::int64_t offset = bounded(frame, slots.offset, 0, bytes - map.element_bytes, "a tensor map's offset");
  auto room = static_cast<std::uint64_t>(bytes - map.element_bytes - offset);
  for (std::size_t axis = 0; axis < rank; ++axis) {
    if (strides[axis] != 0 && sizes[axis] - 1 > room / strides[axis]) {
      throw Error("at these input sizes, a tensor map runs past the end of its buffer");
    }
    room -= (sizes[axis] - 1) * strides[axis];
  }
  frame.device.encode({static_cast<const std::byte*>(address_of(frame, map.buffer)) + offset, map.element_bytes,
                       std::span(sizes).first(rank), std::span(strides).subspan(1, rank - 1), map.box,
                       map.swizzle_bytes, map.rounds_to_tf32},
                      encoded);
}

struct ArgumentWriter {
  const Frame& frame;
  Parameter& parameter;
  void*& pointer;  ///< to `parameter`, unless the value lies elsewhere
  std::span<EncodedTensorMap>& unused_maps;

  void operator()(const TensorMapSlots& slots) const {
    encode(slots, frame, unused_maps.front());
    pointer = unused_maps.data();
    unused_maps = unused_maps.subspan(1);
  }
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

}  // namespace

Arguments::Arguments(std::span<const program::Argument> arguments, Recorder& recorder) {
  for (const program::Argument& argument : arguments) {
    arguments_.push_back(std::visit(ArgumentRecorder{recorder, arguments_.size()}, argument));
    if (std::holds_alternative<program::TensorMap>(argument)) ++tensor_maps_;
  }
}

bool Arguments::has_anything_to_write(const Frame& frame) const {
  return std::ranges::any_of(arguments_, [&](const Argument& argument) {
    const auto* slots = std::get_if<TensorMapSlots>(&argument);
    const auto* buffer = slots != nullptr ? &slots->map.buffer : std::get_if<Buffer>(&argument);
    return buffer != nullptr && buffer->kind != Buffer::Kind::Input && writable(frame, *buffer).bytes != 0;
  });
}

void Arguments::launch(const Kernel& kernel, const LaunchShape& shape, const Frame& frame) const {
  const program::SmallBuffer<Parameter, kUsualArguments> parameters(arguments_.size());
  const program::SmallBuffer<void*, kUsualArguments> pointers(arguments_.size());
  const program::SmallBuffer<EncodedTensorMap, kUsualTensorMaps> maps(tensor_maps_);
  std::span<EncodedTensorMap> unused_maps = maps.span();
  for (std::size_t index = 0; index < arguments_.size(); ++index) {
    pointers[index] = &parameters[index];
    std::visit(ArgumentWriter{frame, parameters[index], pointers[index], unused_maps}, arguments_[index]);
  }
  if (frame.graph != nullptr) {
    frame.graph->add(kernel, shape, pointers.span());
  } else {
    kernel.launch(shape, pointers.span(), frame.stream);
  }
}

}  // namespace opgraft::runtime
