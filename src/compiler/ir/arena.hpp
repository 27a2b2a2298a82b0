// Indices and values are interned: equal ones are one object, so comparing and memoising them costs a pointer.
#pragma once

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <utility>
#include <vector>

namespace opgraft::compiler {

constexpr std::uint64_t mix(std::uint64_t hash, std::uint64_t word) {
  hash = (hash ^ word) * 0x9E3779B97F4A7C15ULL + 0x7F4A7C15ULL;
  return hash ^ (hash >> 29U);
}

/// Owns every index and value that this thread makes while it lives.
class Arena {
 public:
  Arena() : outer_(std::exchange(current(), this)) {}
  ~Arena() { current() = outer_; }
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  /// `T` has `hash`, `operator==` and a constant `kTag` that no other interned type has.
  template <class T>
  static const T* intern(T&& candidate) {
    if (current() == nullptr) throw std::logic_error("the compiler's IR was used outside an Arena");
    Arena& arena = *current();
    if (2 * arena.objects_.size() >= arena.slots_.size()) arena.grow();
    const auto is_same = [&](const Slot& slot) {
      return slot.hash == candidate.hash && slot.tag == T::kTag && *static_cast<const T*>(slot.object) == candidate;
    };
    Slot& slot = arena.find(candidate.hash, is_same);
    if (slot.object == nullptr) {
      const std::uint64_t hash = candidate.hash;
      slot = {hash, arena.objects_.emplace_back(std::make_shared<const T>(std::forward<T>(candidate))).get(), T::kTag};
    }
    return static_cast<const T*>(slot.object);
  }

 private:
  /// One flat table: with a node for each entry, cache misses made large models slower than linear.
  struct Slot {
    std::uint64_t hash = 0;
    const void* object = nullptr;
    char tag = 0;
  };

  /// The first slot for `hash` that is empty or matches.
  template <class Matches>
  Slot& find(std::uint64_t hash, Matches matches) {
    for (std::size_t at = hash;; ++at) {
      Slot& slot = slots_[at & (slots_.size() - 1)];
      if (slot.object == nullptr || matches(slot)) return slot;
    }
  }

  void grow() {
    const std::size_t size = slots_.empty() ? 1024 : 2 * slots_.size();
    for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(size))) {
      if (slot.object != nullptr) find(slot.hash, [](const Slot&) { return false; }) = slot;
    }
  }

  static Arena*& current() {
    thread_local Arena* arena = nullptr;
    return arena;
  }

  Arena* outer_;
  std::vector<Slot> slots_;  ///< a power of two of them
  std::vector<std::shared_ptr<const void>> objects_;
};

}  // namespace opgraft::compiler
