// The inner loops of a warp's two products in attention, over a `SwizzledTile` of `Keys` keys or values that is
// `Columns` wide. Block-sparse attention has the same.
#pragma once

#include "hopper.cuh"
#include "mma.cuh"

namespace og::attention {

/// Adds to 16 columns of sums.
template <class T>
OG_INLINE void multiply_16(float* sums, const uint32 (&a)[4], const uint32 (&b)[4]) {
  mma::multiply<T>(reinterpret_cast<float(&)[4]>(sums[0]), a, b[0], b[1]);
  mma::multiply<T>(reinterpret_cast<float(&)[4]>(sums[4]), a, b[2], b[3]);
}

/// Calls `use(key, column, b)` with each 16 x 16 square of the keys, as the B operand of a sum over its columns.
template <int Keys, int Columns, class Use>
OG_INLINE void for_each_square_of_keys(const char* tile, Use use) {
  using Tile = hopper::SwizzledTile<Keys, Columns>;
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int column = 0; column < Columns; column += 16) {
#pragma unroll
    for (int key = 0; key < Keys; key += 16) {
      uint32 b[4];
      mma::load_matrices(b, tile + Tile::offset(key + lane / 16 * 8 + lane % 8, column + lane / 8 % 2 * 8));
      use(key, column, b);
    }
  }
}

/// The same for the values, whose sum is over their rows.
template <int Keys, int Columns, class Use>
OG_INLINE void for_each_square_of_values(const char* tile, Use use) {
  using Tile = hopper::SwizzledTile<Keys, Columns>;
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int key = 0; key < Keys; key += 16) {
#pragma unroll
    for (int column = 0; column < Columns; column += 16) {
      uint32 b[4];
      mma::load_matrices<true>(b, tile + Tile::offset(key + lane % 16, column + lane / 16 * 8));
      use(key, column, b);
    }
  }
}

/// The same for 8 x 16 values in float32, rounded to TF32. `ldmatrix` cannot transpose those.
template <int Keys, int Columns, class Use>
OG_INLINE void for_each_strip_of_float_values(const char* tile, Use use) {
  using Tile = hopper::SwizzledTile<Keys, 2 * Columns>;
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int key = 0; key < Keys; key += 8) {
#pragma unroll
    for (int column = 0; column < Columns; column += 16) {
      uint32 b[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const uint32 offset = Tile::offset(key + lane % 4 * 2 + i % 2, 2 * (column + i / 2 * 8 + lane / 4));
        b[i] = mma::to_tf32(*reinterpret_cast<const float*>(tile + offset));
      }
      use(key, column, b);
    }
  }
}

}  // namespace og::attention
