// A product on Hopper. Two warps have TMA fill a ring, one with A and one with B, and teams of warpgroups
// sum from it. Two teams take turns, so that the epilogue of one runs during the main loop of the other.
//
// Operands are tensor maps of rank 3: the axis of unit stride, the other, and the batch. A box of A is 64 deep and has
// kBoxRows rows. A box of B is 64 deep and has 64 columns, or 32 where the tile has no multiple of 64 of that B. Each
// is swizzled by its inner bytes. `Config` has Element, Index, kStreams, kInterleave, kDepthIsInnerInB, and:
//
//   kRows, kColumns         the tile; the columns are those of one stream
//   kBoxRows                64, or less if the product has no more rows than that
//   kTeams, kGroups         the teams, and the warpgroups in each, which share the tile's rows
//   kStages                 the length of the ring
//   kSplit                  the blocks of a cluster, each of which sums a part of the depth
//   kAHasBatch, kBHasBatch  false where the map has a single batch, which serves all
//   kBIsConstant            B is then loaded while the previous kernel still runs
//   kGatherers              0, or the warpgroups that gather A, which is then the `Windows` of a convolution
//
// A block has the teams' warpgroups and those that load, and a multiprocessor to itself. A split has a cluster for each
// tile; otherwise any number of blocks will do. The depth is not 0. Boxes are not multicast: on an H200 that gains
// nothing.
#pragma once
#include "hopper.cuh"
#include "mma.cuh"
#include "overlap.cuh"
#include "product/finisher.cuh"
#include "product/operands.cuh"
#include "product/schedule.cuh"

namespace og::product {
namespace wgmma_detail {

using hopper::Barrier;
using hopper::TensorMap;
constexpr int kDepth = 64;

template <class Config>
struct Shape : Config {
  using Config::kBoxRows, Config::kColumns, Config::kGatherers, Config::kGroups, Config::kRows, Config::kSplit,
      Config::kStreams, Config::kTeams;

  static constexpr int kBlocks = kRows / 64 / kGroups;  ///< of 64 rows, for each warpgroup
  static constexpr int kWidth = kStreams * kColumns;
  static constexpr int kMaps = Config::kInterleave == 0 ? kStreams : 1;
  static constexpr int kPanel = kWidth / kMaps % 64 == 0 ? 64 : 32;
  static constexpr int kTeamWarps = 4 * kGroups, kConsumerWarps = kTeams * kTeamWarps;
  static constexpr bool kIsSplit = kSplit > 1;
  static constexpr bool kHasShortTiles = kBlocks == 2 && !kIsSplit;
  static constexpr int kUnitRows = kHasShortTiles ? kRows / 2 : kRows;

  static constexpr int kABoxBytes = kBoxRows * kDepth * 2, kBBoxBytes = kPanel * kDepth * 2;
  static constexpr int kABytes = kRows / 64 * kABoxBytes, kBBytes = kWidth * kDepth * 2;

  // The loaders give their registers away, unless there are enough for all. Gatherers keep their rows' addresses.
  static constexpr int kConsumerGroups = kTeams * kGroups, kLoaderGroups = kGatherers > 0 ? kGatherers : 1;
  static constexpr bool kMovesRegisters = kConsumerGroups > 1;
  static constexpr int kLoaderRegisters = kGatherers > 0         ? (kConsumerGroups == 2 ? 88 : 64)
                                          : kConsumerGroups == 2 ? 40
                                                                 : 32;
  static constexpr int kAllRegisters =
      512 / (kConsumerGroups + kLoaderGroups) / 8 * 8 * (kConsumerGroups + kLoaderGroups);
  static constexpr int kRegisters = kMovesRegisters
                                        ? (kAllRegisters - kLoaderGroups * kLoaderRegisters) / kConsumerGroups / 8 * 8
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
  static_assert(kTeams <= 2 && kGroups <= 2 && (!kIsSplit || kTeams == 1));
};

template <class S>
struct Shared {
  // A product always reads 64 rows. Those beyond a short box are whatever follows it, and their sums are dropped.
  char a[S::kStages][S::kABytes];
  char b[S::kStages][S::kBBytes];
  Patch patches[S::kPatches];
  Barrier full[S::kStages], empty[S::kStages], turn[2], delivered;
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
        end_step(tiles_in(sizes.depth, kDepth)) {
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
  Schedule<S::kHasShortTiles, 2048 / S::kRows> schedule_;
  Index rows_;

 public:
  uint32 first_step = 0, end_step;
};

/// Those of B, for one tile.
template <class S>
struct Boxes {
  const TensorMap* maps[S::kMaps];
  int column;

