// All the time steps of a half-type layer with a large batch, with its weights in shared memory.
//
// A block keeps the rows of R for one *slice* of 16 hidden units, and those of W if the input is narrow. A warp takes
// that slice of a *band* of 16 sequences through time. It waits only for the warps that have the band's other slices,
// so one warp's waits overlap the others' products. A warp's results are laid out as the left operand of `mma`, so each
// lane passes on its share of the state as one chunk.
#pragma once

#include "mma.cuh"
#include "recurrent/cell.cuh"
#include "recurrent/chunk.cuh"
#include "recurrent/tensors.cuh"
#include "scalar.cuh"

namespace og::rnn::batched {

constexpr int kSide = 16;  ///< of a slice, and of a band
constexpr int kWarps = 16;
constexpr int kCounterStride = 32;  ///< a cache line for each

/// The states of one band, in two buffers that take turns, and the count of the slices that have been written.
template <int Slices>
struct Mailbox {
  Chunk* states;  ///< from this lane's first
  uint32* arrivals;

  OG_INLINE void send(uint32 step, int slice, const Chunk& state) const {
    states[(step % 2 * Slices + slice) * 32] = state;
    __syncwarp();
#ifdef __CUDA_ARCH__
    if (threadIdx.x % 32 == 0) asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(arrivals) : "memory");
#endif
  }

  /// The emulator runs only layers of one slice, which have nothing to wait for.
  OG_INLINE void wait([[maybe_unused]] uint32 step) const {
#ifdef __CUDA_ARCH__
    uint32 count;
    do {
      asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(count) : "l"(arrivals) : "memory");
    } while (int32(count - (step + 1) * Slices) < 0);
    __syncwarp();
#endif
  }

  OG_INLINE Chunk read(uint32 step, int slice) const {
    const Chunk* from = states + (step % 2 * Slices + slice) * 32;
#ifdef __CUDA_ARCH__
    Chunk state;
    asm volatile("ld.global.cg.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(state.words[0]), "=r"(state.words[1]), "=r"(state.words[2]), "=r"(state.words[3])
                 : "l"(from));
    return state;
#else
    return *from;
#endif
  }
};

/// `Width` is that of X, or 0 where X W^T comes ready.
template <class N, int Width>
struct Weights {
  static constexpr int kSlices = (N::kHidden + kSide - 1) / kSide;
  static constexpr int kInputSlices = (Width + kSide - 1) / kSide;

  /// For each 16 columns, gate and lane: the right operands for the slice's first 8 units, and for its last.
  Chunk operands[kSlices + kInputSlices][N::kGates][32];
  float biases[N::kGates + 1][kSide];  ///< the last is a GRU's `reset_bias`

  OG_INLINE void load(const Tensors<N>& tensors, int direction, int slice) {
    for (int at = threadIdx.x; at < (kSlices + kInputSlices) * N::kGates * 32; at += blockDim.x) {
      const int lane = at % 32, gate = at / 32 % N::kGates, columns = at / 32 / N::kGates;
      const bool is_input = columns >= kSlices;
      const int width = is_input ? Width : N::kHidden;
      Chunk chunk{};
#pragma unroll
      for (int element = 0; element < 8; ++element) {
        const int unit = slice * kSide + element / 4 * 8 + lane / 4;
        // A lane takes four neighbouring columns of X, which it can load at once.
        const int column = is_input ? (columns - kSlices) * kSide + lane % 4 * 4 + element % 4
                                    : columns * kSide + element / 2 % 2 * 8 + lane % 4 * 2 + element % 2;
        const int64 row = (direction * N::kGates + gate) * N::kHidden + unit;
        if (unit < N::kHidden && column < width)
          chunk.words[element / 2] |= uint32((is_input ? tensors.w : tensors.r)[row * width + column].bits)
                                      << element % 2 * 16;
      }
      operands[columns][gate][lane] = chunk;
    }
    if (threadIdx.x < (N::kGates + 1) * kSide) {
      const int gate = threadIdx.x / kSide, unit = minimum<int>(slice * kSide + threadIdx.x % kSide, N::kHidden - 1);
      biases[gate][threadIdx.x % kSide] = gate < N::kGates ? tensors.input_bias(direction, gate * N::kHidden + unit)
                                                           : tensors.reset_bias(direction, unit);
    }
    __syncthreads();
  }
};

/// One warp's work. A lane's cell [n][i] is unit 8 n + 2 t + i % 2 of the slice, in sequence g + 8 (i / 2) of the band.
template <class N, int Width>
class Band {
  using T = typename N::T;
  using Math = BranchlessMath<T>;
  using Formula = Unit<N, Math>;
  using Shared = Weights<N, Width>;
  static constexpr int kSlices = Shared::kSlices;
  static constexpr int kAhead = kSlices < 8 ? kSlices : 8;  ///< loads of the state in flight
  static constexpr bool kIsGru = N::kCell == Cell::Gru;
  /// A GRU's candidate has one sum for x, and a last one for the state.
  using Sums = float[N::kGates + kIsGru][2][4];
  static_assert(is_half<T> && Width % 4 == 0 && (!kIsGru || N::kLinearBeforeReset));

