#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

namespace opgraft::program {

/// Working memory for one call: on the stack, and not cleared, unless more than `kInline` elements are wanted.
template <typename T, std::size_t kInline>
class SmallBuffer {
 public:
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): clearing would cost more than the rest of the call
  explicit SmallBuffer(std::size_t size)
      : heap_(size > kInline ? size : 0), items_(size > kInline ? heap_.data() : stack_.data(), size) {}
  SmallBuffer(const SmallBuffer&) = delete;
  SmallBuffer& operator=(const SmallBuffer&) = delete;
  ~SmallBuffer() = default;

  [[nodiscard]] std::span<T> span() const { return items_; }
  T& operator[](std::size_t index) const { return items_[index]; }

 private:
  std::array<T, kInline> stack_;
  std::vector<T> heap_;
  std::span<T> items_;
};

}  // namespace opgraft::program
