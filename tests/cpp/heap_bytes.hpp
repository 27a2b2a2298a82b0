#pragma once

#include <malloc.h>

#include <cstddef>
#include <optional>

namespace opgraft::samples {

/// What the process has allocated. Empty where the heap is not glibc's, as under a sanitizer.
inline std::optional<std::size_t> heap_bytes() {
#if defined(__GLIBC__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
  const auto heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
#else
  return std::nullopt;
#endif
}

}  // namespace opgraft::samples
