// The online softmax of a warp's 16 queries, in the register layout that mma and wgmma share.
//
// Element 4 j + i of an array of sums is in row lane / 4 + 8 (i / 2), and column 8 j + 2 (lane % 4) + i % 2. So a
// thread has two rows, its "halves", and shares them with the rest of its quad.
#pragma once

#include "attention/problem.cuh"
#include "mma.cuh"

namespace og::attention {

constexpr float kLog2E = 1.4426950408889634f;

/// Tensor cores take 16 columns at a time, so a head is padded with zeros.
template <int Size>
constexpr int kPadded = (Size + 15) / 16 * 16;

/// The keys that one instruction sums over: 16 of a half type, or 8 in TF32.
template <class T>
constexpr int kSummed = 32 / sizeof(T);

/// The weight of `score` in a row whose maximum is `peak`. Subtracting first is right even for the lowest float.
OG_INLINE float weight_of(float score, float peak) { return normal_exp2((score - peak) * kLog2E); }

/// A thread's two queries. One that does not exist has the place of one that does.
template <class Index>
struct Halves {
  Place<Index> at[2];
  bool exists[2];

  /// For the warp whose 16 neighbouring rows start at `first`.
  static OG_INLINE Halves from(Place<Index> first, Index queries) {
    const Index upper = first.row + threadIdx.x % 32 / 4, lower = upper + 8;
    return {{{first.batch, first.head, minimum<Index>(upper, queries - 1)},
             {first.batch, first.head, minimum<Index>(lower, queries - 1)}},
            {upper < queries, lower < queries}};
  }
};

/// The keys from `Keys * index` on, of `keys` in all.
template <class Index, int Keys>
struct KeyTile {
  Index index, keys;
  bool is_mixed;  ///< whether the formula applies. The same for the whole warp

  OG_INLINE Index first() const { return index * Keys; }
  OG_INLINE int count() const { return keys % Keys == 0 ? Keys : int(minimum<Index>(keys - first(), Keys)); }
};

template <class T, int ValueSize>
struct OnlineSoftmax {
  static constexpr int kSums = kPadded<ValueSize> / 2;

  float peaks[2] = {kNoPeak, kNoPeak};  ///< a score of the row, at most ln(kWeightLimit) below its maximum
  float totals[2] = {};                 ///< of this thread's columns alone
  float sums[kSums] = {};

  /// Turns a tile's products into weights, as the A operand of the product with the values. `await_products` is called
  /// once before `products` or `sums` are touched, and after the loads of masks and biases have been issued.
  template <class Score, class Index, int Keys, class Await>
  OG_INLINE void weigh(float (&products)[Keys / 2], uint32 (&weights)[Keys / kSummed<T>][4], const Score& score,
                       const Halves<Index>& rows, KeyTile<Index, Keys> tile, bool is_first, Await await_products) {
    if (Score::kHasFormula && tile.is_mixed) {
      if constexpr (Score::kHasFormula) apply_formula(products, score, rows, tile, await_products);
    } else {
      await_products();
      if (!is_first && tile.count() == Keys && weigh_with_old_peaks(products, weights, score.scale)) return;
#pragma unroll
      for (float& product : products) product = multiply(product, score.scale);
    }
    if (tile.count() < Keys) hide_from(products, tile.count());
    raise_peaks(products);
    float added[2];
    exponentiate(products, weights, added, [&](float value, int half) { return weight_of(value, peaks[half]); });
    totals[0] += added[0];
    totals[1] += added[1];
  }

  OG_INLINE float row_total(int half) const {
    const float pair = totals[half] + __shfl_xor_sync(~0U, totals[half], 1);
    return pair + __shfl_xor_sync(~0U, pair, 2);
  }

  /// The state as `float4`s that lie `Stride` apart, for a thread with the same rows and columns to absorb.
  static constexpr int kPartialVectors = kSums / 4 + 1;

  template <int Stride>
  OG_INLINE void save(float4* to) const {
    to[0] = {peaks[0], peaks[1], totals[0], totals[1]};
#pragma unroll
    for (int i = 0; i < kSums; i += 4) to[(i / 4 + 1) * Stride] = {sums[i], sums[i + 1], sums[i + 2], sums[i + 3]};
  }

