// Fills the ring of with_wgmma.cuh.
#pragma once
#include "mma.cuh"
#include "overlap.cuh"
#include "product/wgmma_ring.cuh"

namespace og::product::wgmma_detail {

/// Has TMA copy B, one tile after another.
template <class S>
class Weights {
 public:
  OG_INLINE Weights(Shared<S>& shared, uint32 steps) : shared_(shared), steps_(steps) {}

  template <class... Parts>
  OG_INLINE void begin(const Tile<typename S::Index>& tile, const Parts&... parts) {
    with_part<S::kColumns>(tile.column_tile, *this, parts...);
    column_tile_ = tile.column_tile;
    batch_ = S::kBHasBatch ? tile.batch : 0;
  }

  OG_INLINE void end() {
    if constexpr (S::kSlots != 0) resident_ |= 1U << column_tile_;
  }

  template <class Part>
  OG_INLINE void take(const Part& part, int first_column) {
#pragma unroll
    for (int map = 0; map < S::kMaps; ++map) maps_[map] = part.b[map];
    column_ = first_column * (S::kStreams / S::kMaps);
  }

  /// For one thread. The first tap starts at `k` in the depth, and each later one `channels` further on.
  OG_INLINE void copy(uint32 stage, uint32 step, int k, int channels = 0) const {
    constexpr int kPanels = S::kWidth / S::kMaps / S::kPanel;
    Barrier& full = shared_.full[stage];
    if (S::kSlots != 0 && (resident_ >> column_tile_ & 1) != 0) return full.arrive();
    full.arrive_expecting(S::kTaps * S::kTapBytes);
    const uint32 to = shared_.b_of(stage, column_tile_, step, steps_);
#pragma unroll
    for (int tap = 0; tap < S::kTaps; ++tap, k += channels) {
#pragma unroll
      for (int box = 0; box < S::kMaps * kPanels; ++box) {
        const int n = column_ + box % kPanels * S::kPanel;
        maps_[box / kPanels]->copy_box(to + tap * S::kTapBytes + box * S::kBBoxBytes, full, S::kDepthIsInnerInB ? k : n,
                                       S::kDepthIsInnerInB ? n : k, batch_);
      }
    }
  }

 private:
  Shared<S>& shared_;
  const TensorMap* maps_[S::kMaps];
  uint32 steps_, column_tile_;
  uint32 resident_ = 0;  ///< a bit for each tile of columns whose slots are filled
  int column_, batch_;
};

/// wgmma truncates float32, which would shrink every layer's result a little. So a gatherer rounds its own pieces of a
/// stage once they have landed, a few stages behind its copies, and only then counts the stage as full.
template <class S>
class Rounder {
 public:
  OG_INLINE Rounder(Shared<S>& shared, uint32 offset) : shared_(shared), offset_(offset) {}

  /// After the thread has started its copies into the next stage.
  OG_INLINE void add_stage() {
    mma::commit_copies();
    if (waiting_ < kLag) {
      ++waiting_;
      return;
    }
    mma::wait_for_copies<kLag>();
    hand_over();
  }

  /// After all its copies have landed.
  OG_INLINE void finish() {
#pragma unroll 1
    for (; waiting_ > 0; --waiting_) hand_over();
  }

 private:
  /// Consumers give a stage back only once they have the next, so two of the ring are theirs.
  static constexpr int kLag = S::kStages < 8 ? S::kStages / 2 : 4;
  static_assert(kLag <= S::kStages - 2 || !S::kIsTf32);

  OG_INLINE void hand_over() {
#pragma unroll
    for (int row = 0; row < S::kRows + S::kHaloRows; row += S::kPassRows) {
      auto& piece = *reinterpret_cast<Vector<uint32, 4>*>(shared_.a[ring_.stage] + offset_ + row * 2 * S::kHalves);
      Vector<uint32, 4> words = piece;
      mma::round_to_tf32<float>(words.lanes);
      piece = words;
    }
    shared_.full[ring_.stage].arrive();
    ring_.advance();
  }

