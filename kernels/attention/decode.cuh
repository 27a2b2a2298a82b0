// Attention for a few queries (at most 64) and many keys, whose time goes into reading the keys and values.
//
// The queries of all heads in a group are the rows of one product, so each key is read once for 16 of them. Tiles of
// keys are dealt out to the warps of `splits` blocks. Their results are merged in a fixed order: first within a block,
// and then, if there are several, by `merge_splits`.
//
// Beyond the common ones, `Config` has `kWarps`, `kKeys` (in a tile; 16, 32 or 64) and `kStages` (for each warp).
#pragma once

#include "attention/warp_products.cuh"
#include "memory.cuh"
#include "overlap.cuh"

namespace og::attention {

/// A row's attention over some of its keys.
template <int ValueSize>
struct Partial {
  Vector<float, 8> sums[ValueSize / 8];
  float peak, total;
};

/// A chunk of 8 columns of several partial results together.
struct MergedChunk {
  float peak = kNoPeak, total = 0;
  Vector<float, 8> sums{};

  template <int ValueSize>
  OG_INLINE MergedChunk(const Partial<ValueSize>* parts, uint32 count, uint32 chunk) {
    // Whole batches, so that their loads are in flight together.
    constexpr uint32 kBatch = 8;
    for (uint32 first = 0; first < count; first += kBatch) {
      float peaks[kBatch], totals[kBatch], new_peak = peak;
      Vector<float, 8> part_sums[kBatch];
#pragma unroll
      for (uint32 i = 0; i < kBatch; ++i) {
        const Partial<ValueSize>& part = parts[minimum(first + i, count - 1)];
        peaks[i] = part.peak;
        totals[i] = part.total;
        part_sums[i] = part.sums[chunk];
        new_peak = fmaxf(new_peak, peaks[i]);
      }
      const float fade = weight_of(peak, new_peak);
      peak = new_peak;
      total *= fade;
#pragma unroll
      for (float& sum : sums.lanes) sum *= fade;
#pragma unroll
      for (uint32 i = 0; i < kBatch; ++i) {
        const float weight = first + i < count ? weight_of(peaks[i], peak) : 0.0f;
        total += weight * totals[i];
#pragma unroll
        for (int lane = 0; lane < 8; ++lane) sums[lane] += weight * part_sums[i][lane];
      }
    }
  }

  template <class Score, class Index, class Epilogue>
  OG_INLINE void finish(Place<Index> at, Index chunk, const Epilogue& epilogue) const {
    const float reciprocal = __fdividef(1, total);
    float result[1][8];
#pragma unroll
    for (int lane = 0; lane < 8; ++lane) result[0][lane] = is_zero_row<Score>(total) ? 0.0f : sums[lane] * reciprocal;
    epilogue.finish(at, chunk, epilogue.load_columns(chunk), epilogue.load(at, chunk), result);
  }
};

template <class Config, class Score>
class DecodeBlock {
  using T = typename Config::Element;
  using Index = typename Config::Index;
  using Stage = KeyStage<Config, Config::kKeys>;
  using Tile = KeyTile<Index, Config::kKeys>;
  using Part = Partial<Config::kValueSize>;
  static constexpr int kWarps = Config::kWarps, kStages = Config::kStages, kChunks = Config::kValueSize / 8;
  static_assert(16 * sizeof(Part) <= kStages * Stage::kBytes, "the warps' results take the place of their stages");

 public:
  OG_INLINE DecodeBlock(char* shared, const Sizes<Index>& sizes, Index splits)
      : shared_(shared), sizes_(sizes), splits_(splits), split_(blockIdx.x % splits) {
    const Index rows = sizes.group * sizes.queries, row_tiles = count_tiles(rows, 16);
    const Index matrix = blockIdx.x / splits / row_tiles, key_heads = sizes.heads / sizes.group;
    batch_ = matrix / key_heads;
    key_head_ = matrix % key_heads;
    first_row_ = blockIdx.x / splits % row_tiles * 16;
    rows_ = uint32(minimum<Index>(rows - first_row_, 16));
  }

  /// A warp looks at the states of 32 of its tiles at once, and streams those that it sees through its own stages.
  OG_INLINE void attend(const Operands<T, Index>& operands, const TileStates<Index>& states, const Score& score) {
    const Halves<Index> rows{{place(lane() / 4), place(lane() / 4 + 8)}, {}};
    typename Stage::Queries queries[1];
    queries[0].load(operands.queries, rows);
    char* stages = shared_ + warp() * kStages * Stage::kBytes;
    const Index keys = keys_to_read(score, place(0), sizes_.keys);
    const Index tiles = count_tiles(keys, Config::kKeys), stride = splits_ * kWarps;
    bool is_first = true;
    for (Index first = split_ * kWarps + warp(); first < tiles; first += 32 * stride) {
      const Index own = first + lane() * stride;
      const TileState state = own < tiles ? state_of(states, Tile{own, keys}) : TileState::Masked;
      const uint32 mixed = __ballot_sync(~0U, state == TileState::Mixed);
      uint32 to_attend = __ballot_sync(~0U, state != TileState::Masked), to_fetch = to_attend;
      const auto take = [&](uint32& pending) {
        const int bit = __ffs(pending) - 1;
        pending &= pending - 1;
        return Tile{first + bit * stride, keys, (mixed >> bit & 1U) != 0};
      };
      const auto fetch_next = [&](int stage) {
        if (to_fetch != 0) {
          const Tile tile = take(to_fetch);
          Stage::template fetch<32>(stages + stage * Stage::kBytes, operands, {batch_, key_head_, tile.first()},
                                    tile.count());
        }
        mma::commit_copies();
      };
#pragma unroll 1
      for (int stage = 0; stage < kStages; ++stage) fetch_next(stage);
      for (int stage = 0; to_attend != 0; stage = stage + 1 == kStages ? 0 : stage + 1) {
        float products[1][Config::kKeys / 2] = {};
        typename Stage::Weights weights[1];
        softmax_[0].weigh(products[0], weights[0], score, rows, take(to_attend), is_first, [&] {
          mma::wait_for_copies<kStages - 1>();
          __syncwarp();
          Stage::multiply_keys(products, queries, stages + stage * Stage::kBytes);
        });
        Stage::add_values(softmax_, weights, stages + stage * Stage::kBytes);
        __syncwarp();
        fetch_next(stage);
        is_first = false;
      }
    }
  }

