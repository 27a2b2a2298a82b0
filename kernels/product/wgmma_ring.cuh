// What the loaders and the consumers of with_wgmma.cuh agree on: the ring in shared memory, and the order of the tiles.
#pragma once
#include "hopper.cuh"
#include "product/finisher.cuh"
#include "product/operands.cuh"
#include "product/schedule.cuh"

namespace og::product::wgmma_detail {

using hopper::Barrier;
using hopper::TensorMap;

template <class Config>
struct Shape : Config {
  using Config::kBoxRows, Config::kColumns, Config::kDepth, Config::kGatherers, Config::kGroups, Config::kRows,
      Config::kSplit, Config::kStreams, Config::kTaps, Config::kTeams;

  static constexpr bool kIsTf32 = !is_half<typename Config::Element>;
  static constexpr int kHalves =
      kIsTf32 ? 2 * kDepth : kDepth;                    ///< of a step, since a `SwizzledTile` counts in 16 bits
  static constexpr int kBlocks = kRows / 64 / kGroups;  ///< of 64 rows, for each warpgroup
  static constexpr int kWidth = kStreams * kColumns;
  static constexpr int kMaps = Config::kInterleave == 0 ? kStreams : 1;
  static constexpr int kPanel = kWidth / kMaps % 64 == 0 ? 64 : 32;
  static constexpr int kTeamWarps = 4 * kGroups, kConsumerWarps = kTeams * kTeamWarps;
  static constexpr bool kIsSplit = kSplit > 1, kGathers = kGatherers > 0;
  static constexpr int kLoaderGroups = kGathers ? kGatherers : 1;
  static constexpr bool kHasShortTiles = kBlocks == 2 && !kIsSplit;
  static constexpr int kUnitRows = kHasShortTiles ? kRows / 2 : kRows;

  /// The rows that the gatherers fetch at once, and those that the later taps reach beyond a tile, in whole passes.
  static constexpr int kPassRows = 128 * kLoaderGroups / (kHalves / 8), kHalo = (kTaps - 1) * Config::kDilation;
  static constexpr int kHaloRows = (kHalo + kPassRows - 1) / kPassRows * kPassRows;
  static constexpr int kABoxBytes = kBoxRows * kHalves * 2, kBBoxBytes = kPanel * kHalves * 2;
  static constexpr int kABytes = kRows / 64 * kABoxBytes + kHaloRows * kHalves * 2, kTapBytes = kWidth * kHalves * 2;

  // The loaders give their registers away, unless there are enough for all. Gatherers keep their rows' positions.
  static constexpr int kConsumerGroups = kTeams * kGroups;
  static constexpr bool kMovesRegisters = kConsumerGroups > 1;
  static constexpr int kLoaderRegisters = kConsumerGroups == 2 ? (kGathers ? 88 : 40) : (kGathers ? 64 : 32);
  static constexpr int kAllGroups = kConsumerGroups + kLoaderGroups,
                       kAllRegisters = 512 / kAllGroups / 8 * 8 * kAllGroups;
  static constexpr int kRegisters = kMovesRegisters
                                        ? (kAllRegisters - kLoaderGroups * kLoaderRegisters) / kConsumerGroups
                                    : kGatherers > 1 ? 168
                                                     : 232;
  static constexpr int kSpareRegisters = kRegisters - kBlocks * kWidth / 2 - 48;

  // In a split, the tile's patches are dealt out to the blocks, and a block's to its warps.
  static constexpr int kPatchRows = kBoxRows < 64 ? (kBoxRows + 15) / 16 : kRows / 16;
  static constexpr int kTilePatches = kPatchRows * kColumns / Patch::kColumns;
  static constexpr int kOwnPatches = (kTilePatches + kSplit - 1) / kSplit;
  static constexpr int kPatches = kIsSplit ? kOwnPatches * kSplit * kStreams : kConsumerWarps;

  /// Where a lane has its sums of a stream's patch.
  static OG_INLINE constexpr int first_sum(int stream, int across) {
    const int column = across * Patch::kColumns;
    return (Config::kInterleave == 0 ? stream * kColumns + column : column_in_b<Config::kInterleave>(stream, column)) /
           2;
  }

  static_assert(Config::kInterleave % Patch::kColumns == 0 &&
                column_in_b<Config::kInterleave>(0, kColumns) * kMaps == kWidth);
  static_assert(kRows == 64 * kGroups * kBlocks && kColumns % 32 == 0 && kWidth <= 256);
  static_assert(kBoxRows == 64 || kRows == 64);
  static_assert(kTeams <= 2 && kGroups <= 2 && (!kIsSplit || (kTeams == 1 && Config::kSlots == 0)));
  static_assert(kRegisters % 8 == 0 && (kGatherers < 2 || kConsumerGroups <= 2));
  static_assert(kTaps == 1 || kGathers);
  static_assert(Config::kDepthIsInnerInB || (kTaps == 1 && !kIsTf32));
};

template <class S>
struct Shared {
  // A product always reads 64 rows. Those beyond a short box are whatever follows it, and their sums are dropped.
  char a[S::kStages][S::kABytes];
  char b[S::kSlots != 0 ? S::kSlots : S::kStages][S::kTaps * S::kTapBytes];
  Patch patches[S::kPatches];
  Barrier full[S::kStages], empty[S::kStages], turn[2], delivered;

  /// Where a step of a tile that has so many `steps` has its B.
  OG_INLINE uint32 b_of(uint32 stage, uint32 column_tile, uint32 step, uint32 steps) const {
    return shared_address(b[S::kSlots != 0 ? column_tile * steps + step : stage]);
  }
};

template <class Index>
struct Tile {
  Index batch, row;
  uint32 rows, column_tile;
  /// TMA is slow at rows that do not exist, so the last tile moves up over this many of its neighbour's.
  uint32 overlap;
};

/// One block's share of the work. Each warp goes through it for itself.
template <class S>
class Work {
  using Index = typename S::Index;

 public:
  OG_INLINE Work(Sizes<Index> sizes, uint32 column_tiles)
      : schedule_(sizes.batches, tiles_in(sizes.rows, S::kUnitRows), column_tiles, blockIdx.x / S::kSplit,
                  gridDim.x / S::kSplit),
        rows_(sizes.rows),
        end_step(tiles_in(sizes.depth, S::kDepth)) {
    if constexpr (S::kIsSplit) {
      first_step = end_step * rank() / S::kSplit;
      end_step = end_step * (rank() + 1) / S::kSplit;
    }
  }

  static OG_INLINE uint32 rank() { return blockIdx.x % S::kSplit; }

  OG_INLINE bool next(Tile<Index>& tile) {
    Assignment assigned;
    if (!schedule_.next(assigned)) return false;
    const uint32 rows = assigned.units * S::kUnitRows;
    const Index first = Index(assigned.unit) * S::kUnitRows;
    const Index row = minimum(first, rows_ > rows ? rows_ - rows : 0);
    tile = {assigned.batch, row, rows, assigned.column, uint32(first - row)};
    return true;
  }

 private:
  Schedule<S::kHasShortTiles, S::kSlots != 0 ? 1 : 2048 / S::kRows> schedule_;
  Index rows_;

 public:
  uint32 first_step = 0, end_step;
};

}  // namespace og::product::wgmma_detail
