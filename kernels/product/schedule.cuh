// The order in which the workers of a persistent product take its tiles.
#pragma once
#include "scalar.cuh"

namespace og::product {

/// Rows are counted in units, and a tile is one or two of them high.
struct Assignment {
  uint32 batch, unit, units, column;
};

/// Tiles that run at the same time should share rows and columns, for the sake of L2. So they go down a band of rows,
/// and then across it.
template <uint32 Band>
OG_INLINE Assignment in_bands(uint32 number, uint32 down, uint32 across, bool has_batches = true) {
  const uint32 batch = has_batches ? number / (down * across) : 0;
  number -= batch * (down * across);
  if (across == 1) return {batch, number, 1, 0};
  if constexpr (Band == 1) return {batch, number / across, 1, number % across};
  const uint32 top = number / (Band * across) * Band, height = minimum(Band, down - top);
  number -= top * across;
  return {batch, top + number % height, 1, number / height};
}

/// Hands out tiles in waves. With `Pairs`, tiles are two units high, but for as many of the last rows as it takes to
/// give no worker more units than it must have.
template <bool Pairs, uint32 Band>
class Schedule {
 public:
  OG_INLINE Schedule(uint32 batches, uint32 units, uint32 across, uint32 worker, uint32 workers)
      : has_batches_(batches != 1), across_(across), workers_(workers), slot_(worker) {
    const uint32 columns = batches * across;
    if constexpr (Pairs) {
      const uint32 waves = (units * columns + workers - 1) / workers / 2;
      tall_rows_ = minimum(waves * workers / columns, units / 2);
      tall_ = tall_rows_ * columns;
      gaps_ = waves * workers - tall_;
    }
    short_rows_ = units - 2 * tall_rows_;
    short_ = short_rows_ * columns;
  }

  OG_INLINE bool next(Assignment& tile) {
    if (Pairs && slot_ < tall_) {
      tile = in_bands<Band>(slot_, tall_rows_, across_, has_batches_);
      tile.unit *= 2;
      tile.units = 2;
      slot_ += workers_;
      return true;
    }
    // A gap in the waves of tall tiles takes two short ones.
    for (;;) {
      const uint32 place = slot_ - tall_;
      const bool is_first_of_two = Pairs && place < gaps_ && !is_second_;
      const uint32 number = is_first_of_two ? place : gaps_ + place;
      is_second_ = is_first_of_two;
      if (!is_first_of_two) slot_ += workers_;
      if (number < short_) {
        tile = in_bands<Band>(number, short_rows_, across_, has_batches_);
        tile.unit += 2 * tall_rows_;
        return true;
      }
      if (place >= short_ || place >= gaps_) return false;
    }
  }

 private:
  bool has_batches_;
  uint32 across_, workers_, slot_;
  uint32 tall_rows_ = 0, tall_ = 0, gaps_ = 0, short_rows_, short_;
  bool is_second_ = false;
};

}  // namespace og::product
