// Places in shared memory as PTX takes them, and from sm_90 on the start of work with barriers there.
#ifdef __CUDA_ARCH__
namespace og {

OG_INLINE uint32 shared_address(const void* pointer) { return uint32(__cvta_generic_to_shared(pointer)); }

#if __CUDA_ARCH__ >= 900
/// Between setting up barriers and their first use by another block or the copy engine.
OG_INLINE void fence_barrier_init() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

// No block of a cluster may be written to before its barriers are ready. All threads tell, and wait before they write.
OG_INLINE void tell_cluster_ready() { asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory"); }
OG_INLINE void wait_for_cluster() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }
#endif

}  // namespace og
#endif
