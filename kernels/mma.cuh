// `mma.sync`, `ldmatrix` and `cp.async` (sm_80 and later), with plain C++ versions for the emulator.
// sm_75 has them for float16, with copies that are done at once.
//
// Comments here name lane l of a warp by g = l / 4 and t = l % 4. In a 16 x 8 tile of results, that lane holds the four
// elements at (g, 2t), (g, 2t + 1), (g + 8, 2t) and (g + 8, 2t + 1).
#pragma once

#include "scalar.cuh"
#include "shared_memory.cuh"

namespace og::mma {

#ifndef __CUDA_ARCH__
/// Shows every lane the `item` of every other, until the warp's next barrier.
template <class Item>
const Item* show_to_warp(const Item& item) {
  __shared__ Item items[1024];
  const uint32 thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  items[thread] = item;
  __syncwarp();
  return items + thread / 32 * 32;
}

/// `mma.sync` for the emulator. `product` gives the dot product of the elements that two 32-bit words hold.
template <class Product>
void emulate(float (&sums)[4], const uint32 (&a)[4], uint32 b0, uint32 b1, Product product) {
  struct Words {
    uint32 a[4], b[2];
  };
  const Words* lanes = show_to_warp(Words{{a[0], a[1], a[2], a[3]}, {b0, b1}});
  const int lane = opgraft_link.lane;
  for (int at = 0; at < 4; ++at) {
    const Words* row = lanes + lane / 4 * 4;
    const Words* column = lanes + (lane % 4 * 2 + at % 2) * 4;
    float sum = sums[at];
    for (int t = 0; t < 4; ++t) {
      sum += product(row[t].a[at / 2], column[t].b[0]) + product(row[t].a[at / 2 + 2], column[t].b[1]);
    }
    sums[at] = sum;
  }
  __syncwarp();
}
#endif

/// Two floats, rounded to the 16-bit type T, in one word.
template <class T>
OG_INLINE uint32 pack(float low, float high) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  uint32 word;
  if constexpr (is_same<T, float16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  }
  return word;
#else
  return cast<T>(low).bits | uint32(cast<T>(high).bits) << 16;
#endif
}

/// The low (0) or high (1) half of a word.
template <class T>
OG_INLINE float unpack(uint32 word, int half) {
  return widen(T{uint16(word >> (16 * half))});
}

/// Rounds to the nearest TF32 number. The instruction itself would truncate.
OG_INLINE uint32 to_tf32(float x) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  uint32 word;
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(word) : "f"(x));  // one instruction, where ties away from 0 take several
  return word;
#elif defined(__CUDA_ARCH__)
  uint32 word;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(x));
  return word;
#else
  return x - x == 0 ? (__float_as_uint(x) + 0x1000U) & ~0x1fffU : __float_as_uint(x);
#endif
}

/// Makes a fragment of T ready for `multiply`. One of a half type is so already.
template <class T>
OG_INLINE void round_to_tf32([[maybe_unused]] uint32 (&words)[4]) {
  if constexpr (!is_half<T>) {
#pragma unroll
    for (uint32& word : words) word = to_tf32(__uint_as_float(word));
  }
}

/// sums += a x b, summing over 16 elements of float16 or bfloat16, or over 8 TF32 numbers when T is float.
///
/// Along the summed axis a word is two neighbouring elements, or one for TF32. `a` holds word t of rows g and g + 8,
/// and then word t + 4 of the same rows. `b0` and `b1` are words t and t + 4 of column g.
template <class T>
OG_INLINE void multiply(float (&sums)[4], const uint32 (&a)[4], uint32 b0, uint32 b1) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
  static_assert(is_same<T, float16>);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half == 0 ? b0 : b1));
  }
#elif defined(__CUDA_ARCH__)
#define OG_MMA(kind)                                                                                  \
  asm("mma.sync.aligned." kind ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                    \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (is_same<T, float16>) {
    OG_MMA("m16n8k16.row.col.f32.f16.f16");
  } else if constexpr (is_same<T, bfloat16>) {
    OG_MMA("m16n8k16.row.col.f32.bf16.bf16");
  } else {
    OG_MMA("m16n8k8.row.col.f32.tf32.tf32");
  }
#undef OG_MMA
#else
  emulate(sums, a, b0, b1, [](uint32 x, uint32 y) {
    if constexpr (is_half<T>) {
      return unpack<T>(x, 0) * unpack<T>(y, 0) + unpack<T>(x, 1) * unpack<T>(y, 1);
    } else {
      return __uint_as_float(x & ~0x1fffU) * __uint_as_float(y & ~0x1fffU);
    }
  });
#endif
}

/// Loads four 8 x 8 matrices of 16-bit elements from shared memory. Lane l gives the address of row l % 8 of matrix
/// l / 8, and receives elements 2t and 2t + 1 of row g of each matrix, or of its column g if `Transposed`.
template <bool Transposed = false>
OG_INLINE void load_matrices(uint32 (&words)[4], const void* row) {
#ifdef __CUDA_ARCH__
#define OG_LDMATRIX(kind)                                                                 \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" kind ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])           \
               : "r"(shared_address(row))                                                 \
               : "memory")
  if constexpr (Transposed) {
    OG_LDMATRIX(".trans");
  } else {
    OG_LDMATRIX("");
  }
#undef OG_LDMATRIX
#else
  struct alignas(16) Row {
    uint16 elements[8];
  };
  const Row* rows = show_to_warp(*static_cast<const Row*>(row));
  const int g = opgraft_link.lane / 4;
  const int t = opgraft_link.lane % 4;
  for (int matrix = 0; matrix < 4; ++matrix, rows += 8) {
    const auto element = [&](int k) -> uint32 { return Transposed ? rows[k].elements[g] : rows[g].elements[k]; };
    words[matrix] = element(2 * t) | element(2 * t + 1) << 16;
  }
  __syncwarp();
#endif
}

/// Starts to copy 4, 8 or 16 bytes from global to shared memory. Unless `is_present`, it writes zeros and reads
/// nothing. Only a copy of 16 bytes can bypass L1. The emulator copies at once, so it does not notice a missing wait.
template <int Bytes = 16, bool ThroughL1 = Bytes != 16>
OG_INLINE void copy_async(void* target, const void* source, bool is_present = true) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
#define OG_COPY(cache)                                                                                            \
  asm volatile("cp.async." cache ".shared.global [%0], [%1], %2, %3;" ::"r"(shared_address(target)), "l"(source), \
               "n"(Bytes), "r"(is_present ? Bytes : 0)                                                            \
               : "memory")
  if constexpr (ThroughL1) {
    OG_COPY("ca");
  } else {
    OG_COPY("cg");
  }
#undef OG_COPY
#else
  struct alignas(Bytes) Piece {
    uint32 words[Bytes / 4];
  };
  *static_cast<Piece*>(target) = is_present ? *static_cast<const Piece*>(source) : Piece{};
#endif
}

/// Closes a group of this thread's copies.
OG_INLINE void commit_copies() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/// Waits for all of this thread's groups but the last `Pending`.
template <int Pending>
OG_INLINE void wait_for_copies() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}

}  // namespace og::mma
