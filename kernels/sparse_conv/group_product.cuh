// Convolution with Hopper's `wgmma`. A block stays on its multiprocessor and takes a stretch of rows, 64 to each
// warpgroup at a time. The warpgroups share the weights, which the copy engine brings into a ring of `Stages` tiles,
// or just once if they all fit.
namespace og::sparse {

template <class S, int Stages>
class WeightRing {
 public:
  static constexpr bool kIsResident = Stages == S::kSteps;
  using Tile = hopper::SwizzledTile<S::kColumns, 64>;

  /// `barriers` are twice `Stages`. Thread 0 starts the first copies.
  OG_INLINE WeightRing(const char* weights, const void* tiles, hopper::Barrier* barriers)
      : weights_(weights), tiles_(hopper::address_of(tiles)), full_(barriers), empty_(barriers + Stages) {
    if (threadIdx.x != 0) return;
    for (int stage = 0; stage < Stages; ++stage) full_[stage].init(1);
    hopper::fence_barrier_init();
    for (int stage = 0; stage < Stages; ++stage) copy(stage, stage);
  }

  /// Says how many warps will read every step, and how often.
  OG_INLINE void open(int warps, int passes) {
    refills_ = passes * S::kSteps - Stages;
    if (threadIdx.x == 0 && passes == 0) {
      // A block must not end while copies are on their way to it.
      for (int stage = 0; stage < Stages; ++stage) full_[stage].wait(0);
    } else if (threadIdx.x == 0 && !kIsResident) {
      for (int stage = 0; stage < Stages; ++stage) empty_[stage].init(warps);
    }
    __syncthreads();
  }

  /// Waits for the next step's tile, and describes it.
  OG_INLINE uint64 acquire() {
    full_[reading_.stage].wait(kIsResident ? 0 : reading_.parity);
    const uint64 tile = Tile::summing_columns(tiles_ + reading_.stage * S::kStepBytes);
    reading_.advance();
    return tile;
  }

  /// Gives back the oldest tile. The first warp refills one that it gave back a little earlier, so it seldom waits.
  OG_INLINE void release() {
    if constexpr (!kIsResident) {
      constexpr int kLag = Stages / 3;
      if (threadIdx.x % 32 == 0) empty_[released_ % Stages].arrive();
      const uint32 refill = released_++ - kLag;
      if (threadIdx.x < 32 && refill < uint32(refills_)) {
        empty_[refill % Stages].wait(refill / Stages % 2);
        if (threadIdx.x == 0) copy(refill % Stages, (refill + Stages) % S::kSteps);
        __syncwarp();
      }
    }
  }

 private:
  OG_INLINE void copy(int stage, int step) {
    full_[stage].arrive_expecting(S::kStepBytes);
    hopper::copy_bulk(tiles_ + stage * S::kStepBytes, weights_ + step * S::kStepBytes, S::kStepBytes, full_[stage]);
  }

  const char* weights_;
  uint32 tiles_;
  hopper::Barrier *full_, *empty_;
  hopper::Ring<Stages> reading_;
  uint32 released_ = 0;
  int refills_ = 0;
};

/// It leads its stage, and must come two stages after the packing, since it asks for weights before it waits.
template <class S, int Groups, int Stages, int Ahead, int OG_SWAP, int OG_OVERLAP>
OG_INLINE void convolve_wgmma(Matrix<const typename S::T> input, const int* map, int64 weights_offset,
                              const Epilogue<typename S::T>& epilogue) {
  using Ring = WeightRing<S, Stages>;
  extern __shared__ __align__(1024) char shared[];
  Ring ring(epilogue.constants + weights_offset + blockIdx.y * (S::kSteps * S::kStepBytes), shared,
            reinterpret_cast<hopper::Barrier*>(shared + Stages * S::kStepBytes));
  enter_stage(true);

  // As few blocks as finish as soon, and as few warpgroups: each block and each pass reads all the weights.
  const int rows = epilogue.level->rows();
  const bool has_padding = epilogue.has_padding();
  const uint32 groups = (rows + kGroupRows - 1) / kGroupRows, share = (groups + gridDim.x - 1) / gridDim.x;
  const uint32 first = min(blockIdx.x * share, groups), count = min(share, groups - first);
  const uint32 passes = (count + Groups - 1) / Groups, active = passes != 0 ? (count + passes - 1) / passes : 0;
  ring.open(active * 4, passes);
  const uint32 warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
  if (warp / 4 >= active) return;

  for (uint32 group = warp / 4; group < passes * active; group += active) {
    if (group >= count) {
      for (int step = 0; step < S::kSteps && !Ring::kIsResident; ++step) {
        ring.acquire();
        ring.release();
      }
      return;
    }
    const int tile = (first + group) * 4 + warp % 4;
    Gather<S, Ahead, OG_SWAP> gather;
    gather.start(input, map, tile);
    float sums[S::kColumns / 2] = {};
    uint32 operands[Ahead][4][4];
    const auto run = [&](int buffer, int step) {
      gather.take(buffer, operands[buffer]);
      const uint64 weights = ring.acquire();
#pragma unroll
      for (int k = 0; k < 4; ++k) hopper::pin(operands[buffer][k]);
      if (!OG_OVERLAP) hopper::pin(sums);
      hopper::wgmma_fence();
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        hopper::wgmma<typename S::T>(sums, operands[buffer][k], Ring::Tile::moved(weights, 0, k * 16));
      }
      hopper::wgmma_commit();
      gather.load(buffer, step + Ahead);
      hopper::wgmma_wait<OG_OVERLAP>();
      if (!OG_OVERLAP || step > 0) ring.release();
    };
    constexpr int kWhole = S::kSteps / Ahead * Ahead;
    constexpr int kUnroll = S::kSteps <= 16 ? 16 : 1;
#pragma unroll kUnroll
    for (int round = 0; round < kWhole; round += Ahead) {
#pragma unroll
      for (int buffer = 0; buffer < Ahead; ++buffer) run(buffer, round + buffer);
    }
#pragma unroll
    for (int step = kWhole; step < S::kSteps; ++step) run(step - kWhole, step);
    hopper::wgmma_wait<0>();
    if (OG_OVERLAP) ring.release();
    hopper::pin(sums);
    finish_tile<S>(sums, tile, rows, has_padding, epilogue);
  }
}

}  // namespace og::sparse
