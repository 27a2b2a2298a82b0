// Hopper's asynchronous instructions: mbarriers, TMA copies and warpgroup products (wgmma). They need sm_90a.
#pragma once

#include "mbarrier.cuh"
#include "scalar.cuh"
#include "shared_memory.cuh"

namespace og::hopper {

/// A matrix of 16-bit elements, as TMA writes it and `wgmma` reads it. Its columns are cut into panels of
/// `Swizzle` bytes (32, 64 or 128), each of them one box of `Rows` rows. It starts at a multiple of 1,024 bytes.
/// The layout also spares `ldmatrix` all bank conflicts, so older GPUs have it too.
template <int Rows, int Columns,
          int Swizzle = Columns % 64 == 0   ? 128
                        : Columns % 32 == 0 ? 64
                                            : 32>
struct SwizzledTile {
  static constexpr int kPanelColumns = Swizzle / 2;
  static constexpr int kPanels = Columns / kPanelColumns;
  static constexpr int kPanelBytes = Rows * Swizzle;
  static constexpr int kBytes = kPanels * kPanelBytes;
  static_assert(Rows % 8 == 0 && Columns % kPanelColumns == 0);

  /// In bytes. Runs of 8 columns stay together.
  static OG_INLINE uint32 offset(uint32 row, uint32 column) {
    const uint32 plain = row * Swizzle + column % kPanelColumns * 2;
    return column / kPanelColumns * kPanelBytes + (plain ^ (plain >> 3 & (Swizzle - 16)));
  }

  /// Describes the tile at `address` to a product that sums over its columns: A[m][k], or B[n][k].
  static OG_INLINE uint64 summing_columns(uint32 address) { return describe(address, 16); }
  /// The same for one that sums over its rows: B[k][n], which is `TransposedB`.
  static OG_INLINE uint64 summing_rows(uint32 address) { return describe(address, kPanelBytes); }

  /// Moves a descriptor to a column that is a multiple of 16. The swizzle goes by addresses, so when it sums over
  /// columns any row will do, and otherwise a multiple of 8.
  static OG_INLINE uint64 moved(uint64 descriptor, uint32 row, uint32 column) {
    const uint32 bytes = column / kPanelColumns * kPanelBytes + row * Swizzle + column % kPanelColumns * 2;
    return descriptor >> 32 << 32 | (uint32(descriptor) + bytes / 16);
  }

 private:
  static OG_INLINE uint64 describe(uint32 address, uint32 leading_bytes) {
    constexpr uint64 kMode = Swizzle == 128 ? 1 : Swizzle == 64 ? 2 : 3;
    constexpr uint64 kEightRows = 8 * Swizzle;
    return kMode << 62 | kEightRows / 16 << 32 | (leading_bytes / 16 << 16 | (address & 0x3ffffU) / 16);
  }
};

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900

/// True in one lane of a whole warp. Unlike a test of the lane's number, it lets the compiler keep to uniform
/// registers.
OG_INLINE bool is_elected() {
  uint32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected != 0;
}

/// The same place in the shared memory of another block of the cluster.
OG_INLINE uint32 address_in_block(uint32 block, const void* place) {
  return mbarrier::in_block(shared_address(place), block);
}

// Barriers.

/// mbarrier.cuh explains these.
struct Barrier {
  uint64 state;

  OG_INLINE void init(uint32 arrivals) { mbarrier::init(shared_address(this), arrivals); }
  OG_INLINE void arrive() { mbarrier::arrive(shared_address(this)); }
  OG_INLINE void arrive_expecting(uint32 bytes) { mbarrier::arrive_expecting(shared_address(this), bytes); }
  OG_INLINE void arrive_after_copies() { mbarrier::arrive_after_copies(shared_address(this)); }
  OG_INLINE void wait(uint32 parity) { mbarrier::wait(shared_address(this), parity); }
};

/// Stores 16 bytes in a block of the cluster. They count towards its barrier.
OG_INLINE void send(uint32 block, void* to, Barrier& barrier, float x, float y, float z, float w) {
  mbarrier::send(address_in_block(block, to), address_in_block(block, &barrier), x, y, z, w);
}

/// A place in a ring of buffers. Readers wait for `parity` on its "full" barrier, writers for `parity ^ 1` on "empty".
template <int Stages>
struct Ring {
  uint32 stage = 0;
  uint32 parity = 0;

