// The product of packed.cuh for half types, on the tensor cores of sm_80 and later, and in the emulator.
//
// A warp takes 32 columns, whose codes go from global memory straight to its registers. The order of a sum's terms is
// free, so in each step of 128 a lane takes 32 neighbouring ones, and the weights serve as they are stored. They are
// the instruction's left operand, so that rows come in eights. The depth is a multiple of 32, the columns of 8, and the
// rows of A and of the codes are aligned for vectors. `Config` also has:
//
//   kRows                      the tile's, a multiple of 8
//   kWarpColumns, kWarpDepth   how many warps lie side by side, and how many share each sum. A round is a step of each
//   kStages                    the rounds of A that shared memory holds
//   kAhead                     the rounds of weights that are on their way to a warp's registers
//   kWeightsAreConstant        they may be read before the kernel ahead has ended
#pragma once
#include "mma.cuh"
#include "quantised/packed.cuh"

namespace og::quantised {
namespace packed_detail {

constexpr int kStep = 128;
using Eight = Vector<uint32, 4>;  ///< elements of A

/// Of words that each hold two numbers of the half type T: a * b + c.
template <class T>
OG_INLINE uint32 multiply_add_pairs(uint32 a, uint32 b, uint32 c) {
#ifdef __CUDA_ARCH__
  uint32 result;
  if constexpr (is_same<T, float16>) {
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  } else {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  }
  return result;
#else
  const auto of = [&](int half) {
    return fmaf(mma::unpack<T>(a, half), mma::unpack<T>(b, half), mma::unpack<T>(c, half));
  };
  return mma::pack<T>(of(0), of(1));
#endif
}

/// (word & mask) | bits, which the compiler would make two instructions.
OG_INLINE uint32 masked_into(uint32 word, uint32 mask, uint32 bits) {
#ifdef __CUDA_ARCH__
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(word) : "r"(mask), "r"(bits));
  return word;
#else
  return (word & mask) | bits;
#endif
}

/// Weights are read once, so they should not push the activations out of the caches.
template <int Words>
OG_INLINE Vector<uint32, Words> read_once(const uint8* bytes) {
#ifdef __CUDA_ARCH__
  if constexpr (Words % 4 == 0) {
    Vector<uint32, Words> words;
    uint64 policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
#pragma unroll
    for (int i = 0; i < Words; i += 4) {
      asm volatile("ld.global.nc.L1::no_allocate.L2::cache_hint.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
                   : "=r"(words[i]), "=r"(words[i + 1]), "=r"(words[i + 2]), "=r"(words[i + 3])
                   : "l"(bytes + 4 * i), "l"(policy));
    }
    return words;
  }
#endif
  return *reinterpret_cast<const Vector<uint32, Words>*>(bytes);
}

/// A lane's 32 weights of one column. They come out in pairs, whose codes lie at the same place in a word's two halves.
template <class Config>
struct Run {
  using W = Weights<Config>;
  using Element = typename Config::Element;
  static constexpr int kBlocks = Config::kBlock < 32 ? 2 : 1, kApart = W::kPerWord / 2;

  Vector<uint32, W::kBits> words;
  typename W::Block blocks[kBlocks];

  /// The step of a pair's first weight. That of its second is kApart more.
  static OG_INLINE constexpr int first_of(int pair) { return pair / kApart * W::kPerWord + pair % kApart; }

  /// Rounded to Element. The run starts at step `k`.
  OG_INLINE uint32 pair(int number, typename Config::Index k) const {
    constexpr int kMantissa = is_same<Element, float16> ? 10 : 7, kBias = is_same<Element, float16> ? 15 : 127;
    const int which = number / 8 % kBlocks, at = number % kApart;
    const uint32 word = words[number / kApart];
    const typename W::Block block = blocks[which];
    k += 16 * which;
    if constexpr (Config::kZeros == Zeros::Real || W::kBits > kMantissa) {
      return mma::pack<Element>(W::unpack(word, at, block, k), W::unpack(word, at + kApart, block, k));
    } else {
      // Set into the mantissa of the right power of two, a code counts in ones wherever it lies. So does the zero
      // point.
      constexpr uint32 kBoth = 0x10001U, kSigns = 0x8000U * kBoth, kOnes = (kBias << kMantissa) * kBoth;
      const int place = at * W::kBits % (kMantissa > 8 ? 8 : W::kBits);
      const uint32 power = uint32(kBias + kMantissa - place) * (kBoth << kMantissa);
      const uint32 codes = masked_into(word >> (at * W::kBits - place), W::kMask * kBoth << place, power);
      const uint32 zeros = W::whole_zero(block, k) * (kBoth << place) + (power | kSigns);
      return multiply_add_pairs<Element>(multiply_add_pairs<Element>(codes, kOnes, zeros), block.scale.bits * kBoth,
                                         kSigns);
    }
  }
};

template <class Config>
class Tile {
  using Index = typename Config::Index;
  using Column = Run<Config>;
  static constexpr int kRows = Config::kRows, kColumns = 32 * Config::kWarpColumns;
  static constexpr int kStages = Config::kStages, kAhead = Config::kAhead;
  static constexpr int kRound = kStep * Config::kWarpDepth, kThreads = kColumns * Config::kWarpDepth;