  template <class Part>
  OG_INLINE void take(const Part& part, int first_column) {
#pragma unroll
    for (int map = 0; map < S::kMaps; ++map) maps[map] = part.b[map];
    column = first_column * (S::kStreams / S::kMaps);
  }

  /// `use(map, box, x, y)`
  template <class Use>
  OG_INLINE void each(uint32 step, Use use) const {
    constexpr int kPanels = S::kWidth / S::kMaps / S::kPanel;
#pragma unroll
    for (int box = 0; box < S::kMaps * kPanels; ++box) {
      const int k = step * kDepth, n = column + box % kPanels * S::kPanel;
      use(*maps[box / kPanels], box, S::kDepthIsInnerInB ? k : n, S::kDepthIsInnerInB ? n : k);
    }
  }
};

/// One thread's end of the ring.
template <class S>
class Loader {
  using Index = typename S::Index;

 public:
  OG_INLINE explicit Loader(Shared<S>& shared) : shared_(shared) {}

  OG_INLINE void load_a(Work<S> work, const TensorMap& a) {
    a.prefetch();
    Tile<Index> tile;
    bool has_tile = work.next(tile);
    wait_for_previous_kernel();
    let_next_kernel_start();
    for (; has_tile; has_tile = work.next(tile)) {
      const uint32 boxes = tile.rows / 64;
#pragma unroll 1
      for (uint32 step = work.first_step; step < work.end_step; ++step, ring_.advance()) {
        wait_until_empty();
        shared_.full[ring_.stage].arrive_expecting(boxes * S::kABoxBytes);
#pragma unroll
        for (uint32 box = 0; box < S::kRows / 64; ++box) {
          if (box >= boxes) break;
          a.copy_box(shared_address(shared_.a[ring_.stage] + box * S::kABoxBytes), shared_.full[ring_.stage],
                     step * kDepth, tile.row + 64 * box, S::kAHasBatch ? tile.batch : 0);
        }
      }
    }
  }

  template <class... Parts>
  OG_INLINE void load_b(Work<S> work, const Parts&... parts) {
    if constexpr (!S::kBIsConstant) wait_for_previous_kernel();
    for (Tile<Index> tile; work.next(tile);) {
      Boxes<S> boxes;
      with_part<S::kColumns>(tile.column_tile, boxes, parts...);
#pragma unroll 1
      for (uint32 step = work.first_step; step < work.end_step; ++step, ring_.advance()) {
        wait_until_empty();
        copy_b(ring_.stage, boxes, step, tile);
      }
    }
  }

