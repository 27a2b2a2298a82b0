// A product on the tensor cores of sm_80 and later, and in the emulator. Each block computes one tile.
//
// Operands are `Strided`, with a unit stride along the depth in A, and along either axis in B. Their addresses, their
// other strides, the depth and the columns are multiples of 8 elements. `Config` has Element, Index, kStreams,
// kInterleave, kDepthIsInnerInB, and:
//
//   kRows, kColumns, kDepth                the tile, and the step; the columns are those of one stream
//   kWarpRows, kWarpColumns, kWarpDepth    how many warps share each of these
//   kStages                                the steps that shared memory holds
//
// A may also be the `Windows` of a convolution. The elements may then be float32, which is rounded to TF32: B has its
// depth innermost, and kDepth counts each element as two.
#pragma once
#include "hopper.cuh"
#include "mma.cuh"
#include "overlap.cuh"
#include "product/finisher.cuh"
#include "product/operands.cuh"
#include "product/schedule.cuh"

namespace og::product {
namespace mma_detail {

/// One step of `Lines` rows of A or columns of B.
template <int Lines, int Depth, bool DepthIsInner>
struct Slab {
  static constexpr int kOuter = DepthIsInner ? Lines : Depth, kInner = DepthIsInner ? Depth : Lines;
  using Layout = hopper::SwizzledTile<kOuter, kInner>;
  alignas(16) char bytes[Layout::kBytes];

  /// `origin` is the slab's first element. The counts say how much of it exists.
  template <int Threads, int Interleave = 0, class T, class Index>
  OG_INLINE void fill(const T* origin, Index stride, Index lines, Index depth) {
    constexpr int kRuns = kInner / 8, kPass = Threads / kRuns;
    static_assert(Threads % kRuns == 0 && kOuter % kPass == 0);
    const uint32 inner = threadIdx.x % kRuns * 8;
#pragma unroll
    for (int first = 0; first < kOuter; first += kPass) {
      const uint32 outer = first + threadIdx.x / kRuns;
      const bool exists = DepthIsInner ? outer < lines && inner < depth : outer < depth && inner < lines;
      const Index offset = DepthIsInner ? column_in_b<Interleave>(0, outer) * stride + inner
                                        : outer * stride + column_in_b<Interleave>(0, inner);
      mma::copy_async(bytes + Layout::offset(outer, inner), exists ? origin + offset : origin, exists);
    }
  }

  /// Returns `gather(slab, step, depth)`, which does the same for a convolution's windows from row `first` on.
  template <int Threads, class Windows, class Index>
  static OG_INLINE auto gatherer(const Windows& windows, Index batch, Index first, Index rows) {
    constexpr int kRuns = Depth / 8, kPass = Threads / kRuns;
    static_assert(DepthIsInner && Threads % kRuns == 0 && Lines % kPass == 0 && kPass % 8 == 0);
    const uint32 own = threadIdx.x % kRuns, line = threadIdx.x / kRuns;
    const auto fetch =
        windows.template fetcher<Lines / kPass, kPass, 2 * Layout::kPanelColumns>(batch, first + line, rows);
    return [=](Slab& slab, Index step, Index depth) {
      fetch(slab.bytes + Layout::offset(line, 8 * own), step * kRuns + own, 8 * own < depth);
    };
  }

  /// 16 lines by 16 steps, as four matrices of 8 by 8. The lines advance first if `LinesFirst`, else the depth.
  template <bool LinesFirst>
  OG_INLINE void read(uint32 (&words)[4], uint32 line, uint32 k) const {
    const uint32 lane = threadIdx.x % 32, first = lane & 8, second = lane / 16 * 8;
    line += LinesFirst ? first : second;
    k += LinesFirst ? second : first;
    const uint32 offset = DepthIsInner ? Layout::offset(line + lane % 8, k) : Layout::offset(k + lane % 8, line);
    mma::load_matrices<!DepthIsInner>(words, bytes + offset);
  }
};

template <class Config>
using Matrix = Strided<typename Config::Element, typename Config::Index>;

template <class Config, class A = Matrix<Config>>
class Tile {
  using Index = typename Config::Index;
  /// The 16-bit units in an element.
  static constexpr int kUnits = sizeof(typename Config::Element) / 2;
  static_assert(kUnits == 1 || Config::kDepthIsInnerInB);
  static constexpr int kStreams = Config::kStreams, kDepth = Config::kDepth, kStages = Config::kStages;
  static constexpr int kTileWarps = Config::kWarpRows * Config::kWarpColumns, kWarps = kTileWarps * Config::kWarpDepth;
  /// The patches of one warp.
  static constexpr int kDown = Config::kRows / Config::kWarpRows / Patch::kRows;
  static constexpr int kAcross = Config::kColumns / Config::kWarpColumns / Patch::kColumns;
  static_assert(Config::kWarpDepth == 1 || kDown * kAcross == 1);

  using SlabOfA = Slab<Config::kRows, kDepth, true>;
  struct Stage {
    SlabOfA a;
    Slab<Config::kColumns, kDepth, Config::kDepthIsInnerInB> b[kStreams];
  };

 public:
  union Shared {
    Stage stages[kStages];
    Patch patches[kWarps][kStreams];
  };

  OG_INLINE Tile(Shared& shared, Sizes<Index> sizes, const A& a, Index batch, Index row)
      : shared_(shared), sizes_(sizes), a_(a), batch_(batch), row_(row) {}

