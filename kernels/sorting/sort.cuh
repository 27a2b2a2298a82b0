// Sorts slices, and rows that are short: blocks sort tiles, and each further launch merges pairs of sorted runs.
// TopK is here too.
#pragma once

#include "faults.cuh"
#include "sorting/compact.cuh"

namespace og::sorting {

struct SortTiles {
  Axis axis;
  bool descends;
  void* items;
  int64 first;  ///< of `items`, where the rows start
};

template <class T, class Order>
OG_INLINE void sort_tiles(const SortTiles& p) {
  using Item = ItemOf<T>;
  Item* const items = shared_items<Item>();
  const uint32 tile = kEach * blockDim.x, tiles = (p.axis.length + tile - 1) / tile;
  const uint32 row = blockIdx.x / tiles, begin = blockIdx.x % tiles * tile, count = min(tile, p.axis.length - begin);
  // Empty slices have no first element, and are all equal.
  const bool is_empty = p.axis.outer == 0 || p.axis.inner == 0;
  const T* const x = static_cast<const T*>(p.axis.data) + (is_empty ? 0 : p.axis.start(row, p.axis.length));
  for_each_item<Item>(
      count,
      [&](uint32 at) { return item_of(is_empty ? T{} : x[(begin + at) * p.axis.inner], begin + at, p.descends); },
      [&](Item item) { items[item.position() - begin] = item; });
  sort_in_block(Order{p.axis}, items, count);
  Item* const sorted = static_cast<Item*>(p.items) + p.first + int64(row) * p.axis.length + begin;
  for (uint32 at = threadIdx.x; at < count; at += blockDim.x) sorted[at] = items[at];
}

/// How many of the first `count` items of the merge of two runs come from `a`. The warp tries 32 places at once.
template <class Order, class Item>
OG_INLINE uint32 split_runs(const Order& order, const Item* a, uint32 in_a, const Item* b, uint32 in_b, uint32 count) {
  uint32 low = count - min(count, in_b), high = min(count, in_a);
  while (low < high) {
    const uint32 step = (high - low + 31) / 32, probe = low + threadIdx.x % 32 * step;
    const uint32 passed =
        __popc(__ballot_sync(kAllLanes, probe < high && order.before(a[probe], b[count - 1 - probe])));
    high = min(high, low + passed * step);
    if (passed > 0) low += (passed - 1) * step + 1;
  }
  return low;
}

struct MergeRuns {
  Axis axis;
  void* items;
  int64 from, to;  ///< of `items`, where the rows start
  uint32 width;    ///< of a run: a multiple of what a block holds
  uint32 kept;     ///< only so many items at the start of each run matter
};

template <class Order>
OG_INLINE void merge_runs(const MergeRuns& p) {
  using Item = typename Order::Item;
  __shared__ uint32 splits[2];
  Item* const items = shared_items<Item>();
  const Order order{p.axis};
  const uint32 length = p.axis.length, tile = kEach * blockDim.x, tiles = (length + tile - 1) / tile;
  const uint32 begin = blockIdx.x % tiles * tile, skipped = begin % (2 * p.width), pair = begin - skipped;
  const uint32 first_run = min(p.width, length - pair);
  const uint32 in_a = min(first_run, p.kept), in_b = min(min(p.width, length - pair - first_run), p.kept);
  const uint32 total = min(in_a + in_b, p.kept);
  if (skipped >= total) return;
  const uint32 count = min(tile, total - skipped);
  Item* const start = static_cast<Item*>(p.items) + int64(blockIdx.x / tiles) * length + pair;
  const Item *const a = start + p.from, *const b = a + first_run;

  if (const uint32 end = threadIdx.x / 32; end < 2) {
    const uint32 split = split_runs(order, a, in_a, b, in_b, skipped + end * count);
    if (threadIdx.x % 32 == 0) splits[end] = split;
  }
  __syncthreads();
  const uint32 middle = splits[1] - splits[0];
  const Item *const left = a + splits[0], *const right = b + (skipped - splits[0]);
  Item own[kEach];
#pragma unroll
  for (int step = 0; step < kEach; ++step) {
    const uint32 at = min(step * blockDim.x + threadIdx.x, count - 1);
    own[step] = *(at < middle ? left + at : right + (at - middle));
  }
#pragma unroll
  for (int step = 0; step < kEach; ++step) items[step * blockDim.x + threadIdx.x] = own[step];
  __syncthreads();
  merge_some(order, items, 0, middle, count, threadIdx.x * kEach, own);
  __syncthreads();
  share(items, count, own);
  for (uint32 at = threadIdx.x; at < count; at += blockDim.x) start[p.to + skipped + at] = items[at];
}

/// TopK's outputs. One that nothing reads is null.
struct Top {
  uint32 k;
  void* values;
  int64* indices;

