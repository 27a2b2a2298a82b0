// Barriers in shared memory (mbarriers), and the stores to another block of a cluster that count towards one.
// They need sm_90. Addresses are those of `shared_address`; `hopper::Barrier` is the same with a type.
//
// A barrier's phase ends when all its arrivals have come, and all the bytes that those announced.
#pragma once

#include "scalar.cuh"
#include "shared_memory.cuh"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
namespace og::mbarrier {

/// One thread does this, then `fence_barrier_init`, and then the block meets at `__syncthreads`.
OG_INLINE void init(uint32 barrier, uint32 arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

OG_INLINE void arrive(uint32 barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

OG_INLINE void arrive_expecting(uint32 barrier, uint32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

/// Arrives once all the `cp.async` copies that this thread has started are done.
OG_INLINE void arrive_after_copies(uint32 barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}

/// Whether the phase of this parity has ended. A new barrier counts as having ended one of parity 1.
OG_INLINE bool has_ended(uint32 barrier, uint32 parity) {
  uint32 ended;
  asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
               : "=r"(ended)
               : "r"(barrier), "r"(parity)
               : "memory");
  return ended != 0;
}

OG_INLINE void wait(uint32 barrier, uint32 parity) {
  while (!has_ended(barrier, parity)) {
  }
}

/// The same place in the shared memory of another block of the cluster.
OG_INLINE uint32 in_block(uint32 address, uint32 block) {
  uint32 remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address), "r"(block));
  return remote;
}

// These store 4, 8 or 16 bytes, which count towards `barrier`. Both addresses come from `in_block`.

#define OG_SEND "st.async.shared::cluster.mbarrier::complete_tx::bytes"
OG_INLINE void send(uint32 to, uint32 barrier, uint32 value) {
  asm volatile(OG_SEND ".b32 [%0], %2, [%1];" ::"r"(to), "r"(barrier), "r"(value) : "memory");
}
OG_INLINE void send(uint32 to, uint32 barrier, uint64 value) {
  asm volatile(OG_SEND ".b64 [%0], %2, [%1];" ::"r"(to), "r"(barrier), "l"(value) : "memory");
}
OG_INLINE void send(uint32 to, uint32 barrier, const uint32 (&words)[4]) {
  asm volatile(OG_SEND ".v4.b32 [%0], {%2, %3, %4, %5}, [%1];" ::"r"(to), "r"(barrier), "r"(words[0]), "r"(words[1]),
               "r"(words[2]), "r"(words[3])
               : "memory");
}
OG_INLINE void send(uint32 to, uint32 barrier, float x, float y, float z, float w) {
  asm volatile(OG_SEND ".v4.f32 [%0], {%2, %3, %4, %5}, [%1];" ::"r"(to), "r"(barrier), "f"(x), "f"(y), "f"(z), "f"(w)
               : "memory");
}
#undef OG_SEND

}  // namespace og::mbarrier
#endif
