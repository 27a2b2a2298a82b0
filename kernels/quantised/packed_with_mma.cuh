// The product of packed.cuh for half types, on the tensor cores of sm_80 and later, and in the emulator.
//
// The order of a sum's terms is free, so in each step of 128 a lane takes 32 neighbouring ones, and the weights serve
// as they are stored. They are the instruction's left operand, so that rows come in eights. They pass through shared
// memory, since the assembler gives all loads into registers one counter, and would wait for the newest. The depth is a
// multiple of 32, the columns of 8, and the rows of A and of the codes are aligned for vectors. `Config` also has:
//
//   kRows                      the tile's: 2, or a multiple of 8
//   kLaneColumns               2 or 4. A warp takes eight times as many
//   kWarpColumns, kWarpDepth   how many warps lie side by side, and how many share each sum. A round is a step of each
//   kStages                    the rounds that shared memory holds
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

/// The low (0) or high (1) halves of two words.
OG_INLINE uint32 halves_of(uint32 a, uint32 b, int half) {
#ifdef __CUDA_ARCH__
  return __byte_perm(a, b, half == 0 ? 0x5410 : 0x7632);
#else
  return half == 0 ? (a & 0xffffU) | b << 16 : a >> 16 | (b & 0xffff0000U);
#endif
}

/// Keeps a value in its register. The assembler would sooner compute it again in every round.
template <class T>
OG_INLINE T held(T value) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(T) == 8) {
    return T(__cvta_global_to_generic(__shfl_sync(~0U, uint64(__cvta_generic_to_global(value)), threadIdx.x % 32)));
  } else {
    return __shfl_sync(~0U, value, threadIdx.x % 32);
  }
#else
  return value;
#endif
}

/// Weights are read once, so they should not push the activations out of L2.
template <class Words>
OG_INLINE void copy_once(Words* target, const uint8* source) {
  constexpr int kBytes = sizeof(Words) < 16 ? sizeof(Words) : 16;
#pragma unroll
  for (int at = 0; at < sizeof(Words); at += kBytes) {
    char* to = reinterpret_cast<char*>(target) + at;
#ifdef __CUDA_ARCH__
    if constexpr (kBytes == 16) {
      uint64 policy;
      asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
      asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                   "l"(source + at), "l"(policy)
                   : "memory");
      continue;
    }
#endif
    mma::copy_async<kBytes>(to, source + at);
  }
}

/// A lane's 32 weights of one column. They come out in pairs, whose codes lie at the same place in a word's two halves.
template <class Config>
struct Run {
  using W = Weights<Config>;
  using Element = typename Config::Element;
  using Words = Vector<uint32, W::kBits>;
  static constexpr int kBlocks = Config::kBlock < 32 ? 2 : 1, kApart = W::kPerWord / 2;
  static constexpr int kMantissa = is_same<Element, float16> ? 10 : 7, kBias = is_same<Element, float16> ? 15 : 127;
  static constexpr bool kInPairs = Config::kZeros != Zeros::Real && W::kBits <= kMantissa;
  /// With two rows, each lane's run has results of its own, so one scale can serve all its weights.
  static constexpr bool kScalesSums = Config::kRows == 2 && kInPairs && kBlocks == 1;

  Words words;
  typename W::Block blocks[kBlocks];

  /// The step of a pair's first weight. That of its second is kApart more.
  static OG_INLINE constexpr int first_of(int pair) { return pair / kApart * W::kPerWord + pair % kApart; }

  /// Rounded to Element. The run starts at step `k`.
  OG_INLINE uint32 pair(int number, typename Config::Index k) const {
    const int which = number / 8 % kBlocks, at = number % kApart;
    const uint32 word = words[number / kApart];
    const typename W::Block block = blocks[which];
    k += 16 * which;
    if constexpr (kInPairs) {
      // Set into the mantissa of the right power of two, a code counts in ones wherever it lies. So does the zero
      // point.
      constexpr uint32 kBoth = 0x10001U, kSigns = 0x8000U * kBoth, kOnes = (kBias << kMantissa) * kBoth;
      const int place = at * W::kBits % (kMantissa > 8 ? 8 : W::kBits);
      const uint32 power = uint32(kBias + kMantissa - place) * (kBoth << kMantissa);
      const uint32 codes = masked_into(word >> (at * W::kBits - place), W::kMask * kBoth << place, power);
      const uint32 zeros = W::whole_zero(block, k) * (kBoth << place) + (power | kSigns);
      const uint32 centred = multiply_add_pairs<Element>(codes, kOnes, zeros);
      return kScalesSums ? centred : multiply_add_pairs<Element>(centred, block.scale.bits * kBoth, kSigns);
    } else {
      return mma::pack<Element>(W::unpack(word, at, block, k), W::unpack(word, at + kApart, block, k));
    }
  }
};

