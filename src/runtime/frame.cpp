#include "runtime/frame.hpp"

#include <fmt/core.h>

#include "opgraft/error.hpp"
#include "program/shape_rules.hpp"

namespace opgraft::runtime {

using program::Buffer;
using program::Slot;

void out_of_range(std::string_view what, std::int64_t value, std::int64_t low, std::int64_t high) {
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

Region writable(const Frame& frame, const Buffer& buffer) {
  return (buffer.kind == Buffer::Kind::Output ? frame.outputs : frame.scratch)[static_cast<std::size_t>(buffer.index)];
}

std::size_t bytes_of(const Frame& frame, const Buffer& buffer) {
  if (buffer.kind != Buffer::Kind::Input) return writable(frame, buffer).bytes;
  const Tensor& input = frame.inputs[static_cast<std::size_t>(buffer.index)];
  return program::byte_size(input.dtype, input.shape).value_or(0);
}

}  // namespace opgraft::runtime
