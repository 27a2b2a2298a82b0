// Sorts long rows a byte of the key at a time, from the lowest. Each pass keeps the order of equal bytes.
//
// A row is cut into spans, one for each block. A pass has two launches: one counts each span's digits, and the other
// moves its items. No block waits for another. A pass does nothing for a row whose keys all have the same byte there.
#pragma once

#include "sorting/block.cuh"

namespace og::sorting {

constexpr int kDigits = 256;
constexpr int kRadixEach = 8, kRadixThreads = 512, kRadixTile = kRadixEach * kRadixThreads;
/// Counts are also summed over groups of so many spans, so that a block finds its place from few of them.
constexpr int kSpansInGroup = 16;

struct RadixPass {
  Axis axis;
  bool descends;
  void* items;  ///< room for all rows twice. They end up in the first half
  uint32 pass, spans;
  uint32* of_spans;  ///< [rows, spans, digits]
  /// From 0. For each row a word with a bit for each pass in which its keys differ, then [passes, rows, groups,
  /// digits].
  uint32* totals;
};

/// A block's share of a pass.
template <class T>
struct RadixSpan {
  using Item = ItemOf<T>;
  const RadixPass& p;
  uint32 row, number, groups, begin, end;

  OG_INLINE explicit RadixSpan(const RadixPass& pass)
      : p(pass), row(blockIdx.x / p.spans), number(blockIdx.x % p.spans), groups((p.spans - 1) / kSpansInGroup + 1) {
    const uint64 tiles = (p.axis.length + kRadixTile - 1) / kRadixTile, size = (tiles + p.spans - 1) / p.spans;
    begin = minimum<uint64>(number * size * kRadixTile, p.axis.length);
    end = minimum<uint64>((number + 1) * size * kRadixTile, p.axis.length);
  }

  /// The first pass always runs, since it makes the items.
  OG_INLINE bool is_idle() const { return p.pass > 0 && (p.totals[row] >> p.pass & 1) == 0; }
  /// Where the row lies once the passes below `pass` are done.
  OG_INLINE Item* before_pass(uint32 pass) const {
    const int64 half = __popc(p.totals[row] >> pass) % 2;
    return static_cast<Item*>(p.items) + (half * p.axis.outer * p.axis.inner + row) * p.axis.length;
  }
  OG_INLINE uint32* group_counts() const {
    const int64 rows = p.axis.outer * p.axis.inner;
    return p.totals + rows + (p.pass * rows + row) * groups * kDigits;
  }
  OG_INLINE uint32 digit(Item item) const { return uint32(item.key() >> 8 * p.pass) % kDigits; }
  OG_INLINE Item given(uint32 at) const {
    return item_of(static_cast<const T*>(p.axis.data)[p.axis.start(row, p.axis.length) + at * p.axis.inner], at,
                   p.descends);
  }

