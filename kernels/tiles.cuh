// Tiles: the mappings from a generated kernel's threads to its elements. This has the pointwise one, and what the tiles
// of rows.cuh and patches.cuh share.
//
// A thread takes `Items` chunks (memory.cuh) of `N` lanes in each trip of its loop, so that several loads are in
// flight.
#pragma once

#include "memory.cuh"
#include "scalar.cuh"

namespace og {

[[maybe_unused]] constexpr uint32 kWarp = 32;

#define OG_COMBINER(name)                    \
  struct by_##name {                         \
    template <class T>                       \
    OG_INLINE T operator()(T a, T b) const { \
      return name(a, b);                     \
    }                                        \
  };
OG_COMBINER(add)
OG_COMBINER(multiply)
OG_COMBINER(maximum)
OG_COMBINER(minimum)

template <class T, int Items, int N, int M>
OG_INLINE void fill(T (&values)[Items][N][M], T value) {
#pragma unroll
  for (int at = 0; at < Items * N * M; ++at) values[at / (N * M)][at / M % N][at % M] = value;
}

/// The tile of a pointwise kernel, which sees its elements as one flat range.
template <class Index, int N, int Items, bool Ragged, int Threads>
struct PointTile {
  Index count;

  OG_INLINE Index chunk(int item) const { return Index(blockIdx.x) * (Threads * Items) + item * Threads + threadIdx.x; }
  OG_INLINE Lanes<N, Ragged> lanes(Index chunk) const { return Lanes<N, Ragged>::between(chunk * N, count); }
};

/// Where there are too few rows to fill the GPU, each row is split into `count` parts. This is the part of one block.
///
/// Blocks never wait for each other. A kernel that reduces is launched once for each of its phases instead: launch
/// `stage` takes the earlier phases' partial results from memory, runs that one phase, and leaves its own there.
template <class Index>
struct Part {
  Index block = blockIdx.x;  ///< its number among the blocks that have this part of their rows
  Index number = 0, count = 1;
  Index span = ~Index(0);  ///< the length of a part, in chunks
  uint32 stage = 0;

  OG_INLINE bool runs(uint32 phase) const { return count == 1 || stage == phase; }
  OG_INLINE bool ends_with(uint32 phase) const { return count > 1 && stage == phase; }
};

/// Launches that read the same rows go through them in opposite directions, to start with what the L2 cache still has.
template <class Index, bool HasStages>
OG_INLINE Part<Index> part_of(Divider<Index> parts, Index span, uint32 stage) {
  const bool is_backwards = HasStages && parts.divisor > 1 && stage % 2 == 0;
  const Index block = is_backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  return {parts.divide(block), parts.remainder(block), parts.divisor, span, stage};
}

/// The base of `RowTile` and `PatchTile`: M neighbouring rows, and this thread's place among the threads that share
/// them.
template <class Index, int N, int Items, bool Ragged, int M>
struct RowWalk {
  Part<Index> part;
  Index rows, length;  ///< `rows` counts groups of M
  Index row;           ///< a spare thread (one past the last row) repeats that row, to take part in barriers
  Index columns;       ///< 0 for a spare thread
  Index shift;         ///< how far the row starts past a vector boundary
  uint32 thread, threads;
  bool is_spare;
  Index done = 0;

  OG_INLINE RowWalk(Part<Index> part, Index wanted, Index rows, Index length, uint32 thread, uint32 threads)
      : part(part),
        rows(rows),
        length(length),
        row(wanted < rows ? wanted : rows - 1),
        columns(wanted < rows ? length : 0),
        shift(Ragged && wanted < rows ? row * length % N : 0),
        thread(thread),
        threads(threads),
        is_spare(wanted >= rows) {}

  OG_INLINE Index chunk(int item) const { return done + (item * threads + thread); }
  OG_INLINE Lanes<N, Ragged> lanes(Index chunk) const { return Lanes<N, Ragged>::between(chunk * N - shift, columns); }

  OG_INLINE bool writes_row() const { return !is_spare && thread == 0 && part.number == 0; }

  // For rows that do not stay in registers. All threads make the same trips, unless data has set their length.
  OG_INLINE void rewind() { done = part.number * part.span; }
  OG_INLINE bool has_more() const {
    return done * N < length + (Ragged ? N - 1 : 0) && done - part.number * part.span < part.span;
  }
  OG_INLINE void advance() { done += Items * threads; }
  OG_INLINE void stop_at(Index limit) { length = columns = minimum(columns, limit); }

  /// Stores this part's results for the next launch.
  template <class T>
  OG_INLINE void publish(const T (&totals)[M], T* partials) const {
    if (is_spare || thread != 0) return;
#pragma unroll
    for (int r = 0; r < M; ++r) partials[(part.number * rows + row) * M + r] = totals[r];
  }

  /// Takes this thread's share of what the first `parts` parts have published.
  template <class T, class Combine>
  OG_INLINE void collect(T (&totals)[M], const T* partials, Index parts, Combine combine) const {
    // A launch that only merges is as slow as its chain of loads, so a batch of them is in flight at once.
    using Totals = Vector<T, M>;
    constexpr int kBatch = sizeof(Totals) <= 16 ? 8 : sizeof(Totals) <= 32 ? 4 : 2;
#pragma unroll 1
    for (Index first = thread; first < parts; first += kBatch * threads) {
      Totals more[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const Index at = minimum<Index>(first + i * threads, parts - 1);
        more[i] = *reinterpret_cast<const Totals*>(partials + (at * rows + row) * M);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
#pragma unroll
        for (int r = 0; r < M; ++r) {
          const T merged = combine(totals[r], more[i][r]);
          totals[r] = first + i * threads < parts ? merged : totals[r];
        }
      }
    }
  }
};

template <class T>
OG_INLINE T exchange(T value, int distance) {
  if constexpr (sizeof(T) < 4) {
    return T(__shfl_xor_sync(~0U, int(value), distance));
  } else {
    return __shfl_xor_sync(~0U, value, distance);
  }
}

/// Reduces over each aligned group of `width` lanes of a warp. Every lane gets its group's result.
template <class T, class Combine>
OG_INLINE T warp_reduce(T value, uint32 width, Combine combine) {
#pragma unroll
  for (uint32 distance = kWarp / 2; distance > 0; distance /= 2) {
    if (distance < width) value = combine(value, exchange(value, distance));
  }
  return value;
}

}  // namespace og