  template <class Part>
  OG_INLINE void take(const Part& part, Index column) {
    const uint32 steps = tiles_in(sizes_.depth, kDepth / kUnits);
    const auto fetch_a = fetcher_of_a();
#pragma unroll
    for (uint32 step = 0; step + 1 < kStages; ++step) fetch(shared_.stages[step], fetch_a, part, column, step);
#pragma unroll 1
    for (uint32 step = 0, stage = 0, vacant = kStages - 1; step < steps; ++step) {
      mma::wait_for_copies<kStages - 2>();
      __syncthreads();
      fetch(shared_.stages[vacant], fetch_a, part, column, step + kStages - 1);
      add(shared_.stages[stage]);
      vacant = stage;
      stage = stage + 1 == kStages ? 0 : stage + 1;
    }
    let_next_kernel_start();
    finish(part.epilogue, {batch_, row_ + warp_row(), column + warp_column(), 0, sizes_.rows, part.columns});
  }

 private:
  OG_INLINE auto fetcher_of_a() const {
    if constexpr (is_same<A, Matrix<Config>>) {
      return [this](SlabOfA& slab, Index step, Index depth) {
        const auto* origin = a_.address(batch_, row_, step * kDepth);
        slab.template fill<32 * kWarps>(origin, a_.row_stride, sizes_.rows - row_, depth);
      };
    } else {
      return SlabOfA::template gatherer<32 * kWarps>(a_, batch_, row_, sizes_.rows);
    }
  }

  static OG_INLINE uint32 warp() { return threadIdx.x / 32; }
  static OG_INLINE uint32 warp_row() { return warp() % Config::kWarpRows * kDown * Patch::kRows; }
  static OG_INLINE uint32 warp_column() { return warp() % kTileWarps / Config::kWarpRows * kAcross * Patch::kColumns; }

  template <class FetchA, class Part>
  OG_INLINE void fetch(Stage& stage, const FetchA& fetch_a, const Part& part, Index column, uint32 step) {
    if (const Index k = Index(step) * (kDepth / kUnits); k < sizes_.depth) {
      const Index depth = (sizes_.depth - k) * kUnits;
      fetch_a(stage.a, step, depth);
#pragma unroll
      for (int stream = 0; stream < kStreams; ++stream) {
        const auto& b = part.b[stream];
        const Index stride = (Config::kDepthIsInnerInB ? b.column_stride : b.row_stride) * kUnits;
        const auto* origin =
            reinterpret_cast<const uint16*>(b.address(batch_, k, column_in_b<Config::kInterleave>(stream, column)));
        stage.b[stream].template fill<32 * kWarps, Config::kInterleave>(origin, stride, part.columns - column, depth);
      }
    }
    mma::commit_copies();
  }

  OG_INLINE void add(const Stage& stage) {
#pragma unroll
    for (int first = 0; first < kDepth; first += 16 * Config::kWarpDepth) {
      const uint32 k = first + (Config::kWarpDepth > 1 ? 16 * (warp() / kTileWarps) : 0);
      uint32 a[kDown][4];
#pragma unroll
      for (int i = 0; i < kDown; ++i) {
        stage.a.template read<true>(a[i], warp_row() + 16 * i, k);
        mma::round_to_tf32<typename Config::Element>(a[i]);
      }
#pragma unroll
      for (int stream = 0; stream < kStreams; ++stream) {
#pragma unroll
        for (int j = 0; j < 4 * kAcross; j += 2) {
          uint32 b[4];
          stage.b[stream].template read<false>(b, warp_column() + 8 * j, k);
          mma::round_to_tf32<typename Config::Element>(b);
#pragma unroll
          for (int i = 0; i < kDown; ++i) {
            mma::multiply<typename Config::Element>(sums_[stream][i][j], a[i], b[0], b[1]);
            mma::multiply<typename Config::Element>(sums_[stream][i][j + 1], a[i], b[2], b[3]);
          }
        }
      }
    }
  }

  template <class Epilogue>
  OG_INLINE void finish(const Epilogue& epilogue, Region<Index> region) {
    if (warp() >= kTileWarps) region.rows = 0;
    Finisher<Epilogue, Index, kStreams, kDown, kAcross, Patch::kRows, 32> finisher;
    finisher.start(epilogue, region);
    __syncthreads();
    finisher.finish(epilogue, [&](int down, int across, Chunks<kStreams>& chunks) {
      __syncwarp();
#pragma unroll
      for (int stream = 0; stream < kStreams; ++stream) {
        shared_.patches[warp()][stream].write([&](int i) { return sums_[stream][down][4 * across + i / 4][i % 4]; });
      }
      Config::kWarpDepth > 1 ? __syncthreads() : __syncwarp();
#pragma unroll
      for (int from = 0; from < Config::kWarpDepth; ++from) {
#pragma unroll
        for (int stream = 0; stream < kStreams; ++stream) {
          shared_.patches[from * kTileWarps + warp() % kTileWarps][stream].read(chunks, stream, from > 0);
        }
      }
    });
  }

  Shared& shared_;
  Sizes<Index> sizes_;
  const A& a_;
  Index batch_, row_;
  float sums_[kStreams][kDown][4 * kAcross][4] = {};
};

}  // namespace mma_detail

template <class Config>
constexpr int kMmaSharedBytes = sizeof(typename mma_detail::Tile<Config>::Shared);

template <class Config, class A, class... Parts>
OG_INLINE void with_mma(Sizes<typename Config::Index> sizes, const A& a, const Parts&... parts) {
  using Tile = mma_detail::Tile<Config, A>;
  extern __shared__ __align__(1024) char product_memory[];
  const Assignment own =
      in_bands<8>(blockIdx.x, tiles_in(sizes.rows, Config::kRows), column_tiles<Config::kColumns>(parts...));
  Tile tile(*reinterpret_cast<typename Tile::Shared*>(product_memory), sizes, a, own.batch,
            typename Config::Index(own.unit) * Config::kRows);
  wait_for_previous_kernel();
  with_part<Config::kColumns>(own.column, tile, parts...);
}

}  // namespace og::product