  /// For all the gatherers' threads. Each has the same 16 bytes of several rows, so it finds the pixels once for a
  /// tile, and the tap once for a step. The first warp also sees to B.
  template <class Windows, class... Parts>
  OG_INLINE void gather(Work<S> work, uint32 warp, Sizes<Index> sizes, const Windows& windows, const Parts&... parts) {
    constexpr int kRuns = kDepth / 8, kPass = 128 * S::kGatherers / kRuns, kHalf = S::kRows / 2;
    const uint32 own = threadIdx.x % kRuns, line = threadIdx.x / kRuns % kPass;
    const uint32 offset = hopper::SwizzledTile<64, kDepth>::offset(line, 8 * own);
    Tile<Index> tile;
    Boxes<S> boxes;
    bool has_tile = work.next(tile);
    uint32 first_of_b = work.first_step;
    if (S::kBIsConstant && has_tile && warp == 0) {
      with_part<S::kColumns>(tile.column_tile, boxes, parts...);
      for (uint32 stage = 0; stage < S::kStages && first_of_b < work.end_step; ++stage, ++first_of_b) {
        if (hopper::is_elected()) copy_b(stage, boxes, first_of_b, tile);
      }
    }
    wait_for_previous_kernel();
    let_next_kernel_start();
    for (; has_tile; has_tile = work.next(tile), first_of_b = work.first_step) {
      with_part<S::kColumns>(tile.column_tile, boxes, parts...);
      const auto half = [&](Index top) {
        return windows.template fetcher<kHalf / kPass, kPass, 2 * kDepth>(tile.batch, top + line, sizes.rows);
      };
      const auto upper = half(tile.row), lower = half(tile.row + kHalf);
#pragma unroll 1
      for (uint32 step = work.first_step; step < work.end_step; ++step, ring_.advance()) {
        wait_until_empty();
        if (warp == 0 && step >= first_of_b && hopper::is_elected()) copy_b(ring_.stage, boxes, step, tile);
        const Index run = step * kRuns + own;
        char* target = shared_.a[ring_.stage] + offset;
        upper(target, run, 8 * run < sizes.depth);
        if (!S::kHasShortTiles || tile.rows == S::kRows) lower(target + kHalf * 2 * kDepth, run, 8 * run < sizes.depth);
        if constexpr (Windows::kCopies) {
          shared_.full[ring_.stage].arrive_after_copies();
        } else {
          shared_.full[ring_.stage].arrive();
        }
      }
    }
    mma::commit_copies();
    mma::wait_for_copies<0>();  // a thread's copies and their arrivals must not outlive it
  }

 private:
  OG_INLINE void wait_until_empty() { shared_.empty[ring_.stage].wait(ring_.parity ^ 1); }

  OG_INLINE void copy_b(uint32 stage, const Boxes<S>& boxes, uint32 step, const Tile<Index>& tile) {
    shared_.full[stage].arrive_expecting(S::kBBytes);
    boxes.each(step, [&](const TensorMap& map, int box, int x, int y) {
      map.copy_box(shared_address(shared_.b[stage] + box * S::kBBoxBytes), shared_.full[stage], x, y,
                   S::kBHasBatch ? tile.batch : 0);
    });
  }

  Shared<S>& shared_;
  hopper::Ring<S::kStages> ring_;
};

template <class S>
class Consumer {
  using Index = typename S::Index;
  using Sums = float[S::kBlocks][S::kWidth / 2];
  static constexpr int kBlockStep = 64 * S::kGroups;

 public:
  OG_INLINE Consumer(Shared<S>& shared, Sizes<Index> sizes, uint32 warp)
      : shared_(shared), sizes_(sizes), warp_(warp) {}

  template <class... Parts>
  OG_INLINE void run(Work<S> work, const Parts&... parts) {
    steps_ = work.end_step - work.first_step;
    for (count_ = 0; work.next(tile_); ++count_) {
      if (count_ == 0) wait_for_previous_kernel();
      if (count_ % S::kTeams == team()) with_part<S::kColumns>(tile_.column_tile, *this, parts...);
      if constexpr (S::kIsSplit) return;
    }
  }

  template <class Part>
  OG_INLINE void take(const Part& part, Index column) {
    const Index rows = minimum(sizes_.rows, Index(tile_.rows)) - tile_.overlap;
    const Region<Index> region{tile_.batch, tile_.row, column, tile_.row + tile_.overlap, rows, part.columns};
    if constexpr (S::kIsSplit) {
      compute_with_cluster(part.epilogue, region);
    } else {
      compute_alone(part.epilogue, region, tile_.rows < S::kRows);
    }
  }

 private:
  OG_INLINE uint32 team() const { return S::kTeams == 1 ? 0 : warp_ / S::kTeamWarps; }
  OG_INLINE uint32 warp_in_team() const { return warp_ % S::kTeamWarps; }

