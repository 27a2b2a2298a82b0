// Which addresses one launch may touch, and what to call an address in a message.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "emulator/heap.hpp"
#include "emulator/prelude/link.hpp"

namespace opgraft::emulator {

class MemoryMap {
 public:
  MemoryMap(const Heap& heap, const Link& link, std::span<void* const> arguments, std::size_t dynamic_shared_bytes);

  /// A range around the access, all of which may be touched. Empty for a bad access. Stacks are not covered.
  [[nodiscard]] std::optional<Range> allowed_around(Address address, Address bytes) const;

  /// "offset 400 of argument 1, which has 400 bytes"
  [[nodiscard]] std::string describe(Address address) const;

  /// For a bad access: "past the end", "before the start" or "through a null or wild pointer".
  [[nodiscard]] const char* side(Address address) const;

  /// Whether an argument is in a sparse buffer.
  [[nodiscard]] bool sparse() const { return sparse_; }

  /// Fills shared memory with bytes that make a read before the first write show in the result.
  void poison_shared_memory() const;

 private:
  struct Object {
    std::string name;
    Range range;
    Address padded_size;  ///< what lies between `range.size` and this belongs to nothing
  };

  /// Empty when none is near.
  [[nodiscard]] std::optional<Object> nearest(Address address) const;
  [[nodiscard]] std::optional<Range> allowed_in_image(Address address, Address bytes) const;

  const Heap& heap_;
  const Link& link_;
  std::size_t dynamic_shared_bytes_;
  std::vector<Object> variables_;
  std::vector<Object> arguments_;
  /// A host may pass buffers of its own. Their extents are unknown, so only our own can be checked then.
  bool has_foreign_buffers_ = false;
  bool sparse_ = false;
};

}  // namespace opgraft::emulator
