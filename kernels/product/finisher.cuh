// Takes a warp's sums from the layout of the tensor cores to an epilogue, which wants runs of eight columns.
#pragma once
#include "memory.cuh"
#include "place.cuh"

namespace og::product {

/// What a lane reads from a patch of each stream: a chunk of each of two rows.
template <int Streams>
using Chunks = float[2][Streams][8];

/// The sums of 16 rows by 32 columns, in shared memory. A lane writes the pairs of columns that the tensor cores gave
/// it, and reads chunk lane % 4 of rows lane / 4 and 8 + lane / 4. Neither has a bank conflict.
struct Patch {
  static constexpr int kRows = 16, kColumns = 32;
  using Four = Vector<float, 4>;
  Four fours[4][32];

  /// Where this lane's four sums of a chunk go.
  OG_INLINE Four& own(uint32 chunk) { return fours[chunk][threadIdx.x % 32 ^ chunk]; }

  /// `sum(i)` gives the lane's 16 in the order of the tensor cores.
  template <class Sum>
  OG_INLINE void write(Sum sum) {
#pragma unroll
    for (int i = 0; i < 16; i += 4) own(i / 4) = {{sum(i), sum(i + 1), sum(i + 2), sum(i + 3)}};
  }

  template <int Streams>
  OG_INLINE void read(Chunks<Streams>& chunks, int stream, bool adds = false) const {
    const uint32 lane = threadIdx.x % 32;
#pragma unroll
    for (int pair = 0; pair < 4; ++pair) {
      const Four four = fours[lane % 4][lane / 4 * 4 + (lane % 4 ^ pair)];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        float& to = chunks[i / 2][stream][2 * pair + i % 2];
        to = adds ? to + four[i] : four[i];
      }
    }
  }
};

/// Where a warp's first patch lies, and which results are there to finish.
template <class Index>
struct Region {
  Index batch, row, column;
  Index first_row, rows, columns;
};

/// Tells the row of the result that a row of sums is for.
struct PlainRows {
  template <class Index>
  OG_INLINE Index result(Index row) const {
    return row;
  }
  template <class Index>
  OG_INLINE bool has_result(Index /*row*/) const {
    return true;
  }
};

/// The same where the last `Spare` of every `pitch` rows are for none.
template <class Index, int Spare>
struct PaddedRows {
  Divider<Index> pitch;

  OG_INLINE Index result(Index row) const { return row - pitch.divide(row) * Spare; }
  OG_INLINE bool has_result(Index row) const { return pitch.remainder(row) + Spare < pitch.divisor; }
};

/// Runs the epilogue on `Down` by `Across` patches, whose rows lie `RowStep` apart. It starts the epilogue's loads as
/// far ahead as registers allow: `Spare` of them at first, and then those of the sums that it has finished.
template <class Epilogue, class Index, int Streams, int Down, int Across, int RowStep, int Spare,
          class Rows = PlainRows>
class Finisher {
  static_assert(Epilogue::kLanes == 8);
  using Columns = typename Epilogue::Columns;
  using Loaded = typename Epilogue::Loaded;
  static constexpr int kPatches = Down * Across;

 public:
  /// Comes before the main loop, which then hides the first loads.
  OG_INLINE void start(const Epilogue& epilogue, const Region<Index>& region, const Rows& rows = {}) {
    rows_ = rows;
    region_ = region;
    region_.row += threadIdx.x % 32 / 4;
    region_.column += threadIdx.x % 4 * 8;
    load(epilogue, 0, loaded_before(0));
  }

  /// `get(down, across, chunks)` gives the lane its sums of one patch.
  template <class Get>
  OG_INLINE void finish(const Epilogue& epilogue, Get get) {
#pragma unroll
    for (int patch = 0; patch < kPatches; ++patch) {
      Chunks<Streams> chunks;
      get(patch % Down, patch / Down, chunks);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        if (exists(patch, half)) {
          epilogue.finish(place(patch, half), chunk(patch), columns_[patch / Down], loaded_[patch][half], chunks[half]);
        }
      }
      load(epilogue, loaded_before(patch), loaded_before(patch + 1));
    }
  }

 private:
  static OG_INLINE constexpr int loaded_before(int patch) {
    constexpr int kRegisters = (2 * sizeof(Loaded) + sizeof(Columns) / Down) / 4 + 1;
    const int ahead = (Spare + 16 * Streams * patch) / kRegisters;
    return patch + (ahead < 1 ? 1 : ahead);
  }

  OG_INLINE void load(const Epilogue& epilogue, int first, int end) {
#pragma unroll
    for (int patch = 0; patch < kPatches; ++patch) {
      if (patch < first || patch >= end) continue;
      // Even where this lane's first row belongs to the neighbouring tile, its later ones may need these.
      if (patch % Down == 0)
        columns_[patch / Down] = has_column(patch) ? epilogue.load_columns(chunk(patch)) : Columns{};
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        loaded_[patch][half] = exists(patch, half) ? epilogue.load(place(patch, half), chunk(patch)) : Loaded{};
      }
    }
  }

  OG_INLINE Index row(int patch, int half) const { return region_.row + patch % Down * RowStep + 8 * half; }
  OG_INLINE Place<Index> place(int patch, int half) const { return {region_.batch, 0, rows_.result(row(patch, half))}; }
  OG_INLINE Index chunk(int patch) const { return region_.column / 8 + patch / Down * (Patch::kColumns / 8); }
  OG_INLINE bool has_column(int patch) const { return chunk(patch) < region_.columns / 8; }
  OG_INLINE bool exists(int patch, int half) const {
    return row(patch, half) - region_.first_row < region_.rows && rows_.has_result(row(patch, half)) &&
           has_column(patch);
  }

  Region<Index> region_;
  Rows rows_;
  Columns columns_[Across];
  Loaded loaded_[kPatches][2];
};

}  // namespace og::product