  Shared<S>& shared_;
  const uint32 offset_;
  uint32 waiting_ = 0;
  hopper::Ring<S::kStages> ring_;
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
                     step * S::kDepth, tile.row + 64 * box, S::kAHasBatch ? tile.batch : 0);
        }
      }
    }
  }

  template <class... Parts>
  OG_INLINE void load_b(Work<S> work, const Parts&... parts) {
    if constexpr (!S::kBIsConstant) wait_for_previous_kernel();
    Weights<S> weights(shared_, work.end_step);
    for (Tile<Index> tile; work.next(tile); weights.end()) {
      weights.begin(tile, parts...);
#pragma unroll 1
      for (uint32 step = work.first_step; step < work.end_step; ++step, ring_.advance()) {
        wait_until_empty();
        weights.copy(ring_.stage, step, step * S::kDepth);
      }
    }
  }

  /// For all the gatherers' threads. Each thread has the same 16 bytes of several rows, so it finds their pixels once
  /// for a tile, and the tap once for a step. The first warp also sees to B.
  template <class Windows, class... Parts>
  OG_INLINE void gather(Work<S> work, uint32 warp, Sizes<Index> sizes, const Windows& windows, const Parts&... parts) {
    constexpr int kRuns = S::kHalves / 8, kPass = S::kPassRows, kRowBytes = 2 * S::kHalves;
    constexpr int kUpper = S::kRows / 2 + S::kHaloRows, kLower = S::kRows / 2;
    const uint32 own = threadIdx.x % kRuns, line = threadIdx.x / kRuns % kPass;
    const uint32 offset = hopper::SwizzledTile<64, S::kHalves>::offset(line, 8 * own);
    Weights<S> weights(shared_, work.end_step);
    Rounder<S> rounder(shared_, offset);
    const auto copy_b = [&](uint32 stage, uint32 step) {
      if (!hopper::is_elected()) return;
      if constexpr (S::kTaps > 1) {
        weights.copy(stage, step, windows.template first_tap<S::kTaps>(step * S::kDepth), windows.channels.divisor);
      } else {
        weights.copy(stage, step, step * S::kDepth);
      }
    };

    Tile<Index> tile;
    bool has_tile = work.next(tile);
    uint32 first_of_b = work.first_step;
    if (S::kBIsConstant && has_tile && warp == 0) {
      weights.begin(tile, parts...);
#pragma unroll 1
      for (uint32 stage = 0; stage < S::kStages && first_of_b < work.end_step; ++stage) copy_b(stage, first_of_b++);
    }
    wait_for_previous_kernel();
    let_next_kernel_start();
    for (; has_tile; has_tile = work.next(tile), first_of_b = work.first_step, weights.end()) {
      weights.begin(tile, parts...);
      const Index row = tile.row + line;
      const auto upper = windows.template fetcher<kUpper / kPass, kPass, kRowBytes>(tile.batch, row, sizes.rows);
      const auto lower =
          windows.template fetcher<kLower / kPass, kPass, kRowBytes>(tile.batch, row + kUpper, sizes.rows);
#pragma unroll 1
      for (uint32 step = work.first_step; step < work.end_step; ++step, ring_.advance()) {
        wait_until_empty();
        if (warp == 0 && step >= first_of_b) copy_b(ring_.stage, step);
        const Index run = step * kRuns + own;
        const bool exists = S::kTaps > 1 || S::kDepth / kRuns * run < sizes.depth;
        char* target = shared_.a[ring_.stage] + offset;
        upper(target, run, exists);
        if (!S::kHasShortTiles || tile.rows == S::kRows) lower(target + kUpper * kRowBytes, run, exists);
        if constexpr (S::kIsTf32) {
          rounder.add_stage();
        } else {
          Windows::kCopies ? shared_.full[ring_.stage].arrive_after_copies() : shared_.full[ring_.stage].arrive();
        }
      }
    }
    // A thread's copies and their arrivals must not outlive it.
    mma::commit_copies();
    mma::wait_for_copies<0>();
    if constexpr (S::kIsTf32) rounder.finish();
  }

 private:
  OG_INLINE void wait_until_empty() { shared_.empty[ring_.stage].wait(ring_.parity ^ 1); }

  Shared<S>& shared_;
  hopper::Ring<S::kStages> ring_;
};

}  // namespace og::product::wgmma_detail