  template <int Stride>
  OG_INLINE void absorb(const float4* from) {
    const float4 other = from[0];
    float own_fades[2], other_fades[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float other_peak = half == 0 ? other.x : other.y, peak = fmaxf(peaks[half], other_peak);
      own_fades[half] = weight_of(peaks[half], peak);
      other_fades[half] = weight_of(other_peak, peak);
      peaks[half] = peak;
      totals[half] = totals[half] * own_fades[half] + (half == 0 ? other.z : other.w) * other_fades[half];
    }
#pragma unroll
    for (int i = 0; i < kSums; i += 4) {
      const float4 part = from[(i / 4 + 1) * Stride];
      sums[i] = sums[i] * own_fades[0] + part.x * other_fades[0];
      sums[i + 1] = sums[i + 1] * own_fades[0] + part.y * other_fades[0];
      sums[i + 2] = sums[i + 2] * own_fades[1] + part.z * other_fades[1];
      sums[i + 3] = sums[i + 3] * own_fades[1] + part.w * other_fades[1];
    }
  }

  /// Hands the result, rounded to T, to the epilogue.
  template <class Score, class Index, class Epilogue>
  OG_INLINE void finish(const Halves<Index>& rows, const Epilogue& epilogue) const {
    static_assert(Epilogue::kLanes == 8 && ValueSize % 8 == 0);
    // All shuffles come before the first branch, so that their latencies overlap.
    constexpr int kChunks = (ValueSize + 31) / 32, kWords = sizeof(T) / 2;  // of a pair
    uint32 words[2][kChunks * kWords][4] = {};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float total = row_total(half), reciprocal = __fdividef(1, total);
      const uint32 kept_bits = is_zero_row<Score>(total) ? 0 : ~0U;
#pragma unroll
      for (int run = 0; run < ValueSize / 8; ++run) {
        const float* pair = sums + 4 * run + 2 * half;
        if constexpr (is_half<T>) {
          words[half][run / 4][run % 4] = mma::pack<T>(pair[0] * reciprocal, pair[1] * reciprocal) & kept_bits;
        } else {
          words[half][run / 4 * 2][run % 4] = __float_as_uint(pair[0] * reciprocal) & kept_bits;
          words[half][run / 4 * 2 + 1][run % 4] = __float_as_uint(pair[1] * reciprocal) & kept_bits;
        }
      }
#pragma unroll
      for (auto& four : words[half]) transpose_quad(four);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (!rows.exists[half]) continue;
#pragma unroll
      for (int own = 0; own < kChunks; ++own) {
        const Index chunk = 4 * own + threadIdx.x % 4;
        if (ValueSize % 32 != 0 && chunk >= ValueSize / 8) break;
        float result[1][8];
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          if constexpr (is_half<T>) {
            result[0][i] = mma::unpack<T>(words[half][own][i / 2], i % 2);
          } else {
            result[0][i] = __uint_as_float(words[half][2 * own + i % 2][i / 2]);
          }
        }
        const Place<Index> at = rows.at[half];
        epilogue.finish(at, chunk, epilogue.load_columns(chunk), epilogue.load(at, chunk), result);
      }
    }
  }

 private:
  /// Fits float16.
  static constexpr float kWeightLimit = 0x1p15f;

  /// The usual case after a row's first tile needs neither a maximum nor a rescaling: a weight that grew too large
  /// shows in the total. Returns false, with nothing added, if one did.
  template <int Count>
  OG_INLINE bool weigh_with_old_peaks(const float (&products)[Count], uint32 (&weights)[2 * Count / kSummed<T>][4],
                                      float scale) {
    const float factor = scale * kLog2E, shifts[2] = {-peaks[0] * kLog2E, -peaks[1] * kLog2E};
    float added[2];
    exponentiate(products, weights, added,
                 [&](float product, int half) { return normal_exp2(fmaf(product, factor, shifts[half])); });
    if (!__all_sync(~0U, added[0] + added[1] <= kWeightLimit)) return false;
    totals[0] += added[0];
    totals[1] += added[1];
    return true;
  }

  template <int Count, class Weight>
  static OG_INLINE void exponentiate(const float (&values)[Count], uint32 (&weights)[2 * Count / kSummed<T>][4],
                                     float (&added)[2], Weight weight) {
#pragma unroll
    for (int i = 0; i < Count; i += 2) {
      const int half = i / 2 % 2;
      const float even = weight(values[i], half), odd = weight(values[i + 1], half);
      added[half] = i < 4 ? even + odd : added[half] + (even + odd);
      if constexpr (is_half<T>) {
        weights[i / 8][i / 2 % 4] = mma::pack<T>(even, odd);
      } else {
        // The sum's steps t and t + 4 are then keys 2 t and 2 t + 1, and the values are read in that order.
        weights[i / 4][half] = mma::to_tf32(even);
        weights[i / 4][2 + half] = mma::to_tf32(odd);
      }
    }
  }

  template <class Score, class Index, int Keys, class Await>
  static OG_INLINE void apply_formula(float (&products)[Keys / 2], const Score& score, const Halves<Index>& rows,
                                      KeyTile<Index, Keys> tile, Await await_products) {
    constexpr int kLanes = Score::kLanes, kChunks = Keys / 2 / kLanes;
    // Loads that are issued early may take as many registers as the products.
    constexpr int kFitting = 2 * Keys / int(sizeof(typename Score::Loaded));
    constexpr int kEarly = kFitting < 1 ? 1 : kFitting < kChunks ? kFitting : kChunks;
    const Index first = tile.index * (Keys / kLanes) + threadIdx.x % 4 * (2 / kLanes);
    const Index last = tile.keys % Keys == 0 ? ~Index(0) : (tile.keys - 1) / kLanes;
    const auto chunk_of = [&](int i) { return minimum<Index>(first + (i / 4 * 8 + i % 2) / kLanes, last); };
    typename Score::Loaded early[kEarly];
#pragma unroll
    for (int i = 0; i < kEarly * kLanes; i += kLanes) early[i / kLanes] = score.load(rows.at[i / 2 % 2], chunk_of(i));
    await_products();
#pragma unroll
    for (int i = 0; i < Keys / 2; i += kLanes) {
      const Place<Index> at = rows.at[i / 2 % 2];
      float chunk[kLanes];
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) chunk[lane] = products[i + lane];
      score.apply(at, chunk_of(i), i / kLanes < kEarly ? early[i / kLanes] : score.load(at, chunk_of(i)), chunk);
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) products[i + lane] = chunk[lane];
    }
  }

  template <int Count>
  static OG_INLINE void hide_from(float (&scores)[Count], int end) {
    const int own_end = end - int(threadIdx.x % 4 * 2);
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      if (i / 4 * 8 + i % 2 >= own_end) scores[i] = hidden_score();
    }
  }

  template <int Count>
  OG_INLINE void raise_peaks(const float (&scores)[Count]) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float even = peaks[half], odd = scores[2 * half + 1];
