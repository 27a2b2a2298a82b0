// The emulator's device memory. It knows every buffer's exact extent, so that accesses can be checked against it.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "emulator/prelude/link.hpp"

namespace opgraft::emulator {

/// May be used from several threads at once. Buffers keep their heap alive.
class Heap : public std::enable_shared_from_this<Heap> {
 public:
  /// Bytes on each side of a buffer that belong to nothing else.
  static constexpr std::size_t kMargin = 4096;

  /// Starts on a 256-byte boundary, as a GPU's does.
  std::shared_ptr<void> allocate(std::size_t bytes);

  /// The buffer that `address` is in, or in a margin of.
  [[nodiscard]] std::optional<Range> buffer_near(Address address) const;

 private:
  mutable std::mutex mutex_;
  std::map<Address, std::size_t> sizes_;
};

}  // namespace opgraft::emulator
