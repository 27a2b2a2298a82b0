// Indices and values are interned: equal ones are one object, so comparing and memoising them costs a pointer.
#pragma once

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <unordered_map>
#include <utility>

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
    auto& objects = current()->objects_;
    for (auto [at, end] = objects.equal_range(candidate.hash); at != end; ++at) {
      if (at->second.tag != T::kTag) continue;
      const auto* known = static_cast<const T*>(at->second.object.get());
      if (*known == candidate) return known;
    }
    const auto object = std::make_shared<const T>(std::forward<T>(candidate));
    objects.emplace(object->hash, Entry{T::kTag, object});
    return object.get();
  }

 private:
  struct Entry {
    char tag;
    std::shared_ptr<const void> object;
  };

  static Arena*& current() {
    thread_local Arena* arena = nullptr;
    return arena;
  }

  Arena* outer_;
  std::unordered_multimap<std::uint64_t, Entry> objects_;
};

}  // namespace opgraft::compiler