  OG_INLINE void advance() {
    if (++stage == Stages) {
      stage = 0;
      parity ^= 1;
    }
  }
};

/// A barrier among `Threads` of the block's threads. `name` is from 1 to 15, as `__syncthreads` has 0.
template <int Threads>
OG_INLINE void sync_threads(uint32 name) {
  asm volatile("bar.sync %0, %1;" ::"r"(name), "n"(Threads) : "memory");
}

/// Goes between a thread's own stores to shared memory (`cp.async` too) and a copy or product that touches them.
OG_INLINE void fence_shared_for_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Registers. A whole warpgroup asks, for a multiple of 8, in a kernel with `__launch_bounds__(threads, blocks)`.

template <int Count>
OG_INLINE void lower_registers_to() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}
template <int Count>
OG_INLINE void raise_registers_to() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

// Copies. One thread starts each, and its bytes count towards the barrier.

/// Both addresses and the size are multiples of 16.
OG_INLINE void copy_bulk(uint32 to, const void* from, uint32 bytes, Barrier& barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
               "l"(from), "r"(bytes), "r"(shared_address(&barrier))
               : "memory");
}

/// A kernel takes it as `const __grid_constant__ TensorMap`. Coordinates go from the innermost axis outwards, and what
/// lies outside the tensor arrives as zeros.
struct alignas(64) TensorMap {
  uint64 opaque[16];

  OG_INLINE void prefetch() const { asm volatile("prefetch.tensormap [%0];" ::"l"(this) : "memory"); }

#define OG_COPY_BOX(rank, at, ...)                                                                                \
  asm volatile("cp.async.bulk.tensor." rank ".shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, " at \
               "], [%2];" ::"r"(to),                                                                              \
               "l"(this), "r"(shared_address(&barrier)), __VA_ARGS__                                              \
               : "memory")
  OG_INLINE void copy_box(uint32 to, Barrier& barrier, int x, int y) const {
    OG_COPY_BOX("2d", "{%3, %4}", "r"(x), "r"(y));
  }
  OG_INLINE void copy_box(uint32 to, Barrier& barrier, int x, int y, int z) const {
    OG_COPY_BOX("3d", "{%3, %4, %5}", "r"(x), "r"(y), "r"(z));
  }
  OG_INLINE void copy_box(uint32 to, Barrier& barrier, int x, int y, int z, int w) const {
    OG_COPY_BOX("4d", "{%3, %4, %5, %6}", "r"(x), "r"(y), "r"(z), "r"(w));
  }
#undef OG_COPY_BOX
};

// Products.

/// Before the first product, and whenever other code has touched the registers that the next one uses.
OG_INLINE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
OG_INLINE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
/// Until at most `Pending` committed groups are still running.
template <int Pending = 0>
OG_INLINE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// Keeps the compiler from moving a use of these registers past this point: before a fence, and after a wait.
template <int Count>
OG_INLINE void pin(float (&registers)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i) asm volatile("" : "+f"(registers[i])::"memory");
}
template <int Count>
OG_INLINE void pin(uint32 (&registers)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i) asm volatile("" : "+r"(registers[i])::"memory");
}

// `wgmma<T, TransposedB>(d, a, b, accumulate)` starts d[64][N] = a[64][16] * b[16][N], plus d if `accumulate`, where
// N is twice the length of `d`. `b` is a descriptor, and `a` is one too or four registers. Warp w has rows 16 w to
// 16 w + 15, in the layouts of `mma.m16n8k16`: d[4 j + i] is at row lane / 4 + 8 (i / 2), column 8 j + 2 (lane % 4) +
// i % 2. Where T is float it sums over 8 numbers, which it truncates to TF32, and takes descriptors with no transpose.
//
// PTX wants every register spelled out, so each width adds eight to the lists of the one before.
// clang-format off
#define OG_FOUR(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define OG_EIGHT(i) OG_FOUR(i), OG_FOUR(i + 4)
#define OG_ISSUE(n, kind, accumulate, rest, ...)                                                                    \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #accumulate ", 0; wgmma.mma_async.sync.aligned.m64n" #n kind       \
               " {" OG_NAMES_##n "}, " rest "; }" : OG_SUMS_##n : __VA_ARGS__)
#define OG_EITHER_TYPE(n, ...)                                                    \
  if constexpr (is_same<T, float16>) OG_ISSUE(n, "k16.f32.f16.f16", __VA_ARGS__); \
  else OG_ISSUE(n, "k16.f32.bf16.bf16", __VA_ARGS__)
