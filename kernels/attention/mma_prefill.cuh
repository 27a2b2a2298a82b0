// Attention on the tensor cores of sm_80 and later. A block's four warps share two stages of keys and values.
// Float32 is multiplied in TF32.
//
// Beyond the common ones, `Config` has `kKeys` (in a stage; a multiple of 16) and `kRowTiles` (1 or 2), the number of
// tiles of 16 queries that a warp has.
#pragma once

#include "attention/warp_products.cuh"
#include "overlap.cuh"

namespace og::attention {

/// Takes `batch * heads * ceil(queries / (64 * kRowTiles))` blocks of 128 threads, and two stages of dynamic shared
/// memory, or one if that holds all keys.
template <class Config, class Score, class Epilogue, class T, class Index>
OG_INLINE void with_mma(const Sizes<Index>& sizes, const Operands<T, Index>& operands, const TileStates<Index>& states,
                        const Score& score, const Epilogue& epilogue) {
  constexpr int kKeys = Config::kKeys, kTiles = Config::kRowTiles, kRows = 64 * kTiles;
  using Stage = KeyStage<Config, kKeys>;
  using Tile = KeyTile<Index, kKeys>;
  extern __shared__ __align__(1024) char attention_stages[];

  // Under a mask that varies with the query, such as a causal one, the last queries of all heads go first.
  const Index matrices = sizes.batch * sizes.heads, row_blocks = count_tiles(sizes.queries, kRows);
  const bool is_uneven = Config::kHasStates && states.row_stride != 0;
  const Index matrix = is_uneven ? blockIdx.x % matrices : blockIdx.x / row_blocks;
  const Index rank = is_uneven ? blockIdx.x / matrices : blockIdx.x % row_blocks;
  const Index batch = matrix / sizes.heads, head = matrix % sizes.heads, block_row = (row_blocks - 1 - rank) * kRows;
  const Index warp_row = block_row + threadIdx.x / 32 * 16 * kTiles;

  wait_for_previous_kernel();
  let_next_kernel_start();
  const Index keys = keys_to_read(score, Place<Index>{batch, head, 0}, sizes.keys);

  const auto state_of = [&](Index row, Index index) {
    const Tile tile{index, keys};
    return states.template of<Config, Score, kKeys>({batch, head, minimum<Index>(row, sizes.queries - 1)}, tile.first(),
                                                    tile.first() + tile.count());
  };
  // Fetches the last tile before `end` that the block sees, and returns its index plus 1, or 0 if there is none.
  const auto fetch_before = [&](Index end, int stage) {
    while (end > 0 && state_of(block_row, end - 1) == TileState::Masked &&
           state_of(block_row + kRows - 1, end - 1) == TileState::Masked) {
      --end;
    }
    if (end > 0) {
      const Tile tile{end - 1, keys};
      Stage::template fetch<128>(attention_stages + stage * Stage::kBytes, operands,
                                 {batch, head / sizes.group, tile.first()}, tile.count());
    }
    mma::commit_copies();
    return end;
  };

  Halves<Index> rows[kTiles];
  typename Stage::Queries queries[kTiles];
#pragma unroll
  for (int i = 0; i < kTiles; ++i) {
    rows[i] = Halves<Index>::from({batch, head, warp_row + 16 * i}, sizes.queries);
    queries[i].load(operands.queries, rows[i]);
  }

  typename Stage::Softmax softmax[kTiles];
  bool is_first = true;
  Index end = fetch_before(count_tiles(keys, kKeys), 0);
  for (int stage = 0; end > 0; stage ^= 1) {
    const Index index = end - 1;
    const TileState state = state_of(warp_row, index);
    mma::wait_for_copies<0>();
    __syncthreads();
    end = fetch_before(index, stage ^ 1);
    if (state == TileState::Masked || warp_row >= sizes.queries) continue;
    float products[kTiles][kKeys / 2] = {};
    typename Stage::Weights weights[kTiles];
    Stage::multiply_keys(products, queries, attention_stages + stage * Stage::kBytes);
#pragma unroll
    for (int i = 0; i < kTiles; ++i) {
      softmax[i].weigh(products[i], weights[i], score, rows[i], Tile{index, keys, state == TileState::Mixed}, is_first,
                       [] {});
    }
    Stage::add_values(softmax, weights, attention_stages + stage * Stage::kBytes);
    is_first = false;
  }
  if (warp_row >= sizes.queries) return;
#pragma unroll
  for (int i = 0; i < kTiles; ++i) softmax[i].template finish<Score>(rows[i], epilogue);
}

}  // namespace og::attention