  template <class T>
  OG_INLINE void write(const Axis& axis, const T* row, int64 start, uint32 place, ItemOf<T> item, bool descends) const {
    if (values != nullptr)
      static_cast<T*>(values)[start + place * axis.inner] =
          value_of(descends ? ~item.key() : item.key(), row + item.position() * axis.inner);
    if (indices != nullptr) indices[start + place * axis.inner] = item.position();
  }
};

/// For a k that a block holds. Long rows that are too few to fill the GPU are cut into `parts`, each of at least k
/// elements. Their best go to `shortlist`, from which a second launch selects.
struct SelectTop {
  Axis axis;
  bool descends;
  Top top;
  uint32 parts;
  void* shortlist;
  uint32 listed;  ///< for each row, in the second launch; 0 in the first
};

template <class T>
OG_INLINE void select_top(const SelectTop& p) {
  using Item = ItemOf<T>;
  Item *const items = shared_items<Item>(), *const shortlist = static_cast<Item*>(p.shortlist);
  const uint32 row = blockIdx.x / p.parts, part = blockIdx.x % p.parts, span = p.axis.length / p.parts;
  const uint32 begin = part * span;
  const T* const x = static_cast<const T*>(p.axis.data) + p.axis.start(row, p.axis.length);
  if (p.listed != 0) {
    const Item* const listed = shortlist + int64(row) * p.listed;
    select_first(items, p.listed, p.listed, p.top.k, [&](uint32 at) { return listed[at]; });
  } else {
    const uint32 length = part + 1 == p.parts ? p.axis.length - begin : span;
    select_first(items, length, length, p.top.k,
                 [&](uint32 at) { return item_of(x[(begin + at) * p.axis.inner], begin + at, p.descends); });
  }
  for (uint32 at = threadIdx.x; at < p.top.k; at += blockDim.x) {
    if (p.parts > 1) {
      shortlist[int64(blockIdx.x) * p.top.k + at] = items[at];
    } else {
      p.top.write(p.axis, x, p.axis.start(row, p.top.k), at, items[at], p.descends);
    }
  }
}

/// For a larger k, from sorted rows.
struct WriteTop {
  Axis axis;
  bool descends;
  Top top;
  const void* items;
};

template <class T>
OG_INLINE void write_top(const WriteTop& p) {
  const uint32 tiles = (p.top.k + blockDim.x - 1) / blockDim.x;
  const uint32 row = blockIdx.x / tiles, at = blockIdx.x % tiles * blockDim.x + threadIdx.x;
  if (at >= p.top.k) return;
  const auto item = static_cast<const ItemOf<T>*>(p.items)[int64(row) * p.axis.length + at];
  const T* const x = static_cast<const T*>(p.axis.data) + p.axis.start(row, p.axis.length);
  p.top.write(p.axis, x, p.axis.start(row, p.top.k), at, item, p.descends);
}

/// For a k from data, which is also the outputs' count.
struct WriteCountedTop {
  Axis axis;
  bool descends;
  const int64* k;
  const void* items;
  void* values;
  int64 *indices, *count;
  uint32* status;
};

template <class T>
OG_INLINE void write_counted_top(const WriteCountedTop& p) {
  const bool fits = uint64(*p.k) <= p.axis.length;
  const Top top{fits ? uint32(*p.k) : 0, p.values, p.indices};
  if (blockIdx.x == 0 && threadIdx.x == 0) {
    *p.count = top.k;
    if (!fits) report_fault(p.status, 1);
  }
  for_each_below(p.axis.outer * p.axis.inner * top.k, [&](int64 number) {
    const int64 row = number / top.k, at = number % top.k;
    const auto item = static_cast<const ItemOf<T>*>(p.items)[row * p.axis.length + at];
    const T* const x = static_cast<const T*>(p.axis.data) + p.axis.start(row, p.axis.length);
    top.write(p.axis, x, p.axis.start(row, top.k), at, item, p.descends);
  });
}

}  // namespace og::sorting