 public:
  OG_INLINE Band(const Tensors<N>& tensors, const Shared& weights, const float* projection, Mailbox<kSlices> mailbox,
                 int direction, int slice, int first)
      : tensors_(tensors),
        weights_(weights),
        projection_(projection),
        mailbox_(mailbox),
        direction_(direction),
        slice_(slice),
        first_(first) {}

  OG_INLINE void run() {
    const int steps = start();
    mailbox_.send(0, slice_, state());
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      Sums sums;
      add_inputs(step, sums);
      mailbox_.wait(step);
      add_states(step, sums);
      advance(step, sums);
      mailbox_.send(step + 1, slice_, state());
      store(step);
    }
    for (int step = steps; step < tensors_.steps; ++step) store(step);
    for_cells([&](int n, int i) {
      if (exists(n, i))
        tensors_.store_final(direction_, sequence(i), unit(n, i), length(i), hidden_[n][i], cell_[n][i]);
    });
  }

 private:
  static OG_INLINE int lane() { return threadIdx.x % 32; }
  static OG_INLINE int place(int n, int i) { return 8 * n + lane() % 4 * 2 + i % 2; }
  OG_INLINE bool is_unit(int n, int i) const {
    return N::kHidden % kSide == 0 || slice_ * kSide + place(n, i) < N::kHidden;
  }
  OG_INLINE int row(int i) const { return lane() / 4 + i / 2 * 8; }
  OG_INLINE bool exists(int n, int i) const { return is_unit(n, i) && row(i) < tensors_.batch - first_; }
  // A cell that does not exist reads what the last one reads.
  OG_INLINE int unit(int n, int i) const { return is_unit(n, i) ? slice_ * kSide + place(n, i) : N::kHidden - 1; }
  OG_INLINE int sequence(int i) const { return first_ + minimum(row(i), tensors_.batch - first_ - 1); }
  OG_INLINE int length(int i) const { return N::kHasLengths ? lengths_[i / 2] : tensors_.steps; }

  template <class Visit>
  static OG_INLINE void for_cells(const Visit& visit) {
#pragma unroll
    for (int at = 0; at < 8; ++at) visit(at / 4, at % 4);
  }

  /// Returns the band's longest length.
  OG_INLINE int start() {
    for_cells([&](int n, int i) {
      hidden_[n][i] = tensors_.first_hidden(direction_, sequence(i), unit(n, i));
      cell_[n][i] = tensors_.first_cell(direction_, sequence(i), unit(n, i));
    });
    if constexpr (!N::kHasLengths) return tensors_.steps;
    lengths_[0] = tensors_.length(sequence(0));
    lengths_[1] = tensors_.length(sequence(2));
    int steps = maximum(maximum(lengths_[0], lengths_[1]), 0);
#pragma unroll
    for (int distance = 4; distance < 32; distance *= 2) steps = maximum(steps, __shfl_xor_sync(~0U, steps, distance));
    return steps;
  }

  /// A unit past the last gives 0, whatever its activations make of zero weights.
  OG_INLINE Chunk state() const {
    Chunk chunk;
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      const int n = word / 2, i = word % 2 * 2;
      chunk.words[word] = mma::pack<T>(is_unit(n, i) ? hidden_[n][i] : 0, is_unit(n, i + 1) ? hidden_[n][i + 1] : 0);
    }
    return chunk;
  }

  template <bool IsState>
  OG_INLINE void multiply(Sums& sums, const Chunk& left, int columns) const {
#pragma unroll
    for (int gate = 0; gate < N::kGates; ++gate) {
      const Chunk right = weights_.operands[columns][gate][lane()];
      auto& into = sums[gate + (kIsGru && IsState && gate == 2)];
      mma::multiply<T>(into[0], left.words, right.words[0], right.words[1]);
      mma::multiply<T>(into[1], left.words, right.words[2], right.words[3]);
    }
  }

  OG_INLINE void add_inputs(int step, Sums& sums) const {
    const auto x_row = [&](int i) {
      return tensors_.x_row(Tensors<N>::time(direction_, step, length(i)), sequence(i));
    };
    const int64 rows[2] = {x_row(0), x_row(2)};
#pragma unroll
    for (int gate = 0; gate < N::kGates + kIsGru; ++gate) {
      for_cells([&](int n, int i) {
        sums[gate][n][i] = Width == 0 && gate < N::kGates ? projected(rows[i / 2], gate, n, i) : 0.0f;
      });
    }
    struct alignas(8) Four {
      uint32 low, high;
    };
#pragma unroll 8
    for (int columns = 0; columns < Shared::kInputSlices; ++columns) {
      const int column = columns * kSide + lane() % 4 * 4;
      const auto four = [&](int64 row) {
        return Width % kSide == 0 || column < Width ? *reinterpret_cast<const Four*>(tensors_.x + row * Width + column)
                                                    : Four{};
      };
      const Four upper = four(rows[0]), lower = four(rows[1]);
      multiply<false>(sums, {{upper.low, lower.low, upper.high, lower.high}}, kSlices + columns);
    }
  }

  OG_INLINE float projected(int64 row, int gate, int n, int i) const {
    const float* gates = projection_ + ((row * N::kDirections + direction_) * N::kGates + gate) * N::kHidden;
    if constexpr (N::kHidden % kSide != 0) return gates[unit(n, i)];
    const uint64 pair = *reinterpret_cast<const uint64*>(gates + unit(n, 0));
    return __uint_as_float(uint32(pair >> i % 2 * 32));
  }

  OG_INLINE void add_states(int step, Sums& sums) const {
    Chunk ahead[kAhead];
#pragma unroll
    for (int at = 0; at < kAhead; ++at) ahead[at] = mailbox_.read(step, at);
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
      multiply<true>(sums, ahead[slice % kAhead], slice);
      if (slice + kAhead < kSlices) ahead[slice % kAhead] = mailbox_.read(step, slice + kAhead);
    }
  }

  OG_INLINE void advance(int step, const Sums& sums) {
    for_cells([&](int n, int i) {
      const auto sum = [&](int gate) { return sums[gate][n][i] + weights_.biases[gate][place(n, i)]; };
      float hidden, cell = cell_[n][i];
      if constexpr (N::kCell == Cell::Rnn) {
        hidden = Formula::rnn(direction_, sum(0));
      } else if constexpr (kIsGru) {
        const float candidate = sum(2) + Formula::gru_gate(direction_, sum(1)) * sum(3);
        hidden = Formula::gru(direction_, Formula::gru_gate(direction_, sum(0)), candidate, hidden_[n][i]);
      } else {
        const auto peepholes = tensors_.template peepholes<Math>(direction_, unit(n, i));
        hidden = Formula::lstm(direction_, sum(0), sum(1), sum(2), sum(3), peepholes, cell);
      }
      const bool is_running = !N::kHasLengths || step < length(i);
      hidden_[n][i] = is_running ? hidden : hidden_[n][i];
      cell_[n][i] = is_running ? cell : cell_[n][i];
    });
  }

  OG_INLINE void store(int step) const {
    for_cells([&](int n, int i) {
      if (!N::kHasY || !exists(n, i)) return;
      if constexpr (N::kHidden % 2 != 0) {
        tensors_.store_step(direction_, sequence(i), unit(n, i), step, length(i), hidden_[n][i]);
      } else if (i % 2 == 0) {
        const float padding = Tensors<N>::padding(length(i));
        const int64 at = tensors_.y_offset(Tensors<N>::time(direction_, step, length(i)), direction_, sequence(i));
        *reinterpret_cast<uint32*>(tensors_.y + at + unit(n, i)) =
            step < length(i) ? mma::pack<T>(hidden_[n][i], hidden_[n][i | 1]) : mma::pack<T>(padding, padding);
      }
    });
  }

  const Tensors<N>& tensors_;
  const Shared& weights_;
  const float* projection_;
  const Mailbox<kSlices> mailbox_;
  const int direction_, slice_, first_;
  int lengths_[2] = {};
  float hidden_[2][4], cell_[2][4];
};