 public:
  union Shared {
    Eight stages[kStages][kRows][kRound / 8];
    alignas(16) float partials[Config::kWarpDepth][kRows][kColumns + 4];
  };

  OG_INLINE Tile(const PackedProduct<Config>& in, Shared& shared, Index top, Index left)
      : in_(in), shared_(shared), top_(top), left_(left) {}

  OG_INLINE void sum() {
    const uint32 rounds = product::tiles_in(in_.depth, kRound);
    if constexpr (!Config::kWeightsAreConstant) wait_for_previous_kernel();
    Column ring[kAhead + 1][4];
#pragma unroll
    for (int round = 0; round < kAhead; ++round) fetch(ring[round], round);
    if constexpr (Config::kWeightsAreConstant) wait_for_previous_kernel();
#pragma unroll
    for (int round = 0; round + 1 < kStages; ++round) copy(round);
#pragma unroll 1
    for (uint32 first = 0; first < rounds; first += kAhead + 1) {
#pragma unroll
      for (int i = 0; i <= kAhead; ++i) {
        const uint32 round = first + i;
        if (round >= rounds) break;
        fetch(ring[(i + kAhead) % (kAhead + 1)], round + kAhead);
        mma::wait_for_copies<kStages - 2>();
        __syncthreads();
        copy(round + kStages - 1);
        add(ring[i], round);
      }
    }
  }

  template <class Epilogue>
  OG_INLINE void finish(const Epilogue& epilogue) {
    static_assert(Epilogue::kLanes == 8);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      shared_.partials[warp_step()][i / 8 * 8 + 2 * t() + i % 2][own_column(i % 8 / 2)] =
          sums_[i / 8][i % 8 / 4][i % 4];
    }
    __syncthreads();
#pragma unroll 1
    for (uint32 at = threadIdx.x; at < kRows * kColumns / 8; at += kThreads) {
      const uint32 row = at / (kColumns / 8), column = at % (kColumns / 8) * 8;
      if (top_ + row >= in_.rows || left_ + column >= in_.columns) continue;
      const Place<Index> place{0, 0, top_ + row};
      const Index chunk = (left_ + column) / 8;
      const auto columns = epilogue.load_columns(chunk);
      const auto loaded = epilogue.load(place, chunk);
      float sums[1][8] = {};
#pragma unroll
      for (int from = 0; from < Config::kWarpDepth; ++from) {
        const auto partial = *reinterpret_cast<const Vector<float, 8>*>(&shared_.partials[from][row][column]);
#pragma unroll
        for (int j = 0; j < 8; ++j) sums[0][j] += partial[j];
      }
      epilogue.finish(place, chunk, columns, loaded, sums);
    }
  }

 private:
  static OG_INLINE uint32 g() { return threadIdx.x % 32 / 4; }
  static OG_INLINE uint32 t() { return threadIdx.x % 4; }
  static OG_INLINE uint32 warp_step() { return threadIdx.x / 32 % Config::kWarpDepth; }
  static OG_INLINE uint32 own_column(int j) { return threadIdx.x / 32 / Config::kWarpDepth * 32 + 8 * j + g(); }
  static OG_INLINE Index own_step(uint32 round) { return Index(round) * kRound + warp_step() * kStep + 32 * t(); }

