// A product on Hopper. Loaders fill a ring, and teams of warpgroups sum from it. Two teams take turns, so that the
// epilogue of one runs during the main loop of the other.
//
// Matrices are tensor maps of rank 3: the axis of unit stride, the other, and the batch. A box is kDepth deep. One of A
// has kBoxRows rows. One of B has 64 columns, or 32 where the tile has no multiple of 64 of that B. Each is swizzled by
// its inner bytes. `Config` has Element, Index, kStreams, kInterleave, kDepthIsInnerInB, and:
//
//   kRows, kColumns, kDepth  the tile, and the step of 128 or 64 bytes; the columns are those of one stream
//   kBoxRows                 64, or less if the product has no more rows than that
//   kTeams, kGroups          the teams, and the warpgroups in each, which share the tile's rows
//   kStages                  the length of the ring
//   kSlots                   0, or the steps of all tiles of columns: B then stays in shared memory, out of the ring
//   kSplit                   the blocks of a cluster, each of which sums a part of the depth
//   kAHasBatch, kBHasBatch   false where the map has a single batch, which serves all
//   kBIsConstant             B is then loaded while the previous kernel still runs
//   kGatherers               0, or the warpgroups that gather A, which is then the `Windows` of a convolution
//   kTaps, kDilation         with more than one tap, A is `Lines`, and each step is summed once for each tap
//
// Float32 is rounded to TF32 on its way into the ring, by the tensor maps or the gatherers. B has its depth innermost.
//
// A block has the teams' warpgroups and those that load. A split has a cluster for each tile; otherwise any number of
// blocks will do. The depth is not 0. Boxes are not multicast: on an H200 that gains nothing.
#pragma once
#include "hopper.cuh"
#include "overlap.cuh"
#include "product/finisher.cuh"
#include "product/wgmma_loaders.cuh"
#include "product/wgmma_ring.cuh"

namespace og::product {
namespace wgmma_detail {

template <class S, class Rows>
class Consumer {
  using Index = typename S::Index;
  using Sums = float[S::kBlocks][S::kWidth / 2];
  static constexpr int kBlockStep = 64 * S::kGroups;

 public:
  OG_INLINE Consumer(Shared<S>& shared, Sizes<Index> sizes, Rows rows, uint32 warp)
      : shared_(shared), sizes_(sizes), rows_(rows), warp_(warp) {}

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
    Finisher<Epilogue, Index, S::kStreams, S::kBlocks, S::kColumns / Patch::kColumns, kBlockStep, S::kSpareRegisters,
             Rows>
        finisher;
    finisher.start(epilogue, region, rows_);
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
    Finisher<Epilogue, Index, S::kStreams, 1, 1, 0, 0, Rows> finishers[kRounds];
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const uint32 patch = (round * S::kTeamWarps + warp_) * S::kSplit + Work<S>::rank();
      Region<Index> own = region;
      own.row += patch % S::kPatchRows * Patch::kRows;
      own.column += patch / S::kPatchRows * Patch::kColumns;
      if (patch >= S::kTilePatches) own.rows = 0;
      finishers[round].start(epilogue, own, rows_);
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
    using A = hopper::SwizzledTile<64, S::kHalves>;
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
      const uint32 b = shared_.b_of(ring.stage, tile_.column_tile, step, steps_);
      shared_.full[ring.stage].wait(ring.parity);
      if (S::kTeams == 2 && step + 1 == steps_) arrive(shared_.turn[team() ^ 1]);
      if constexpr (S::kGathers) hopper::fence_shared_for_async();
      hopper::wgmma_fence();
#pragma unroll
      for (int tap = 0; tap < S::kTaps; ++tap) {
#pragma unroll
        for (int k = 0; k < S::kHalves; k += 16) {
#pragma unroll
          for (int block = 0; block < Blocks; ++block) {
            hopper::wgmma<typename S::Element, !S::kDepthIsInnerInB>(
                sums[block], A::moved(a, block * kBlockStep + tap * S::kDilation, k),
                describe_b(b + tap * S::kTapBytes, k));
          }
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
      using B = hopper::SwizzledTile<S::kWidth, S::kHalves>;
      return B::moved(B::summing_columns(address), 0, k);
    } else {
      using B = hopper::SwizzledTile<S::kDepth, S::kWidth, 2 * S::kPanel>;
      return B::moved(B::summing_rows(address), k, 0);
    }
  }

  static OG_INLINE void arrive(Barrier& barrier) {
    if (threadIdx.x % 32 == 0) barrier.arrive();
  }

  Shared<S>& shared_;
  const Sizes<Index> sizes_;
  const Rows rows_;
  const uint32 warp_;
  Tile<Index> tile_;
  uint32 steps_, count_;  ///< in a tile; the block's tiles before this one
};

template <class S>
OG_INLINE void set_up(Shared<S>& shared) {
  if (threadIdx.x == 0) {
    for (int stage = 0; stage < S::kStages; ++stage) {
      shared.full[stage].init(S::kGathers ? 128 * S::kGatherers + 1 : 2);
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
    if constexpr (S::kGathers) {
      Loader<S>(shared).gather(work, warp - S::kConsumerWarps, sizes, a, parts...);
    } else if (warp == S::kConsumerWarps) {
      if (hopper::is_elected()) Loader<S>(shared).load_a(work, *a);
    } else if (warp == S::kConsumerWarps + 1) {
      if (hopper::is_elected()) Loader<S>(shared).load_b(work, parts...);
    }
  } else {
    if constexpr (S::kMovesRegisters) hopper::raise_registers_to<S::kRegisters>();
    if constexpr (S::kTaps > 1) {
      const PaddedRows<typename S::Index, S::kHalo> rows{a.pitch};
      Consumer<S, PaddedRows<typename S::Index, S::kHalo>>(shared, sizes, rows, warp).run(work, parts...);
    } else {
      Consumer<S, PlainRows>(shared, sizes, {}, warp).run(work, parts...);
    }
  }
}

}  // namespace og::product