  template <class Epilogue>
  OG_INLINE void compute_alone(const Epilogue& epilogue, Region<Index> region, bool is_short) {
    region.row += 16 * warp_in_team();
    Finisher<Epilogue, Index, S::kStreams, S::kBlocks, S::kColumns / Patch::kColumns, kBlockStep, S::kSpareRegisters>
        finisher;
    finisher.start(epilogue, region);
    Sums sums = {};
    if (S::kHasShortTiles && is_short) {
      sum<1>(sums);
    } else {
      sum<S::kBlocks>(sums);
    }
    finisher.finish(epilogue, [&](int down, int across, Chunks<S::kStreams>& chunks) {
#pragma unroll
      for (int stream = 0; stream < S::kStreams; ++stream) {
        Patch& patch = shared_.patches[warp_];
        __syncwarp();
        patch.write([&](int i) { return sums[down][S::first_sum(stream, across) + i]; });
        __syncwarp();
        patch.read(chunks, stream);
      }
    });
  }

  /// Each patch goes to its owner, which adds the blocks' sums in the order of their ranks.
  template <class Epilogue>
  OG_INLINE void compute_with_cluster(const Epilogue& epilogue, const Region<Index>& region) {
    constexpr int kRounds = (S::kOwnPatches + S::kTeamWarps - 1) / S::kTeamWarps;
    Finisher<Epilogue, Index, S::kStreams, 1, 1, 0, 0> finishers[kRounds];
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const uint32 patch = (round * S::kTeamWarps + warp_) * S::kSplit + Work<S>::rank();
      Region<Index> own = region;
      own.row += patch % S::kPatchRows * Patch::kRows;
      own.column += patch / S::kPatchRows * Patch::kColumns;
      if (patch >= S::kTilePatches) own.rows = 0;
      finishers[round].start(epilogue, own);
    }
    Sums sums = {};
    if (steps_ > 0) sum<S::kBlocks>(sums);
    send(sums);
    shared_.delivered.wait(0);
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const uint32 slot = round * S::kTeamWarps + warp_;
      if (slot >= S::kOwnPatches) break;
      finishers[round].finish(epilogue, [&](int, int, Chunks<S::kStreams>& chunks) {
#pragma unroll
        for (int from = 0; from < S::kSplit; ++from) {
#pragma unroll
          for (int stream = 0; stream < S::kStreams; ++stream) inbox(slot, from, stream).read(chunks, stream, from > 0);
        }
      });
    }
  }

  OG_INLINE Patch& inbox(uint32 slot, uint32 from, int stream) {
    return shared_.patches[(slot * S::kSplit + from) * S::kStreams + stream];
  }

  OG_INLINE void send(const Sums& sums) {
    if (warp_ >= S::kPatchRows) return;
#pragma unroll
    for (int block = 0; block < S::kBlocks; ++block) {
#pragma unroll
      for (int at = 0; at < S::kWidth / 2; at += 4) {
        const int stream = 2 * at / S::kColumns, across = 2 * at % S::kColumns / Patch::kColumns;
        const uint32 patch = across * S::kPatchRows + block * S::kTeamWarps + warp_;
        const float* four = sums[block] + S::first_sum(stream, across) + at % 16;
        Patch& to = inbox(patch / S::kSplit, Work<S>::rank(), stream);
        hopper::send(patch % S::kSplit, &to.own(at % 16 / 4), shared_.delivered, four[0], four[1], four[2], four[3]);
      }
    }
  }

  template <int Blocks>
  OG_INLINE void sum(Sums& sums) {
    using A = hopper::SwizzledTile<64, kDepth>;
    const uint32 position = count_ * steps_ % (2 * S::kStages);
    hopper::Ring<S::kStages> ring{position % S::kStages, position / S::kStages};
    // The turns also keep a team from waiting at a stage before its previous phase has ended.
    if constexpr (S::kTeams == 2) shared_.turn[team()].wait((count_ / 2 + team() + 1) % 2);
    uint32 previous = 0;
#pragma unroll
    for (int block = 0; block < Blocks; ++block) hopper::pin(sums[block]);
    __builtin_assume(steps_ > 0);
#pragma unroll 1
    for (uint32 step = 0; step < steps_; ++step, ring.advance()) {
      const uint64 a = A::summing_columns(shared_address(shared_.a[ring.stage]) + warp_in_team() / 4 * A::kBytes);
      const uint32 b = shared_address(shared_.b[ring.stage]);
      shared_.full[ring.stage].wait(ring.parity);
      if (S::kTeams == 2 && step + 1 == steps_) arrive(shared_.turn[team() ^ 1]);
      if constexpr (S::kGatherers > 0) hopper::fence_shared_for_async();
      hopper::wgmma_fence();
#pragma unroll
      for (int k = 0; k < kDepth; k += 16) {
#pragma unroll
        for (int block = 0; block < Blocks; ++block) {
          hopper::wgmma<typename S::Element, !S::kDepthIsInnerInB>(sums[block], A::moved(a, block * kBlockStep, k),
                                                                   describe_b(b, k));
        }
      }
      hopper::wgmma_commit();
      hopper::wgmma_wait<1>();
      if (step > 0) arrive(shared_.empty[previous]);
      previous = ring.stage;
    }
    hopper::wgmma_wait();
#pragma unroll
    for (int block = 0; block < Blocks; ++block) hopper::pin(sums[block]);
    arrive(shared_.empty[previous]);
  }