  /// Where the lanes t keep a quarter of their run of A. What two rows' lanes read or write at once lies in different
  /// banks.
  OG_INLINE Eight& staged(uint32 round, uint32 row, uint32 step, uint32 t, uint32 quarter) const {
    return shared_.stages[round % kStages][row][16 * step + ((4 * t + quarter) ^ (t / 2 * 2) ^ (row % 2))];
  }

  OG_INLINE void copy(uint32 round) const {
    const uint32 run = threadIdx.x % (kRound / 8);
    const Index k = Index(round) * kRound + 8 * run;
    if (Index(round) * kRound < in_.depth) {
#pragma unroll
      for (int first = 0; first < kRows; first += kThreads / (kRound / 8)) {
        const uint32 row = first + threadIdx.x / (kRound / 8);
        const bool exists = top_ + row < in_.rows && k < in_.depth;
        mma::copy_async(&staged(round, row, run / 16, run % 16 / 4, run % 4),
                        exists ? in_.a.address(0, top_ + row, k) : in_.a.data, exists);
      }
    }
    mma::commit_copies();
  }

  OG_INLINE void fetch(Column (&columns)[4], uint32 round) const {
    const Index k = own_step(round);
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const Index n = minimum<Index>(left_ + own_column(j), in_.columns - 1);
      columns[j] = {};
      if (k >= in_.depth) continue;
      columns[j].words = read_once<Config::kBits>(in_.weights.codes.address(0, n, 0) + k / Column::W::kPerByte);
#pragma unroll
      for (int block = 0; block < Column::kBlocks; ++block)
        columns[j].blocks[block] = in_.weights.block(k + 16 * block, n);
    }
  }

  OG_INLINE void add(const Column (&columns)[4], uint32 round) {
    // The pairs that are unpacked together. With 2 bits, one spans two quarters of the run.
    constexpr int kPairs = Column::kApart > 4 ? 8 : 4;
#pragma unroll
    for (int first = 0; first < 16; first += kPairs) {
      uint32 weights[kPairs / 2][2][4];
#pragma unroll
      for (int i = 0; i < 4 * kPairs; ++i)
        weights[i / 8][i % 4 / 2][i % 8 / 4 * 2 + i % 2] = columns[i % 4].pair(first + i / 4, own_step(round));
#pragma unroll
      for (int i = 0; i < kRows / 8; ++i) {
        Eight quarters[kPairs / 4];
#pragma unroll
        for (int q = 0; q < kPairs / 4; ++q) quarters[q] = staged(round, 8 * i + g(), warp_step(), t(), first / 4 + q);
        const auto pair = [&](int number) {
          const int low = Column::first_of(number), high = low + Column::kApart;
          const uint32 a = quarters[low / 8][low % 8 / 2], b = quarters[high / 8][high % 8 / 2];
#ifdef __CUDA_ARCH__
          return __byte_perm(a, b, low % 2 == 0 ? 0x5410 : 0x7632);
#else
          return low % 2 == 0 ? (a & 0xffffU) | b << 16 : a >> 16 | (b & 0xffff0000U);
#endif
        };
#pragma unroll
        for (int p = 0; p < kPairs; p += 2) {
#pragma unroll
          for (int half = 0; half < 2; ++half)
            mma::multiply<typename Config::Element>(sums_[i][half], weights[p / 2][half], pair(p), pair(p + 1));
        }
      }
    }
  }

  const PackedProduct<Config>& in_;
  Shared& shared_;
  Index top_, left_;
  float sums_[kRows / 8][2][4] = {};
};

}  // namespace packed_detail

template <class Config>
constexpr int kPackedSharedBytes = sizeof(typename packed_detail::Tile<Config>::Shared);

/// Blocks that follow each other take the same columns, so that L2 serves the weights to all but the first.
template <class Config, class Epilogue>
OG_INLINE void packed_with_mma(const PackedProduct<Config>& in, const Epilogue& epilogue) {
  using Index = typename Config::Index;
  using Tile = packed_detail::Tile<Config>;
  extern __shared__ __align__(1024) char packed_memory[];
  const uint32 down = product::tiles_in(in.rows, Config::kRows);
  Tile tile(in, *reinterpret_cast<typename Tile::Shared*>(packed_memory), Index(blockIdx.x % down) * Config::kRows,
            Index(blockIdx.x / down) * (32 * Config::kWarpColumns));
  tile.sum();
  let_next_kernel_start();
  tile.finish(epilogue);
}

}  // namespace og::quantised
