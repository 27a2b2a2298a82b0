// The tile for transposes, and for reductions and scans along a strided axis: neighbouring threads take neighbouring
// rows.
#pragma once

#include "memory.cuh"
#include "scalar.cuh"
#include "tiles.cuh"

namespace og {

/// A thread takes patches of M rows by N columns. It can move a patch as vectors either way, so a transpose happens in
/// its registers. Threads along y take neighbouring rows. Those along x and z share out the columns, and the `Near`
/// along x are in one warp, which then covers whole sectors both ways.
/// With `InOrder`, as a scan needs, a thread's chunks follow each other.
template <class Index, int N, int Items, int M, int Near, int MostThreads, bool InOrder>
struct PatchTile : RowWalk<Index, N, Items, false, M> {
  OG_INLINE PatchTile(Part<Index> part, Index rows, Index columns)
      : RowWalk<Index, N, Items, false, M>(part, part.block * blockDim.y + threadIdx.y, rows, columns,
                                           threadIdx.z * Near + threadIdx.x, blockDim.z * Near) {}

  OG_INLINE Index chunk(int item) const {
    return this->done + (InOrder ? this->thread * Items + item : item * this->threads + this->thread);
  }

  template <int Slot, class T, class Combine>
  OG_INLINE void reduce(T (&totals)[M], T /*identity*/, Combine combine) const {
#pragma unroll
    for (int r = 0; r < M; ++r) totals[r] = warp_reduce(totals[r], Near, combine);
    if (blockDim.z == 1) return;

    T* const shares = share(totals);
    // A deep block first folds its shares into a few for each row, with all its threads.
    constexpr uint32 kFew = 8;
    const auto fold = [&](uint32 from, uint32 to) {
      for (uint32 at = this->thread; at < to * M; at += this->threads) {
        T total = shares[place(at / M, at % M)];
#pragma unroll 8
        for (uint32 z = at / M + to; z < from; z += to) total = combine(total, shares[place(z, at % M)]);
        shares[place(at / M, at % M)] = total;
      }
      __syncthreads();
    };
    const bool is_deep = blockDim.z > 4 * kFew;
    if (is_deep) fold(blockDim.z, kFew);
    fold(is_deep ? kFew : blockDim.z, 1);
#pragma unroll
    for (int r = 0; r < M; ++r) totals[r] = shares[place(0, r)];
    __syncthreads();
  }

  /// Turns one trip's `values` into running totals that start from `carry`, and moves `carry` past them.
  template <bool Exclusive, class T, class Combine>
  OG_INLINE void scan(T (&values)[Items][N][M], T (&carry)[M], T identity, Combine combine) const {
    static_assert(InOrder && N == 1 && Near == 1);
#pragma unroll
    for (int item = 1; item < Items; ++item) {
#pragma unroll
      for (int r = 0; r < M; ++r) values[item][0][r] = combine(values[item - 1][0][r], values[item][0][r]);
    }
    const T* const shares = share(values[Items - 1][0]);
#pragma unroll
    for (int r = 0; r < M; ++r) {
      T before = identity, total = identity;
      for (uint32 z = 0; z < blockDim.z; ++z) {
        if (z == threadIdx.z) before = total;
        total = combine(total, shares[place(z, r)]);
      }
      const T start = combine(carry[r], before);
#pragma unroll
      for (int item = Items - 1; item >= Exclusive; --item)
        values[item][0][r] = combine(start, values[item - Exclusive][0][r]);
      if (Exclusive) values[0][0][r] = start;
      carry[r] = combine(carry[r], total);
    }
    __syncthreads();
  }

 private:
  static OG_INLINE uint32 place(uint32 z, uint32 r) { return (z * M + r) * blockDim.y + threadIdx.y; }

  /// One buffer for all reductions of a width: one for each would not fit.
  template <class Word>
  static OG_INLINE void* buffer() {
    __shared__ Word words[MostThreads / Near * M];
    return words;
  }

  /// Lets the block see the values of each thread that is first along x.
  template <class T>
  static OG_INLINE T* share(const T (&values)[M]) {
    T* const shares = static_cast<T*>(buffer<typename Unsigned<sizeof(T) == 8 ? 8 : 4>::Type>());
#pragma unroll
    for (int r = 0; r < M; ++r) {
      if (threadIdx.x == 0) shares[place(threadIdx.z, r)] = values[r];
    }
    __syncthreads();
    return shares;
  }
};

}  // namespace og