  /// Items `first`, `first + step` and so on. The last stands in for those past the span's end.
  OG_INLINE void load(uint32 first, uint32 step, Item (&own)[kRadixEach]) const {
    if (p.pass == 0) {
#pragma unroll
      for (int at = 0; at < kRadixEach; ++at) own[at] = given(min(first + at * step, end - 1));
    } else {
      const Item* const items = before_pass(p.pass);
#pragma unroll
      for (int at = 0; at < kRadixEach; ++at) own[at] = items[min(first + at * step, end - 1)];
    }
  }
};

template <class T>
OG_INLINE void count_digits(const RadixPass& p) {
  __shared__ uint32 counts[kDigits], varying;
  const RadixSpan<T> span(p);
  if (span.is_idle()) return;
  if (threadIdx.x < kDigits) counts[threadIdx.x] = 0;
  if (threadIdx.x == 0) varying = 0;
  __syncthreads();
  const uint64 some_key = p.pass == 0 ? span.given(0).key() : 0;
  uint64 differences = 0;
  for (uint32 first = span.begin + threadIdx.x; first < span.end; first += kRadixTile) {
    ItemOf<T> own[kRadixEach];
    span.load(first, kRadixThreads, own);
#pragma unroll
    for (int at = 0; at < kRadixEach; ++at) {
      if (first + at * kRadixThreads < span.end) atomicAdd(counts + span.digit(own[at]), 1U);
      differences |= own[at].key() ^ some_key;
    }
  }
  if (p.pass == 0) {
    uint32 passes = 0;
#pragma unroll
    for (int pass = 1; pass < 4 * (ItemOf<T>::kWords - 1); ++pass)
      passes |= uint32(__ballot_sync(kAllLanes, (differences >> 8 * pass) % kDigits != 0) != 0) << pass;
    if (threadIdx.x % 32 == 0) atomicOr(&varying, passes);
  }
  __syncthreads();
  if (threadIdx.x == 0 && varying != 0) atomicOr(p.totals + span.row, varying);
  if (threadIdx.x >= kDigits) return;
  const uint32 count = p.of_spans[int64(blockIdx.x) * kDigits + threadIdx.x] = counts[threadIdx.x];
  if (count != 0) atomicAdd(span.group_counts() + span.number / kSpansInGroup * kDigits + threadIdx.x, count);
}

/// Shared memory holds a tile of items, two words for each digit, and 16 bits for each digit of each warp.
template <class T>
OG_INLINE void move_by_digit(const RadixPass& p) {
  using Item = ItemOf<T>;
  constexpr int kWarps = kRadixThreads / 32;
  const RadixSpan<T> span(p);
  if (span.is_idle() || span.begin == span.end) return;
  Item* const items = shared_items<Item>();
  uint32 *const starts = reinterpret_cast<uint32*>(items + kRadixTile), *const shifts = starts + kDigits;
  uint16* const of_warps = reinterpret_cast<uint16*>(shifts + kDigits);
  const uint32 lane = threadIdx.x % 32, warp = threadIdx.x / 32, in_tile = warp * 32 * kRadixEach + lane;
  uint16* const of_warp = of_warps + warp * kDigits;
  const bool has_digit = threadIdx.x < kDigits;
  Item own[kRadixEach];
  span.load(span.begin + in_tile, 32, own);

  // Where in the row this span's next item with the thread's digit goes.
  uint32 next = 0, in_row = 0;
  if (has_digit) {
    const uint32 *const groups = span.group_counts() + threadIdx.x, earlier = span.number % kSpansInGroup;
#pragma unroll
    for (uint32 back = 1; back < kSpansInGroup; ++back)
      next += back <= earlier ? p.of_spans[int64(blockIdx.x - back) * kDigits + threadIdx.x] : 0;
    for (uint32 first = 0; first < span.groups; first += kSpansInGroup) {
#pragma unroll
      for (uint32 at = 0; at < kSpansInGroup; ++at) {
        const uint32 count = first + at < span.groups ? groups[(first + at) * kDigits] : 0;
        in_row += count;
        next += first + at < span.number / kSpansInGroup ? count : 0;
      }
    }
  }
  next += sum_over_block(in_row).before;

  Item* const moved = span.before_pass(p.pass + 1);
  for (uint32 first = span.begin; first < span.end; first += kRadixTile) {
    const uint32 count = min(span.end - first, uint32(kRadixTile));
    for (uint32 digit = lane; digit < kDigits; digit += 32) of_warp[digit] = 0;
    __syncwarp();
    // Each is an item's digit, and above that its place among the warp's with that digit. Stand-ins come last.
    uint32 places[kRadixEach];
#pragma unroll
    for (int at = 0; at < kRadixEach; ++at) {
      const uint32 digit = in_tile + 32 * at < count ? span.digit(own[at]) : kDigits - 1;
      uint32 peers = kAllLanes;
#pragma unroll
      for (uint32 bit = 1; bit < kDigits; bit *= 2) {
        const uint32 votes = __ballot_sync(kAllLanes, (digit & bit) != 0);
        peers &= (digit & bit) != 0 ? votes : ~votes;
      }
      const uint32 place = of_warp[digit] + __popc(peers & ((1U << lane) - 1));
      __syncwarp();
      if (peers >> lane == 1) of_warp[digit] = place + 1;
      __syncwarp();
      places[at] = place * kDigits + digit;
    }
    __syncthreads();
    uint32 in_block = 0;
    if (has_digit) {
#pragma unroll
      for (int other = 0; other < kWarps; ++other) {
        const uint32 in_warp = of_warps[other * kDigits + threadIdx.x];
        of_warps[other * kDigits + threadIdx.x] = in_block;
        in_block += in_warp;
      }
    }
    const uint32 start = sum_over_block(in_block).before;
    if (has_digit) {
      starts[threadIdx.x] = start;
      shifts[threadIdx.x] = next - start;
      next += in_block;
    }
    __syncthreads();
    // Sorted in shared memory first, a digit's items are stored side by side.
#pragma unroll
    for (int at = 0; at < kRadixEach; ++at)
      items[starts[places[at] % kDigits] + of_warp[places[at] % kDigits] + places[at] / kDigits] = own[at];
    __syncthreads();
    if (first + kRadixTile < span.end) span.load(first + kRadixTile + in_tile, 32, own);
    if constexpr (Item::kWords == 2) {
#pragma unroll 4
      for (uint32 at = threadIdx.x; at < count; at += kRadixThreads)
        moved[shifts[span.digit(items[at])] + at] = items[at];
    } else {
#pragma unroll 4
      for (uint32 word = threadIdx.x; word < Item::kWords * count; word += kRadixThreads) {
        const uint32 at = word / Item::kWords, part = word % Item::kWords;
        const uint32 digit = (items[at].words[1 - p.pass / 4] >> 8 * (p.pass % 4)) % kDigits;
        moved[shifts[digit] + at].words[part] = items[at].words[part];
      }
    }
  }
}

}  // namespace og::sorting
