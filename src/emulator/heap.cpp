#include "emulator/heap.hpp"

#include <cstdint>
#include <new>
#include <string>

#include "opgraft/error.hpp"

namespace opgraft::emulator {

std::shared_ptr<void> Heap::allocate(std::size_t bytes) {
  static constexpr std::align_val_t kAlignment{256};
  void* block = bytes < PTRDIFF_MAX ? operator new(bytes + 2 * kMargin, kAlignment, std::nothrow) : nullptr;
  if (block == nullptr) throw Error("the emulator cannot allocate " + std::to_string(bytes) + " bytes: out of memory");

  const auto release = [heap = shared_from_this(), block](void* buffer) {
    const std::lock_guard lock(heap->mutex_);
    heap->sizes_.erase(reinterpret_cast<Address>(buffer));
    operator delete(block, kAlignment);
  };
  std::shared_ptr<void> buffer(static_cast<std::byte*>(block) + kMargin, release);
  const std::lock_guard lock(mutex_);
  sizes_.emplace(reinterpret_cast<Address>(buffer.get()), bytes);
  return buffer;
}

std::optional<Range> Heap::buffer_near(Address address) const {
  const std::lock_guard lock(mutex_);
  const auto after = sizes_.upper_bound(address + kMargin);
  if (after == sizes_.begin()) return std::nullopt;
  const auto [begin, size] = *std::prev(after);
  if (address >= begin + size + kMargin) return std::nullopt;
  return Range{begin, size};
}

}  // namespace opgraft::emulator