  static OG_INLINE uint64 describe_b(uint32 address, int k) {
    if constexpr (S::kDepthIsInnerInB) {
      using B = hopper::SwizzledTile<S::kWidth, kDepth>;
      return B::moved(B::summing_columns(address), 0, k);
    } else {
      using B = hopper::SwizzledTile<kDepth, S::kWidth, 2 * S::kPanel>;
      return B::moved(B::summing_rows(address), k, 0);
    }
  }

  static OG_INLINE void arrive(Barrier& barrier) {
    if (threadIdx.x % 32 == 0) barrier.arrive();
  }

  Shared<S>& shared_;
  const Sizes<Index> sizes_;
  const uint32 warp_;
  Tile<Index> tile_;
  uint32 steps_, count_;  ///< in a tile; the block's tiles before this one
};

template <class S>
OG_INLINE void set_up(Shared<S>& shared) {
  if (threadIdx.x == 0) {
    for (int stage = 0; stage < S::kStages; ++stage) {
      shared.full[stage].init(S::kGatherers > 0 ? 128 * S::kGatherers + 1 : 2);
      shared.empty[stage].init(S::kTeamWarps);
    }
    for (Barrier& turn : shared.turn) turn.init(S::kTeamWarps);
    if constexpr (S::kIsSplit) {
      const uint32 patches = (S::kTilePatches + S::kSplit - 1 - Work<S>::rank()) / S::kSplit;
      shared.delivered.init(1);
      shared.delivered.arrive_expecting(patches * S::kSplit * S::kStreams * sizeof(Patch));
    }
    fence_barrier_init();
  }
  __syncthreads();
  if constexpr (S::kIsSplit) {
    tell_cluster_ready();
    wait_for_cluster();
  }
}

}  // namespace wgmma_detail

template <class Config>
constexpr int kWgmmaSharedBytes = sizeof(wgmma_detail::Shared<wgmma_detail::Shape<Config>>);

template <class Config, class A, class... Parts>
OG_INLINE void with_wgmma(Sizes<typename Config::Index> sizes, const A& a, const Parts&... parts) {
  using namespace wgmma_detail;
  using S = Shape<Config>;
  extern __shared__ __align__(1024) char product_memory[];
  auto& shared = *reinterpret_cast<Shared<S>*>(product_memory);
  set_up(shared);
  const Work<S> work(sizes, column_tiles<S::kColumns>(parts...));
  const uint32 warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
  if (warp >= S::kConsumerWarps) {
    if constexpr (S::kMovesRegisters) hopper::lower_registers_to<S::kLoaderRegisters>();
    if constexpr (S::kGatherers > 0) {
      Loader<S>(shared).gather(work, warp - S::kConsumerWarps, sizes, a, parts...);
    } else if (warp == S::kConsumerWarps) {
      if (hopper::is_elected()) Loader<S>(shared).load_a(work, *a);
    } else if (warp == S::kConsumerWarps + 1) {
      if (hopper::is_elected()) Loader<S>(shared).load_b(work, parts...);
    }
  } else {
    if constexpr (S::kMovesRegisters) hopper::raise_registers_to<S::kRegisters>();
    Consumer<S>(shared, sizes, warp).run(work, parts...);
  }
}

}  // namespace og::product
