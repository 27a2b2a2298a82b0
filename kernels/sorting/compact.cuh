// Lists the elements that are not zero, in order, and makes the results of NonZero, Compress and Unique from the list.
#pragma once

#include "sorting/block.cuh"

namespace og::sorting {

/// A first launch counts each tile's flags. Once `add_up_counts` has made offsets of those, a second lists them.
struct ListFlags {
  const void* flags;
  uint64 mask;  ///< the bits that count, which a float's sign does not
  uint32 length;
  uint32* counts;
  uint32* positions;  ///< null in the first launch
  uint32* ranks;      ///< if not null: for each element, the flags up to and with it
};

template <class Bits>
OG_INLINE void list_flags(const ListFlags& p) {
  constexpr int kRounds = 16;
  const uint32 lane = threadIdx.x % 32, first = (blockIdx.x * blockDim.x + threadIdx.x - lane) * kRounds + lane;
  Bits flags[kRounds];
  uint32 own = 0;
#pragma unroll
  for (int round = 0; round < kRounds; ++round) {
    const uint32 at = first + 32 * round;
    flags[round] = at < p.length ? static_cast<const Bits*>(p.flags)[at] & Bits(p.mask) : 0;
    own += flags[round] != 0;
  }
  const Sums sums = sum_over_block(own);
  if (p.positions == nullptr) {
    if (threadIdx.x == 0) p.counts[blockIdx.x] = sums.total;
    return;
  }
  uint32 before = p.counts[blockIdx.x] + __shfl_sync(kAllLanes, sums.before, 0);
#pragma unroll
  for (int round = 0; round < kRounds; ++round) {
    const uint32 at = first + 32 * round, votes = __ballot_sync(kAllLanes, flags[round] != 0);
    const uint32 rank = before + __popc(votes << (31 - lane));
    if (flags[round] != 0) p.positions[rank - 1] = at;
    if (p.ranks != nullptr && at < p.length) p.ranks[at] = rank;
    before += __popc(votes);
  }
}

/// One block replaces each count by the sum of those before it, and stores the total after the last.
struct AddUpCounts {
  uint32* counts;
  uint32 length;
  int64* total;
};

OG_INLINE void add_up_counts(const AddUpCounts& p) {
  uint32 total = 0;
  for (uint32 first = 0; first < p.length; first += blockDim.x) {
    const uint32 at = first + threadIdx.x;
    const Sums sums = sum_over_block(at < p.length ? p.counts[at] : 0);
    if (at < p.length) p.counts[at] = total + sums.before;
    total += sums.total;
  }
  if (threadIdx.x == 0) *p.total = p.counts[p.length] = total;
}

/// For work whose amount only the GPU knows, so that a grid of any size will do.
template <class Visit>
OG_INLINE void for_each_below(int64 end, const Visit& visit) {
  for (int64 at = int64(blockIdx.x) * blockDim.x + threadIdx.x; at < end; at += int64(gridDim.x) * blockDim.x)
    visit(at);
}

/// A kernel, unlike a fill, overlaps its neighbours, and may have a size from a count.
struct ClearWords {
  uint32* words;
  int64 length;
};

OG_INLINE void clear_words(const ClearWords& p) {
  for_each_below(p.length, [&](int64 at) { p.words[at] = 0; });
}

struct WriteCoordinates {
  const uint32* positions;
  const int64* count;
  int64* coordinates;
  uint32 sizes[16];
};

template <int Rank>
OG_INLINE void write_coordinates(const WriteCoordinates& p) {
  const int64 count = *p.count;
  for_each_below(count, [&](int64 at) {
    uint32 rest = p.positions[at];
#pragma unroll
    for (int axis = Rank - 1; axis > 0; --axis) {
      p.coordinates[axis * count + at] = rest % p.sizes[axis];
      rest /= p.sizes[axis];
    }
    p.coordinates[at] = rest;
  });
}

struct TakeSlices {
  Axis axis;
  const uint32* positions;
  const int64* count;
  void* slices;
};

template <class Bits>
OG_INLINE void take_slices(const TakeSlices& p) {
  const int64 count = *p.count, inner = p.axis.inner;
  for_each_below(p.axis.outer * count * inner, [&](int64 at) {
    const int64 slice = inner == 1 ? at : at / inner, outer = p.axis.outer == 1 ? 0 : slice / count;
    const int64 source = outer * p.axis.length + p.positions[slice - outer * count];
    static_cast<Bits*>(p.slices)[at] = static_cast<const Bits*>(p.axis.data)[(source - slice) * inner + at];
  });
}

/// Flags the first of each run of equal items in sorted rows, with its place in its row plus 1.
struct FlagRuns {
  Axis axis;
  const void* items;
  uint32 total;
  bool by_position;  ///< a flag lies where its item came from, so that runs are listed in order of first occurrence
  bool skips_last_key;
  uint32* flags;
};

template <class Order>
OG_INLINE void flag_runs(const FlagRuns& p) {
  const auto* const items = static_cast<const typename Order::Item*>(p.items);
  for_each_below(p.total, [&](uint32 at) {
    const uint32 place = at % p.axis.length;
    const auto item = items[at];
    const bool is_skipped = p.skips_last_key && item.key() == ~0U;
    const bool is_first = !is_skipped && (place == 0 || !Order{p.axis}.same(items[at - 1], item));
    p.flags[p.by_position ? at - place + item.position() : at] = is_first ? place + 1 : 0;
  });
}

/// How many of the `most` items that follow `item`, going by `direction`, equal it. The time goes by the logarithm.
template <class Order, class Item>
OG_INLINE uint32 equal_neighbours(const Order& order, const Item* item, int64 direction, uint32 most) {
  uint32 count = 0, step = 1;
  const auto reaches = [&] { return step <= most - count && order.same(*item, item[direction * (count + step)]); };
  for (; reaches(); step *= 2) count += step;
  while ((step /= 2) > 0) count += reaches() ? step : 0;
  return count;
}

/// An output that nothing reads is null.
struct WriteUnique {
  Axis axis;
  const void* items;
  bool by_position;
  const uint32* ranks;
  uint32* firsts;  ///< for `take_slices`
  void* values;    ///< in its place, where items are single elements
  int64 *indices, *inverse, *counts;
};

template <class T, class Order>
OG_INLINE void write_unique(const WriteUnique& p) {
  const auto* const items = static_cast<const typename Order::Item*>(p.items);
  const Order order{p.axis};
  for_each_below(p.axis.length, [&](uint32 at) {
    const uint32 position = items[at].position();
    const uint32 earlier = equal_neighbours(order, items + at, -1, p.by_position ? at : min(at, 1U));
    const uint32 run = p.ranks[p.by_position ? items[at - earlier].position() : at] - 1;
    if (p.inverse != nullptr) p.inverse[position] = run;
    if (earlier > 0) return;
    if (p.firsts != nullptr) p.firsts[run] = position;
    if (p.values != nullptr)
      static_cast<T*>(p.values)[run] = value_of(items[at].key(), static_cast<const T*>(p.axis.data) + position);
    if (p.indices != nullptr) p.indices[run] = position;
    if (p.counts != nullptr) p.counts[run] = 1 + equal_neighbours(order, items + at, 1, p.axis.length - 1 - at);
  });
}

}  // namespace og::sorting