template <class Config>
class Tile {
  using Index = typename Config::Index;
  using Element = typename Config::Element;
  using Column = Run<Config>;
  using W = Weights<Config>;
  static constexpr int kOwn = Config::kLaneColumns;
  static constexpr int kRows = Config::kRows, kColumns = 8 * kOwn * Config::kWarpColumns, kDown = (kRows + 7) / 8;
  static constexpr int kStages = Config::kStages;
  static constexpr int kRound = kStep * Config::kWarpDepth, kThreads = 32 * Config::kWarpColumns * Config::kWarpDepth;
  static constexpr int kRuns = kRound / 8;
  static constexpr int kPass = kThreads / kRuns;  ///< the rows of A that the block copies at once

 public:
  /// A step of a row has the first quarters of the four lanes' runs, then their second ones, and so on. The padding
  /// puts the next row in other banks. After a tile of two rows comes one of zeros.
  struct Stage {
    Eight a[kRows == 2 ? 3 : kRows][kRuns + 4];
    typename Column::Words codes[kOwn][kThreads];
  };
  union Shared {
    Stage stages[kStages];
    alignas(16) float partials[Config::kWarpDepth][kRows][kColumns + 4];
  };

  OG_INLINE Tile(const PackedProduct<Config>& in, Shared& shared, Index top, Index left)
      : in_(in), shared_(shared), top_(top), left_(left), step_(held(warp_step() * kStep + 32 * t())) {
    const uint32 row = threadIdx.x / kRuns, slot = threadIdx.x % kRuns;
    a_step_ = held(slot / 16 * kStep + slot % 4 * 32 + slot % 16 / 4 * 8);
    a_ = held(in.a.address(0, top + row, 0) + a_step_);
    a_rows_ = held(top + row < in.rows ? uint32(minimum<Index>(in.rows - top - row, kRows)) : 0);
    a_target_ = held(row * (kRuns + 4) + slot);
    // With only two rows, those of the lanes t stand in for rows 2t and 2t + 1.
    const uint32 own_row = kRows > 2 ? g() : g() / 2 == t() ? g() % 2 : 2;
    a_source_ = held(own_row * (kRuns + 4) + 16 * warp_step() + t());
#pragma unroll
    for (int j = 0; j < kOwn; ++j) {
      const Index n = minimum<Index>(left + own_column(j), in.columns - 1);
      codes_[j] = held(in.weights.codes.address(0, n, 0));
      lines_[j] = in.weights.line(n);
      lines_[j].scales = held(lines_[j].scales);
      if constexpr (Config::kZeros != Zeros::Middle) lines_[j].zeros = held(lines_[j].zeros);
    }
  }

  OG_INLINE void sum() {
    Column next[kOwn] = {};
    if constexpr (!Config::kWeightsAreConstant) wait_for_previous_kernel();
    fetch_blocks(next, step_);
    prefetch_scales();
#pragma unroll
    for (int round = 0; round + 1 < kStages; ++round) copy_codes(shared_.stages[round], round * kRound + step_);
    if constexpr (kRows == 2) {
      for (uint32 at = threadIdx.x; at < kStages * kRuns; at += kThreads)
        shared_.stages[at / kRuns].a[2][at % kRuns] = {};
    }
    if constexpr (Config::kWeightsAreConstant) wait_for_previous_kernel();
#pragma unroll
    for (int round = 0; round + 1 < kStages; ++round) copy_rows(shared_.stages[round], round * kRound);
    uint32 stage = 0, vacant = kStages - 1;
#pragma unroll 1
    for (Index first = 0; first < in_.depth; first += kRound) {
      mma::wait_for_copies<kStages - 2>();
      __syncthreads();
      Column now[kOwn];
#pragma unroll
      for (int j = 0; j < kOwn; ++j) {
        now[j] = next[j];
        now[j].words = shared_.stages[stage].codes[j][threadIdx.x];
      }
      fetch_blocks(next, first + kRound + step_);
      copy_codes(shared_.stages[vacant], first + (kStages - 1) * kRound + step_);
      copy_rows(shared_.stages[vacant], first + (kStages - 1) * kRound);
      add(now, shared_.stages[stage], first + step_);
      vacant = stage;
      stage = stage + 1 == kStages ? 0 : stage + 1;
    }
  }