/// The grid has some number of blocks for each slice and direction, which share out the bands. `arrivals` starts at 0.
template <class N, int Width, int SharedBytes>
OG_INLINE void take_steps(const Tensors<N>& tensors, const float* projection, Chunk* states, uint32* arrivals) {
  using Shared = Weights<N, Width>;
  constexpr int kSlices = Shared::kSlices;
  static_assert(sizeof(Shared) <= SharedBytes);
  extern __shared__ Chunk memory[];
  Shared& weights = *reinterpret_cast<Shared*>(memory);
  const int slice = blockIdx.x % kSlices, direction = blockIdx.x / kSlices % N::kDirections;
  weights.load(tensors, direction, slice);

  const int teams = gridDim.x / (kSlices * N::kDirections), team = blockIdx.x / (kSlices * N::kDirections);
  const int bands = (tensors.batch - 1) / kSide + 1;
  for (int band = team + threadIdx.x / 32 * teams; band < bands; band += kWarps * teams) {
    const int64 box = int64(band) * N::kDirections + direction;
    const Mailbox<kSlices> mailbox{states + box * 2 * kSlices * 32 + threadIdx.x % 32, arrivals + box * kCounterStride};
    Band<N, Width>(tensors, weights, projection, mailbox, direction, slice, band * kSide).run();
  }
}

}  // namespace og::rnn::batched