#define OG_WGMMA(n, i0, i1, i2, i3, i4, i5, i6)                                                              \
  template <class T, bool TransposedB = false>                                                               \
  OG_INLINE void wgmma(float (&d)[n / 2], uint64 a, uint64 b, bool accumulate = true) {                      \
    static_assert(is_half<T> || !TransposedB);                                                               \
    if constexpr (is_half<T>) {                                                                              \
      OG_EITHER_TYPE(n, i0, "%" #i3 ", %" #i1 ", p, 1, 1, 0, %" #i2,                                         \
                     "r"(int(accumulate)), "l"(b), "n"(int(TransposedB)), "l"(a));                           \
    } else {                                                                                                 \
      OG_ISSUE(n, "k8.f32.tf32.tf32", i0, "%" #i2 ", %" #i1 ", p, 1, 1", "r"(int(accumulate)), "l"(b), "l"(a)); \
    }                                                                                                        \
  }                                                                                                          \
  template <class T, bool TransposedB = false>                                                               \
  OG_INLINE void wgmma(float (&d)[n / 2], const uint32 (&a)[4], uint64 b, bool accumulate = true) {          \
    static_assert(is_half<T>);                                                                               \
    OG_EITHER_TYPE(n, i0, "{%" #i3 ", %" #i4 ", %" #i5 ", %" #i6 "}, %" #i1 ", p, 1, 1, %" #i2,              \
                   "r"(int(accumulate)), "l"(b), "n"(int(TransposedB)), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3])); \
  }
#define OG_NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define OG_NAMES_32 OG_NAMES_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define OG_NAMES_48 OG_NAMES_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define OG_NAMES_64 OG_NAMES_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define OG_NAMES_80 OG_NAMES_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define OG_NAMES_96 OG_NAMES_80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define OG_NAMES_112 OG_NAMES_96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define OG_NAMES_128 OG_NAMES_112 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define OG_NAMES_144 OG_NAMES_128 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define OG_NAMES_160 OG_NAMES_144 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define OG_NAMES_176 OG_NAMES_160 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define OG_NAMES_192 OG_NAMES_176 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define OG_NAMES_208 OG_NAMES_192 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define OG_NAMES_224 OG_NAMES_208 ", %104, %105, %106, %107, %108, %109, %110, %111"
#define OG_NAMES_240 OG_NAMES_224 ", %112, %113, %114, %115, %116, %117, %118, %119"
#define OG_NAMES_256 OG_NAMES_240 ", %120, %121, %122, %123, %124, %125, %126, %127"
#define OG_SUMS_16 OG_EIGHT(0)
#define OG_SUMS_32 OG_SUMS_16, OG_EIGHT(8)
#define OG_SUMS_48 OG_SUMS_32, OG_EIGHT(16)
#define OG_SUMS_64 OG_SUMS_48, OG_EIGHT(24)
#define OG_SUMS_80 OG_SUMS_64, OG_EIGHT(32)
#define OG_SUMS_96 OG_SUMS_80, OG_EIGHT(40)
#define OG_SUMS_112 OG_SUMS_96, OG_EIGHT(48)
#define OG_SUMS_128 OG_SUMS_112, OG_EIGHT(56)
#define OG_SUMS_144 OG_SUMS_128, OG_EIGHT(64)
#define OG_SUMS_160 OG_SUMS_144, OG_EIGHT(72)
#define OG_SUMS_176 OG_SUMS_160, OG_EIGHT(80)
#define OG_SUMS_192 OG_SUMS_176, OG_EIGHT(88)
#define OG_SUMS_208 OG_SUMS_192, OG_EIGHT(96)
#define OG_SUMS_224 OG_SUMS_208, OG_EIGHT(104)
#define OG_SUMS_240 OG_SUMS_224, OG_EIGHT(112)
#define OG_SUMS_256 OG_SUMS_240, OG_EIGHT(120)
OG_WGMMA(16, 8, 9, 10, 11, 12, 13, 14)
OG_WGMMA(32, 16, 17, 18, 19, 20, 21, 22)
OG_WGMMA(48, 24, 25, 26, 27, 28, 29, 30)
OG_WGMMA(64, 32, 33, 34, 35, 36, 37, 38)
OG_WGMMA(80, 40, 41, 42, 43, 44, 45, 46)
OG_WGMMA(96, 48, 49, 50, 51, 52, 53, 54)
OG_WGMMA(112, 56, 57, 58, 59, 60, 61, 62)
OG_WGMMA(128, 64, 65, 66, 67, 68, 69, 70)
OG_WGMMA(144, 72, 73, 74, 75, 76, 77, 78)
OG_WGMMA(160, 80, 81, 82, 83, 84, 85, 86)
OG_WGMMA(176, 88, 89, 90, 91, 92, 93, 94)
OG_WGMMA(192, 96, 97, 98, 99, 100, 101, 102)
OG_WGMMA(208, 104, 105, 106, 107, 108, 109, 110)
OG_WGMMA(224, 112, 113, 114, 115, 116, 117, 118)
OG_WGMMA(240, 120, 121, 122, 123, 124, 125, 126)
OG_WGMMA(256, 128, 129, 130, 131, 132, 133, 134)
// clang-format on

#endif
}  // namespace og::hopper
