// The sum of squared deviations from the mean, in one pass over a row.
//
// A thread sums the deviations of each trip's few elements from the first of them, which loses little to cancellation.
// Trips, threads and parts are then merged by their means.
#pragma once

#include "scalar.cuh"

namespace og {

struct Deviations {
  float pivot, sum, squares;
  uint32 count;
};

struct alignas(16) Moments {
  float count, mean;
  float spread;  ///< the sum of squared deviations from `mean`
};

OG_INLINE Deviations spread(Deviations so_far, float x) {
  const float pivot = so_far.count == 0 ? x : so_far.pivot;
  const float deviation = x - pivot;
  return {pivot, so_far.sum + deviation, fmaf(deviation, deviation, so_far.squares), so_far.count + 1};
}

OG_INLINE Moments spread(Moments a, Moments b) {
  const float count = a.count + b.count;
  const float gap = b.mean - a.mean;
  const float step = gap * __fdividef(b.count, fmaxf(count, 1.0f));
  // The count goes first: against an empty side the gap is a whole mean, whose square may overflow.
  return {count, a.count == 0 ? b.mean : a.mean + step, fmaf(a.count * step, gap, a.spread + b.spread)};
}

OG_INLINE Moments spread(Moments a, Deviations b) {
  const float offset = __fdividef(b.sum, fmaxf(float(b.count), 1.0f));
  return spread(a, Moments{float(b.count), b.pivot + offset, maximum(fmaf(-offset, b.sum, b.squares), 0.0f)});
}

struct by_spread {
  OG_INLINE Moments operator()(Moments a, Moments b) const { return spread(a, b); }
};

/// Merges the moments of a row's threads. It takes three of the tile's slots, from `Slot` on.
template <int Slot, class Tile, int M>
OG_INLINE void reduce_moments(const Tile& tile, Moments (&rows)[M]) {
  const auto plus = [](float a, float b) { return a + b; };
  float counts[M], sums[M], spreads[M];
#pragma unroll
  for (int r = 0; r < M; ++r) {
    counts[r] = rows[r].count;
    sums[r] = rows[r].count * rows[r].mean;
  }
  tile.template reduce<Slot>(counts, 0.0f, plus);
  tile.template reduce<Slot + 1>(sums, 0.0f, plus);
#pragma unroll
  for (int r = 0; r < M; ++r) {
    const float mean = sums[r] / fmaxf(counts[r], 1.0f);
    const float gap = rows[r].mean - mean;
    spreads[r] = fmaf(rows[r].count * gap, gap, rows[r].spread);
    rows[r].mean = mean;
  }
  tile.template reduce<Slot + 2>(spreads, 0.0f, plus);
#pragma unroll
  for (int r = 0; r < M; ++r) rows[r] = {counts[r], rows[r].mean, spreads[r]};
}

}  // namespace og
