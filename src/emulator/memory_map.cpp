#include "emulator/memory_map.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

namespace opgraft::emulator {
namespace {

/// A NaN in every floating-point type.
constexpr int kPoison = 0xFF;

Address end_of(Range range) { return range.begin + range.size; }

Address distance(Range range, Address address) {
  if (address < range.begin) return range.begin - address;
  return address < end_of(range) ? 0 : address - end_of(range) + 1;
}

void poison(Address begin, Address end) { std::memset(reinterpret_cast<void*>(begin), kPoison, end - begin); }

}  // namespace

MemoryMap::MemoryMap(const Heap& heap, const Link& link, std::span<void* const> arguments,
                     std::size_t dynamic_shared_bytes)
    : heap_(heap), link_(link), dynamic_shared_bytes_(dynamic_shared_bytes) {
  for (const Variable& variable : std::span(link.variables, link.variable_count)) {
    variables_.push_back({fmt::format("'{}'", variable.name), {variable.begin, variable.size}, variable.padded_size});
  }
  variables_.push_back(
      {"dynamic shared memory", {link.dynamic_shared.begin, dynamic_shared_bytes}, link.dynamic_shared.size});

  for (std::size_t index = 0; index < arguments.size(); ++index) {
    if (!link.parameters[index].is_pointer) continue;
    Address pointer = 0;
    std::memcpy(&pointer, arguments[index], sizeof pointer);
    if (const auto buffer = heap.buffer_near(pointer)) {
      const Range reachable{pointer, std::max(end_of(buffer->range), pointer) - pointer};
      sparse_ = sparse_ || buffer->sparse;
      arguments_.push_back({fmt::format("argument {}", index), reachable, reachable.size});
    } else if (pointer != 0) {
      has_foreign_buffers_ = true;
    }
  }
}

std::optional<Range> MemoryMap::allowed_around(Address address, Address bytes) const {
  if (link_.image.holds(address, 1)) return allowed_in_image(address, bytes);
  if (const auto buffer = heap_.buffer_near(address)) {
    return buffer->range.holds(address, bytes) ? std::optional(buffer->range) : std::nullopt;
  }
  if (has_foreign_buffers_ || heap_.beside_foreign_memory) return Range{address, bytes};
  return std::nullopt;
}

// The image also holds constants that the sanitiser does not list, so all of it is allowed but the variables' padding.
std::optional<Range> MemoryMap::allowed_in_image(Address address, Address bytes) const {
  Address begin = link_.image.begin;
  Address end = end_of(link_.image);
  for (const Object& variable : variables_) {
    const Address padding_end = variable.range.begin + variable.padded_size;
    if (padding_end <= address) {
      begin = std::max(begin, padding_end);
    } else {
      end = std::min(end, end_of(variable.range));
    }
  }
  if (address + bytes > end) return std::nullopt;
  return Range{begin, end - begin};
}

std::optional<MemoryMap::Object> MemoryMap::nearest(Address address) const {
  if (const auto buffer = heap_.buffer_near(address); buffer && !buffer->name.empty()) {
    return Object{buffer->name, buffer->range, buffer->range.size};
  }
  const std::vector<Object>& objects = link_.image.holds(address, 1) ? variables_ : arguments_;
  const auto found =
      std::ranges::min_element(objects, {}, [&](const Object& object) { return distance(object.range, address); });
  if (found == objects.end() || distance(found->range, address) > Allocation{}.margin) return std::nullopt;
  return *found;
}

std::string MemoryMap::describe(Address address) const {
  const std::optional<Object> object = nearest(address);
  if (!object) return fmt::format("address {:#x}, which is near none of its arguments", address);
  return fmt::format("offset {} of {}, which has {} bytes", static_cast<std::intptr_t>(address - object->range.begin),
                     object->name, object->range.size);
}

const char* MemoryMap::side(Address address) const {
  const std::optional<Object> object = nearest(address);
  if (!object) return "through a null or wild pointer";
  return address < object->range.begin ? "before the start" : "past the end";
}

void MemoryMap::poison_shared_memory() const {
  poison(link_.uninitialised.begin, link_.dynamic_shared.begin + dynamic_shared_bytes_);
  poison(end_of(link_.dynamic_shared), end_of(link_.uninitialised));
}

}  // namespace opgraft::emulator
