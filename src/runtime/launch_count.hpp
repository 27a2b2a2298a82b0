// Lets an application tell our kernels from a fallback. Each library has its own count.
#pragma once

#include <atomic>
#include <cstdint>

namespace opgraft::runtime {
namespace detail {

inline constinit std::atomic<std::uint64_t> launches = 0;

}  // namespace detail

inline void count_launch() { detail::launches.fetch_add(1, std::memory_order_relaxed); }

/// Replaying a CUDA graph does not count.
inline std::uint64_t launch_count() { return detail::launches.load(std::memory_order_relaxed); }

}  // namespace opgraft::runtime