  template <class Epilogue>
  OG_INLINE void merge_warps(Part* partials, const Epilogue& epilogue) {
    Part* parts = reinterpret_cast<Part*>(shared_);
    __syncthreads();
    share(parts);
    __syncthreads();
    for (uint32 i = threadIdx.x; i < rows_ * kChunks; i += 32 * kWarps) {
      const Place<Index> at = place(i / kChunks);
      const MergedChunk merged(parts + i / kChunks * kWarps, kWarps, i % kChunks);
      if (splits_ == 1) {
        merged.finish<Score>(at, Index(i % kChunks), epilogue);
        continue;
      }
      Part& partial = partials[((at.batch * sizes_.heads + at.head) * sizes_.queries + at.row) * splits_ + split_];
      partial.sums[i % kChunks] = merged.sums;
      if (i % kChunks != 0) continue;
      partial.peak = merged.peak;
      partial.total = merged.total;
    }
  }

 private:
  static OG_INLINE uint32 lane() { return threadIdx.x % 32; }
  static OG_INLINE uint32 warp() { return threadIdx.x / 32; }

  /// Rows past the block's last repeat it.
  OG_INLINE Place<Index> place(uint32 row) const {
    const Index packed = first_row_ + minimum(row, rows_ - 1);
    return {batch_, key_head_ * sizes_.group + packed / sizes_.queries, packed % sizes_.queries};
  }

  /// For all the block's heads together.
  OG_INLINE TileState state_of(const TileStates<Index>& states, Tile tile) const {
    const Index first = place(0).head, last = Config::kHasStates && states.head_stride != 0 ? place(15).head : first;
    uint32 bits = 0;
    for (Index head = first; head <= last; ++head) {
      bits |= uint32(states.template of<Config, Score, Config::kKeys>({batch_, head, 0}, tile.first(),
                                                                      tile.first() + tile.count()));
    }
    return TileState(bits);
  }

  /// Leaves the warp's results in `parts[row][warp]`.
  OG_INLINE void share(Part* parts) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float total = softmax_[0].row_total(half);
      const uint32 row = lane() / 4 + 8 * half;
      if (row >= rows_) continue;
      Part& part = parts[row * kWarps + warp()];
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        part.sums[chunk][lane() % 4 * 2] = softmax_[0].sums[4 * chunk + 2 * half];
        part.sums[chunk][lane() % 4 * 2 + 1] = softmax_[0].sums[4 * chunk + 2 * half + 1];
      }
      if (lane() % 4 != 0) continue;
      part.peak = softmax_[0].peaks[half];
      part.total = total;
    }
  }

  char* shared_;
  const Sizes<Index>& sizes_;
  Index splits_, split_, batch_, key_head_, first_row_;
  uint32 rows_;
  typename Stage::Softmax softmax_[1];
};

/// Takes `batch * heads / group * ceil(group * queries / 16) * splits` blocks of `32 * kWarps` threads, with
/// `kWarps * kStages` stages of dynamic shared memory. With one split it gives the result to the epilogue. With more it
/// writes `partials[batch][heads][queries][splits]`, of `4 * kValueSize + 16` bytes each, for `merge_splits`.
template <class Config, class Score, class Epilogue, class T, class Index>
OG_INLINE void decode(const Sizes<Index>& sizes, const Operands<T, Index>& operands, const TileStates<Index>& states,
                      const Score& score, const Epilogue& epilogue, void* partials, uint32 splits) {
  extern __shared__ __align__(1024) char attention_stages[];
  DecodeBlock<Config, Score> block(attention_stages, sizes, splits);
  wait_for_previous_kernel();
  let_next_kernel_start();
  block.attend(operands, states, score);
  block.merge_warps(static_cast<Partial<Config::kValueSize>*>(partials), epilogue);
}

/// Takes a thread for each 8 columns of the result. It has no `Score`, so `Config` gives `kZeroRows`.
template <class Config, class Epilogue, class Index>
OG_INLINE void merge_splits(const Sizes<Index>& sizes, const Epilogue& epilogue, const void* partials, uint32 splits) {
  const Index thread = Index(blockIdx.x) * blockDim.x + threadIdx.x;
  const Index row = thread / (Config::kValueSize / 8), chunk = thread % (Config::kValueSize / 8);
  const Place<Index> at{row / sizes.queries / sizes.heads, row / sizes.queries % sizes.heads, row % sizes.queries};
  let_next_kernel_start();
  wait_for_previous_kernel();
  if (at.batch >= sizes.batch) return;
  const auto* parts = static_cast<const Partial<Config::kValueSize>*>(partials) + row * splits;
  MergedChunk(parts, splits, uint32(chunk)).finish<Config>(at, chunk, epilogue);
}

}  // namespace og::attention
