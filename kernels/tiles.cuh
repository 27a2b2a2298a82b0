// How threads share out a kernel's chunks, and how the threads of one row combine their results.
// Each thread takes Items chunks at a time, of N lanes each, so that several loads are in flight.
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

/// One flat range of elements.
template <class Index, int N, int Items, bool Ragged, int Threads>
struct PointTile {
  Index count;

  OG_INLINE Index chunk(int item) const { return Index(blockIdx.x) * (Threads * Items) + item * Threads + threadIdx.x; }
  OG_INLINE Lanes<N, Ragged> lanes(Index chunk) const { return Lanes<N, Ragged>::between(chunk * N, count); }
};

/// What the tiles of reductions share: a row, and this thread's place among those that work on it.
template <class Index, int N, int Items, bool Ragged>
struct RowWalk {
  Index row;      ///< a spare thread repeats the last row, so that it can take part in barriers
  Index columns;  ///< 0 for a spare thread
  Index shift;    ///< how far the row starts past a vector boundary
  uint32 thread, threads;
  bool is_spare;
  Index done = 0;

  OG_INLINE RowWalk(Index wanted, Index rows, Index length, uint32 thread, uint32 threads)
      : row(wanted < rows ? wanted : rows - 1),
        columns(wanted < rows ? length : 0),
        shift(Ragged && wanted < rows ? row * length % N : 0),
        thread(thread),
        threads(threads),
        is_spare(wanted >= rows) {}

  OG_INLINE Index chunk(int item) const { return done + (item * threads + thread); }
  OG_INLINE Lanes<N, Ragged> lanes(Index chunk) const { return Lanes<N, Ragged>::between(chunk * N - shift, columns); }

  OG_INLINE bool writes_row() const { return !is_spare && thread == 0; }

  // For rows that are too long to stay in registers.
  OG_INLINE void rewind() { done = 0; }
  OG_INLINE bool has_more() const { return done * N < columns + shift; }
  OG_INLINE void advance() { done += Items * threads; }
};

template <class T>
OG_INLINE T exchange(T value, int distance) {
  if constexpr (sizeof(T) < 4) {
    return T(__shfl_xor_sync(~0U, int(value), distance));
  } else {
    return __shfl_xor_sync(~0U, value, distance);
  }
}

/// Every thread of an aligned group of `width` gets the group's result.
template <class T, class Combine>
OG_INLINE T warp_reduce(T value, uint32 width, Combine combine) {
#pragma unroll
  for (uint32 distance = kWarp / 2; distance > 0; distance /= 2) {
    if (distance < width) value = combine(value, exchange(value, distance));
  }
  return value;
}

/// Rows that lie along memory. A row has `width` threads, a power of two up to a warp or a number of whole warps, in
/// each of the 2^cluster_log2 blocks of a cluster. Rows of a warp or less share a block.
/// `ClusterSlots` is the number of reductions, or 0 for a kernel that is never launched in clusters.
template <class Index, int N, int Items, bool Ragged, int ClusterSlots>
struct RowTile : RowWalk<Index, N, Items, Ragged> {
  uint32 width, blocks;

  OG_INLINE RowTile(Index rows, Index columns, uint32 width, uint32 cluster_log2)
      : RowWalk<Index, N, Items, Ragged>(Index(blockIdx.x >> cluster_log2) * blockDim.y + threadIdx.y, rows, columns,
                                         (blockIdx.x & ((1U << cluster_log2) - 1)) * width + threadIdx.x,
                                         width << cluster_log2),
        width(width),
        blocks(1U << cluster_log2) {
#ifdef OG_HAS_CLUSTERS
    if constexpr (ClusterSlots > 0) {
      if (blocks > 1) Cluster<ClusterSlots>::open();
    }
#endif
  }

  /// Each reduction of a kernel has its own `Slot`, numbered from 0, so that one barrier is enough for each.
  template <int Slot, class T, class Combine>
  OG_INLINE T reduce(T value, T identity, Combine combine) const {
    value = warp_reduce(value, width, combine);
    if (width <= kWarp) return value;

    using Word = typename Unsigned<sizeof(T) == 8 ? 8 : 4>::Type;
    union Part {
      Word word;
      T value;
    };
    __shared__ Part parts[ClusterSlots > 0 ? 8 * kWarp : kWarp];
    const uint32 lane = threadIdx.x % kWarp;
    const uint32 warp = this->thread / kWarp;
    const uint32 warps = this->threads / kWarp;
#ifdef OG_HAS_CLUSTERS
    if constexpr (ClusterSlots > 0) {
      if (blocks > 1) {
        Part own{};
        own.value = value;
        Cluster<ClusterSlots>::template share<Slot>(own.word, &parts[0].word, warp, warps, blocks);
        value = identity;
#pragma unroll 1
        for (uint32 at = lane; at < warps; at += kWarp) value = combine(value, parts[at].value);
        return warp_reduce(value, kWarp, combine);
      }
    }
#endif
    if (lane == 0) parts[warp].value = value;
    __syncthreads();
    return warp_reduce(lane < warps ? parts[lane].value : identity, kWarp, combine);
  }
};

/// Rows that lie across memory: a warp takes neighbouring rows, and the block's warps share out the columns.
template <class Index, int Items>
struct ColumnTile : RowWalk<Index, 1, Items, false> {
  OG_INLINE ColumnTile(Index rows, Index columns)
      : RowWalk<Index, 1, Items, false>(Index(blockIdx.x) * kWarp + threadIdx.x, rows, columns, threadIdx.y,
                                        blockDim.y) {}

  template <int Slot, class T, class Combine>
  OG_INLINE T reduce(T value, T identity, Combine combine) const {
    return across_warps(value, identity, combine, shared<T>());
  }

 private:
  /// Shared by all reductions of a type: a slot for each would not fit.
  template <class T>
  static OG_INLINE T* shared() {
    __shared__ T partial[kWarp * kWarp];
    return partial;
  }

  template <class T, class Combine>
  static OG_INLINE T across_warps(T value, T total, Combine combine, T* partial) {
    partial[threadIdx.y * kWarp + threadIdx.x] = value;
    __syncthreads();
    for (uint32 warp = 0; warp < blockDim.y; ++warp) total = combine(total, partial[warp * kWarp + threadIdx.x]);
    __syncthreads();
    return total;
  }
};

}  // namespace og
