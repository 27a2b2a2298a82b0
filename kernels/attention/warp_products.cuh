// What the kernels for sm_80 share: keys and values copied into shared memory, and a warp's two products with them.
#pragma once

#include "attention/fragments.cuh"
#include "attention/softmax.cuh"

namespace og::attention {

/// The 16-bit columns of a `SwizzledTile` that a padded head takes.
template <class T, int Size>
constexpr int kHalves = kPadded<Size> * sizeof(T) / 2;

/// 16 queries, as the A operand of the product with the keys.
template <class T, int HeadSize>
struct QueryFragments {
  uint32 words[kHalves<T, HeadSize> / 16][4];

  template <class Index>
  OG_INLINE void load(const Operand<T, Index>& queries, const Halves<Index>& rows) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint32* row = reinterpret_cast<const uint32*>(queries.row(rows.at[half])) + threadIdx.x % 4;
#pragma unroll
      for (int run = 0; run < kHalves<T, HeadSize> / 8; ++run) {
        words[run / 2][run % 2 * 2 + half] = run < int(HeadSize * sizeof(T) / 16) ? row[4 * run] : 0;
      }
    }
#pragma unroll
    for (auto& four : words) mma::round_to_tf32<T>(four);
  }
};

/// `Keys` keys in shared memory, and then their values.
template <class Config, int Keys>
struct KeyStage {
  using T = typename Config::Element;
  using Index = typename Config::Index;
  using KeyRows = hopper::SwizzledTile<Keys, kHalves<T, Config::kHeadSize>>;
  using ValueRows = hopper::SwizzledTile<Keys, kHalves<T, Config::kValueSize>>;
  using Queries = QueryFragments<T, Config::kHeadSize>;
  using Weights = uint32[Keys / kSummed<T>][4];
  using Softmax = OnlineSoftmax<T, Config::kValueSize>;
  static constexpr int kBytes = KeyRows::kBytes + ValueRows::kBytes;

  /// Starts to copy the `count` keys from `first` on. The rest of the stage becomes zeros.
  template <int Threads>
  static OG_INLINE void fetch(char* stage, const Operands<T, Index>& operands, Place<Index> first, int count) {
    fetch_rows<KeyRows, Config::kHeadSize, Threads>(stage, operands.keys, first, count);
    fetch_rows<ValueRows, Config::kValueSize, Threads>(stage + KeyRows::kBytes, operands.values, first, count);
  }

  /// Adds to `products`. A warp may have several `Tiles` of 16 queries, which share each load.
  template <int Tiles>
  static OG_INLINE void multiply_keys(float (&products)[Tiles][Keys / 2], const Queries (&queries)[Tiles],
                                      const char* stage) {
    for_each_square_of_keys<Keys, kHalves<T, Config::kHeadSize>>(stage, [&](int key, int column, uint32(&b)[4]) {
      mma::round_to_tf32<T>(b);
#pragma unroll
      for (int i = 0; i < Tiles; ++i) multiply_16<T>(products[i] + key / 2, queries[i].words[column / 16], b);
    });
  }

  template <int Tiles>
  static OG_INLINE void add_values(Softmax (&softmax)[Tiles], const Weights (&weights)[Tiles], const char* stage) {
    const auto add = [&](int key, int column, const uint32(&b)[4]) {
#pragma unroll
      for (int i = 0; i < Tiles; ++i) multiply_16<T>(softmax[i].sums + column / 2, weights[i][key / kSummed<T>], b);
    };
    if constexpr (is_half<T>) {
      for_each_square_of_values<Keys, kPadded<Config::kValueSize>>(stage + KeyRows::kBytes, add);
    } else {
      for_each_strip_of_float_values<Keys, kPadded<Config::kValueSize>>(stage + KeyRows::kBytes, add);
    }
  }

 private:
  template <class Rows, int Size, int Threads>
  static OG_INLINE void fetch_rows(char* to, const Operand<T, Index>& operand, Place<Index> first, int count) {
    constexpr int kRuns = kHalves<T, Size> / 8, kLanes = 16 / sizeof(T);
    const T* start = operand.row(first);
#pragma unroll
    for (int pass = 0; pass < Keys * kRuns; pass += Threads) {
      const uint32 run = pass + threadIdx.x % Threads, row = run / kRuns, column = run % kRuns * kLanes;
      if (Keys * kRuns % Threads != 0 && row >= Keys) break;
      const bool exists = int(row) < count && column < Size;
      mma::copy_async(to + Rows::offset(row, run % kRuns * 8), start + (exists ? row * operand.row_stride + column : 0),
                      exists);
    }
  }
};

}  // namespace og::attention
