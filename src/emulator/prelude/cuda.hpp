// CUDA's keywords, indices, barriers, shuffles and atomics, for the host's compiler.
#pragma once

#include "entry.hpp"
#include "math.hpp"
#include "vectors.hpp"

#define OPGRAFT_EMULATOR 1

#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// One block runs at a time, so its threads can share a static variable.
#define __shared__ static

#define threadIdx (opgraft_link.thread)
#define blockIdx (opgraft_link.block)
#define blockDim (opgraft_link.block_size)
#define gridDim (opgraft_link.grid_size)

using size_t = __SIZE_TYPE__;
using ptrdiff_t = __PTRDIFF_TYPE__;
inline constexpr int warpSize = opgraft::emulator::kWarpSize;

extern "C" void* memcpy(void*, const void*, size_t) noexcept;
extern "C" void* memset(void*, int, size_t) noexcept;

template <typename T>
T __ldg(const T* address) {
  return *address;
}

// Barriers. Threads never run at the same time, so fences have nothing to do.

inline void __syncthreads(int line = __builtin_LINE()) { opgraft_barrier(line, false); }
inline int __syncthreads_count(int vote, int line = __builtin_LINE()) { return opgraft_barrier(line, vote); }
inline int __syncthreads_or(int vote, int line = __builtin_LINE()) { return __syncthreads_count(vote, line) != 0; }
inline int __syncthreads_and(int vote, int line = __builtin_LINE()) { return __syncthreads_count(!vote, line) == 0; }
inline void __threadfence() {}
inline void __threadfence_block() {}

// Votes and shuffles.

inline unsigned __ballot_sync(unsigned mask, int vote) {
  return opgraft_exchange(mask, vote, opgraft::emulator::kBallot);
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }
inline void __syncwarp(unsigned mask = ~0U) { __ballot_sync(mask, 0); }

namespace opgraft::emulator {

template <typename T>
T shuffle(unsigned mask, T value, int source) {
  static_assert(sizeof(T) <= sizeof(Bits));
  Bits bits = 0;
  __builtin_memcpy(&bits, &value, sizeof(T));
  bits = opgraft_exchange(mask, bits, source);
  __builtin_memcpy(&value, &bits, sizeof(T));
  return value;
}

/// The first lane of the calling thread's group of `width` lanes.
inline int first_lane(int width) { return opgraft_link.lane & -width; }

}  // namespace opgraft::emulator

template <typename T>
T __shfl_sync(unsigned mask, T value, int source, int width = warpSize) {
  return opgraft::emulator::shuffle(mask, value, opgraft::emulator::first_lane(width) + (source & (width - 1)));
}

template <typename T>
T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = warpSize) {
  const int source = opgraft_link.lane - static_cast<int>(delta % warpSize);
  const bool in_group = source >= opgraft::emulator::first_lane(width);
  return opgraft::emulator::shuffle(mask, value, in_group ? source : opgraft_link.lane);
}

template <typename T>
T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = warpSize) {
  const int source = opgraft_link.lane + static_cast<int>(delta % warpSize);
  const bool in_group = source < opgraft::emulator::first_lane(width) + width;
  return opgraft::emulator::shuffle(mask, value, in_group ? source : opgraft_link.lane);
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int lane_mask, int width = warpSize) {
  const int source = opgraft_link.lane ^ (lane_mask & (warpSize - 1));
  const bool not_in_later_group = source < opgraft::emulator::first_lane(width) + width;
  return opgraft::emulator::shuffle(mask, value, not_in_later_group ? source : opgraft_link.lane);
}

// Atomics. A thread is never interrupted, so plain arithmetic serves.

/// The read before it has been checked. A checked write would look like a race with other threads' atomics.
template <typename T>
__attribute__((no_sanitize("kernel-address"))) void opgraft_store(T* address, T value) {
  *address = value;
}

#define OPGRAFT_ATOMIC(name, result)      \
  template <typename T, typename Operand> \
  T name(T* address, Operand operand) {   \
    const T old = *address;               \
    const T value = operand;              \
    opgraft_store<T>(address, result);    \
    return old;                           \
  }
OPGRAFT_ATOMIC(atomicAdd, old + value)
OPGRAFT_ATOMIC(atomicSub, old - value)
OPGRAFT_ATOMIC(atomicExch, value)
OPGRAFT_ATOMIC(atomicMin, (value < old ? value : old))
OPGRAFT_ATOMIC(atomicMax, (value > old ? value : old))
OPGRAFT_ATOMIC(atomicAnd, (old & value))
OPGRAFT_ATOMIC(atomicOr, old | value)
OPGRAFT_ATOMIC(atomicXor, old ^ value)
OPGRAFT_ATOMIC(atomicInc, (old >= value ? 0 : old + 1))
OPGRAFT_ATOMIC(atomicDec, (old == 0 || old > value ? value : old - 1))
#undef OPGRAFT_ATOMIC

template <typename T, typename Expected, typename Value>
T atomicCAS(T* address, Expected expected, Value value) {
  const T old = *address;
  if (old == static_cast<T>(expected)) opgraft_store<T>(address, value);
  return old;
}