  template <class Epilogue>
  OG_INLINE void finish(const Epilogue& epilogue) {
    static_assert(Epilogue::kLanes == 8);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 2 * kOwn * kDown; ++i) {
      const int down = i / (2 * kOwn), j = i / 2 % kOwn;
      float sum = sums_[down][j / 2][i % 4];
      if constexpr (kRows == 2) {
        sum += __shfl_xor_sync(~0U, sum, 1);
        sum += __shfl_xor_sync(~0U, sum, 2);
      }
      if (kRows > 2 || t() == 0) shared_.partials[warp_step()][8 * down + 2 * t() + i % 2][own_column(j)] = sum;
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
  static OG_INLINE uint32 own_column(int j) { return (threadIdx.x / 32 / Config::kWarpDepth * kOwn + j) * 8 + g(); }

  /// Of the round that starts at step `first`. Past the depth A is 0, so any finite weights will do there.
  OG_INLINE void copy_rows(Stage& stage, Index first) const {
    if (first < in_.depth && (kPass <= kRows || threadIdx.x < kRows * kRuns)) {
      const uint32 rows = first + a_step_ < in_.depth ? a_rows_ : 0;
#pragma unroll
      for (int more = 0; more < kRows; more += kPass)
        mma::copy_async(stage.a[more] + a_target_, a_ + (first + more * in_.a.row_stride), more < rows);
    }
    mma::commit_copies();
  }

  /// The lane's own, from step `k`.
  OG_INLINE void copy_codes(Stage& stage, Index k) const {
    if (k >= in_.depth) return;
#pragma unroll
    for (int j = 0; j < kOwn; ++j) copy_once(&stage.codes[j][threadIdx.x], codes_[j] + k / W::kPerByte);
  }

  /// Into L2, for they are loaded only one round ahead.
  OG_INLINE void prefetch_scales() const {
#ifdef __CUDA_ARCH__
    constexpr uint32 kShare = kThreads / kColumns, kInSector = 16;
    const Index n = minimum<Index>(left_ + threadIdx.x / kShare, in_.columns - 1);
#pragma unroll 1
    for (Index at = threadIdx.x % kShare * kInSector; at < in_.depth / Config::kBlock; at += kShare * kInSector)
      asm volatile("prefetch.global.L2 [%0];" ::"l"(in_.weights.scales.address(0, n, at)));
#endif
  }

  OG_INLINE void fetch_blocks(Column (&columns)[kOwn], Index k) const {
    if (k >= in_.depth) return;
#pragma unroll
    for (int i = 0; i < kOwn * Column::kBlocks; ++i)
      columns[i % kOwn].blocks[i / kOwn] = lines_[i % kOwn].block(k + 16 * (i / kOwn));
  }

  OG_INLINE void add(const Column (&columns)[kOwn], const Stage& stage, Index k) {
    // The pairs that are unpacked together. With 2 bits, one spans two quarters of the run.
    constexpr int kPairs = Column::kApart > 4 ? 8 : 4;
    float unscaled[kOwn / 2][4] = {};
#pragma unroll
    for (int first = 0; first < 16; first += kPairs) {
      uint32 weights[kPairs / 2][kOwn / 2][4];
#pragma unroll
      for (int i = 0; i < kOwn * kPairs; ++i) {
        const int p = i / kOwn, j = i % kOwn;
        weights[p / 2][j / 2][p % 2 * 2 + j % 2] = columns[j].pair(first + p, k);
      }
#pragma unroll
      for (int i = 0; i < kDown; ++i) {
        Eight quarters[kPairs / 4];
#pragma unroll
        for (int q = 0; q < kPairs / 4; ++q) quarters[q] = (stage.a[8 * i] + a_source_)[first + 4 * q];
        const auto pair = [&](int number) {
          const int low = Column::first_of(number), high = low + Column::kApart;
          return halves_of(quarters[low / 8][low % 8 / 2], quarters[high / 8][high % 8 / 2], low % 2);
        };
#pragma unroll
        for (int p = 0; p < kPairs; p += 2) {
#pragma unroll
          for (int j = 0; j < kOwn / 2; ++j)
            mma::multiply<Element>(Column::kScalesSums ? unscaled[j] : sums_[i][j], weights[p / 2][j], pair(p),
                                   pair(p + 1));
        }
      }
    }
    if constexpr (Column::kScalesSums) {
#pragma unroll
      for (int i = 0; i < 2 * kOwn; ++i)
        sums_[0][i / 4][i % 4] += unscaled[i / 4][i % 4] * widen(columns[i / 2].blocks[0].scale);
    }
  }

  const PackedProduct<Config>& in_;
  Shared& shared_;
  Index top_, left_;
  uint32 step_, a_step_;  ///< within a round, where the lane's run starts, and what it copies of A
  const Element* a_;
  uint32 a_rows_, a_target_, a_source_;
  const uint8* codes_[kOwn];
  typename W::Line lines_[kOwn];
  float sums_[kDown][kOwn / 2][4] = {};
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
            Index(blockIdx.x / down) * (8 * Config::kLaneColumns * Config::kWarpColumns));
  tile.sum();
  let_next_kernel_start();
  tile.finish(epilogue);
}

}  // namespace og::quantised
