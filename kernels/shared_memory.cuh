// Places in shared memory as PTX takes them, and from sm_90 on its barriers and those of other blocks of the cluster.
#ifdef __CUDA_ARCH__
namespace og {

OG_INLINE uint32 shared_address(const void* pointer) { return uint32(__cvta_generic_to_shared(pointer)); }

#if __CUDA_ARCH__ >= 900
/// A phase ends when its arrivals have come, and all the bytes that were announced.
struct Barrier {
  uint64 state;

  /// One thread does this, then `fence_barrier_init`, and then the block meets at `__syncthreads`.
  OG_INLINE void init(uint32 arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals) : "memory");
  }
  OG_INLINE void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }
  OG_INLINE void arrive_expecting(uint32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes)
                 : "memory");
  }
  /// Until the phase of this parity has ended. A new barrier counts as having ended one of parity 1.
  OG_INLINE void wait(uint32 parity) {
    while (!has_ended(parity)) {
    }
  }

 private:
  OG_INLINE bool has_ended(uint32 parity) {
    uint32 ended;
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(ended)
                 : "r"(shared_address(this)), "r"(parity)
                 : "memory");
    return ended != 0;
  }
};

OG_INLINE void fence_barrier_init() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

/// The same place in another block of the cluster.
OG_INLINE uint32 address_in_block(const void* pointer, uint32 block) {
  uint32 remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(shared_address(pointer)), "r"(block));
  return remote;
}

// No block may be written to before its barriers are ready. Every thread says that they are, and waits before it
// writes.
OG_INLINE void tell_cluster_ready() { asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory"); }
OG_INLINE void wait_for_cluster() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }
#endif

}  // namespace og
#endif