#pragma unroll
      for (int i = 2 * half; i < Count; i += 4) {
        even = fmaxf(even, scores[i]);
        if (i >= 4) odd = fmaxf(odd, scores[i + 1]);
      }
      float peak = fmaxf(even, odd);
      peak = fmaxf(peak, __shfl_xor_sync(~0U, peak, 1));
      peak = fmaxf(peak, __shfl_xor_sync(~0U, peak, 2));
      const float fade = weight_of(peaks[half], peak);
      peaks[half] = peak;
      totals[half] *= fade;
#pragma unroll
      for (int i = 2 * half; i < kSums; i += 4) {
        sums[i] *= fade;
        sums[i + 1] *= fade;
      }
    }
  }

  /// Word i of the quad's lane t becomes word t of its lane i.
  static OG_INLINE void transpose_quad(uint32 (&words)[4]) {
#pragma unroll
    for (int bit = 1; bit < 4; bit *= 2) {
      const bool is_upper = (threadIdx.x & bit) != 0;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if ((i & bit) != 0) continue;
        const uint32 traded = __shfl_xor_sync(~0U, is_upper ? words[i] : words[i | bit], bit);
        words[i] = is_upper ? traded : words[i];
        words[i | bit] = is_upper ? words[i | bit] : traded;
      }
    }
  }
};

}  // namespace og::attention
