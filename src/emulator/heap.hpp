// The emulator's device memory. It knows every buffer's exact extent, so that accesses can be checked against it.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "emulator/prelude/link.hpp"

namespace opgraft::emulator {

struct Allocation {
  Range range;
  /// Bytes on each side that belong to nothing else.
  Address margin = 4096;
  /// For messages: "output 'y'". Without one, it goes by the kernel's argument.
  std::string name;
  /// Too large to touch all of it. Only the last blocks of a launch on it run, and the end of a fill or copy.
  bool sparse = false;
};

/// May be used from several threads at once. Buffers keep their heap alive.
class Heap : public std::enable_shared_from_this<Heap> {
 public:
  /// Kernels also get a host's own memory, which cannot be checked. Else only a pointer argument can tell of that.
  bool beside_foreign_memory = false;

  /// Starts on a 256-byte boundary, as a GPU's does.
  std::shared_ptr<void> allocate(std::size_t bytes);

  /// Counts the caller's memory as a buffer, for as long as the result lives.
  std::shared_ptr<void> adopt(const Allocation& allocation);

  /// The buffer that `address` is in, or in a margin of.
  [[nodiscard]] std::optional<Allocation> buffer_near(Address address) const;

 private:
  mutable std::mutex mutex_;
  std::map<Address, Allocation> by_margin_start_;
};

}  // namespace opgraft::emulator
