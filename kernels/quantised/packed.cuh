// Products of floats with weights of 2, 4 or 8 bits, which are unpacked in registers: out[m][n] = the sum over k of
// A[m][k] * (code[n][k] - zero[n][k / block]) * scale[n][k / block].
//
// `Config` has Element, Index, kBits, kBlock, kZeros and Zero, the type of a stored zero point.
#pragma once
#include "memory.cuh"
#include "overlap.cuh"
#include "product/operands.cuh"

namespace og::quantised {

enum class Zeros { Middle, Packed, Real };

/// Each array has a row for each column of the product. A byte's first code lies in its low bits.
template <class Config>
struct Weights {
  using Element = typename Config::Element;
  using Index = typename Config::Index;
  static constexpr int kBits = Config::kBits, kPerByte = 8 / kBits, kPerWord = 32 / kBits;
  static constexpr uint32 kMask = (1U << kBits) - 1;

  product::Strided<uint8, Index> codes;
  product::Strided<Element, Index> scales;
  product::Strided<typename Config::Zero, Index> zeros;

  /// What a block's weights share, as it lies in memory, so that nothing waits for the load until it is used.
  struct Block {
    Element scale;
    typename Config::Zero zero;
  };

  OG_INLINE Block block(Index k, Index n) const {
    const Index at = k / Config::kBlock;
    Block found{scales(0, n, at), {}};
    if constexpr (Config::kZeros != Zeros::Middle) {
      found.zero = zeros(0, n, Config::kZeros == Zeros::Packed ? at / kPerByte : at);
    }
    return found;
  }

  /// The zero point of the block of step `k`, unless it is real.
  static OG_INLINE uint32 whole_zero(Block block, Index k) {
    if constexpr (Config::kZeros == Zeros::Packed) {
      return block.zero >> k / Config::kBlock % kPerByte * kBits & kMask;
    } else {
      return 1U << (kBits - 1);
    }
  }

  /// The weight of code `number` of `word`, in the block of step `k`.
  static OG_INLINE float unpack(uint32 word, int number, Block block, Index k) {
    // At the top of the mantissa of 2^kBits a code counts in ones, which spares a conversion.
    constexpr float kBase = 1 << kBits;
    const int shift = 23 - kBits - number * kBits;
    const float code =
        __uint_as_float((127U + kBits) << 23 | ((shift >= 0 ? word << shift : word >> -shift) & kMask << (23 - kBits)));
    const float scale = cast<float>(block.scale);
    if constexpr (Config::kZeros == Zeros::Real) {
      return (code - kBase - cast<float>(block.zero)) * scale;
    } else {
      const float zero = kBase + float(whole_zero(block, k));
      // With a scale of a half type both products are exact.
      return is_half<Element> ? fmaf(code, scale, -zero * scale) : (code - zero) * scale;
    }
  }

  /// As an operand of `product::plain`.
  OG_INLINE float operator()(Index /*batch*/, Index k, Index n) const {
    return unpack(codes(0, n, k / kPerByte) >> k % kPerByte * kBits, 0, block(k, n), k);
  }
};

template <class Config>
struct PackedProduct {
  typename Config::Index rows, columns, depth;
  product::Strided<typename Config::Element, typename Config::Index> a;
  Weights<Config> weights;
};

/// With ordinary arithmetic, where the time goes into reading the weights. A block of four warps takes 4 rows by 16
/// columns, and a lane runs of eight steps. With `Config::kInVectors` these are whole and aligned in both operands.
template <class Config, class Epilogue>
OG_INLINE void packed_few_rows(const PackedProduct<Config>& in, const Epilogue& epilogue) {
  using Index = typename Config::Index;
  using W = Weights<Config>;
  constexpr int kRows = 4, kColumns = 4;
  static_assert(Epilogue::kLanes == 1);
  const uint32 lane = threadIdx.x % 32, down = product::tiles_in(in.rows, kRows);
  const Index top = blockIdx.x % down * kRows, left = (Index(blockIdx.x / down) * 4 + threadIdx.x / 32) * kColumns;
  wait_for_previous_kernel();

  float sums[kRows][kColumns] = {};
#pragma unroll 2
  for (Index k = 8 * lane; k < in.depth; k += 8 * 32) {
    float weights[kColumns][8];
#pragma unroll
    for (int j = 0; j < kColumns; ++j) {
      const Index n = minimum<Index>(left + j, in.columns - 1);
      const uint8* bytes = in.weights.codes.address(0, n, k / W::kPerByte);
      Packed<uint8, W::kBits> run{};
      if constexpr (Config::kInVectors) {
        run = load<W::kBits>(bytes, 0);
      } else {
#pragma unroll
        for (int i = 0; i < W::kBits; ++i) run.insert(i, bytes[i]);
      }
      const typename W::Block block = in.weights.block(k, n);
#pragma unroll
      for (int i = 0; i < 8; ++i) weights[j][i] = W::unpack(run.words[i / W::kPerWord], i % W::kPerWord, block, k);
    }
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      if (top + row >= in.rows) break;
      Packed<typename Config::Element, 8> run{};
      if constexpr (Config::kInVectors) run = load<8>(in.a.address(0, top + row, k), 0);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        if (!Config::kInVectors && k + i >= in.depth) break;
        const float x = cast<float>(Config::kInVectors ? run[i] : in.a(0, top + row, k + i));
#pragma unroll
        for (int j = 0; j < kColumns; ++j) sums[row][j] += x * weights[j][i];
      }
    }
  }
  let_next_kernel_start();

  // Lane l finishes result l.
  float own[1][1] = {};
#pragma unroll
  for (int result = 0; result < kRows * kColumns; ++result) {
    if (top + result / kColumns >= in.rows) break;
    float sum = sums[result / kColumns][result % kColumns];
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0U, sum, distance);
    if (lane == result) own[0][0] = sum;
  }
  const Place<Index> at{0, 0, top + lane / kColumns};
  const Index column = left + lane % kColumns;
  if (lane < kRows * kColumns && at.row < in.rows && column < in.columns)
    epilogue.finish(at, column, epilogue.load_columns(column), epilogue.load(at, column), own);
}

}  // namespace og::quantised
