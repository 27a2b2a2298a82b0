// All the time steps of a layer in one kernel, with R in registers (team.cuh).
//
// A step's critical path is: receive the states, multiply by R, one barrier, add up the splits, evaluate the cell,
// send. Loads and stores of the layer's tensors come after the send, so they overlap the exchange.
#pragma once

#include "overlap.cuh"
#include "recurrent/cell.cuh"
#include "recurrent/chunk.cuh"
#include "recurrent/exchange.cuh"
#include "recurrent/product.cuh"
#include "recurrent/team.cuh"
#include "recurrent/tensors.cuh"
#include "scalar.cuh"

namespace og::rnn {

template <bool TensorCores>
struct ProductOn {
  template <class N, class Team, int FirstGate, int Gates>
  using Type = TensorProduct<N, Team, FirstGate, Gates>;
};
template <>
struct ProductOn<false> {
  template <class N, class Team, int FirstGate, int Gates>
  using Type = ScalarProduct<N, Team, FirstGate, Gates>;
};

/// One thread's share of a job.
template <class N, class Team>
class Recurrence {
  using Math = BranchlessMath<typename N::T>;
  using Formula = Unit<N, Math>;
  template <int FirstGate, int Gates>
  using Product = typename ProductOn<Team::kTensorCores>::template Type<N, Team, FirstGate, Gates>;

  static constexpr int kGates = N::kGates;
  /// The candidate's product needs every unit's reset gate, so a step takes two rounds.
  static constexpr bool kResetsFirst = N::kCell == Cell::Gru && !N::kLinearBeforeReset;
  static constexpr uint32 kRounds = kResetsFirst ? 2 : 1;

 public:
  struct Shared {
    typename Exchange<Team>::Shared exchange;
    alignas(16) typename Team::Sums sums;
  };

  OG_INLINE Recurrence(const Tensors<N>& tensors, const float* projection, Chunk* history, Shared& shared,
                       const Job& job)
      : tensors_(tensors),
        projection_(projection),
        job_(job),
        sums_(shared.sums),
        exchange_(shared.exchange, job, history, tensors.batch, tensors.steps * kRounds) {}

  OG_INLINE void run() {
    if constexpr (kResetsFirst) {
      const Product<0, 2> gates(tensors_, job_);
      const Product<2, 1> candidate(tensors_, job_);
      run_steps([&](int step, bool is_last) {
        for_waves([&](int wave) {
          for_cells(wave, [&](int, Slot& slot) { take_inputs(slot, step); });
          multiply(kRounds * step, wave, gates);
          for_cells(wave, [&](int index, Slot& slot) { send(kRounds * step + 1, index, reset(index, slot)); });
        });
        for_waves([&](int wave) { finish_step(step, is_last, wave, candidate); });
      });
    } else {
      const Product<0, kGates> product(tensors_, job_);
      run_steps([&](int step, bool is_last) {
        for_waves([&](int wave) {
          for_cells(wave, [&](int, Slot& slot) { take_inputs(slot, step); });
          finish_step(step, is_last, wave, product);
        });
      });
    }
  }

 private:
  /// One unit of one sequence. Where there is no such unit or sequence, it reads what the last one reads.
  struct Slot {
    int length;
    const float* projected;  ///< where `upcoming` comes from
    float hidden, cell, update;
    float inputs[kGates];    ///< this step's x W, with its biases
    float upcoming[kGates];  ///< the next step's, which may still be loading
  };

  template <class Step>
  OG_INLINE void run_steps(const Step& take_step) {
    const int steps = longest();
    start();
    exchange_.open();
    if (steps > 0) for_cells([&](int index, Slot& slot) { send(0, index, slot.hidden); });
#pragma unroll 1
    for (int step = 0; step < steps; ++step) take_step(step, step + 1 == steps);
    exchange_.close();
    for_cells([&](int index, Slot& slot) {
      if (!exists(index)) return;
      tensors_.store_final(job_.direction, sequence(index), unit(), length(slot), slot.hidden, slot.cell);
      for (int step = steps; step < tensors_.steps; ++step) {
        tensors_.store_step(job_.direction, sequence(index), unit(), step, length(slot), 0.0f);
      }
    });
  }

  template <class LastProduct>
  OG_INLINE void finish_step(int step, bool is_last, int wave, const LastProduct& product) {
    const uint32 next_round = kRounds * (step + 1);
    multiply(next_round - 1, wave, product);
    for_cells(wave, [&](int index, Slot& slot) {
      advance(index, slot, step);
      // The last state is not sent: no block waits for it, so its target may have exited.
      if (!is_last) send(next_round, index, slot.hidden);
    });
    for_cells(wave, [&](int index, Slot& slot) {
      if (exists(index)) tensors_.store_step(job_.direction, sequence(index), unit(), step, length(slot), slot.hidden);
    });
  }

  static OG_INLINE int unit() { return Team::first_unit() + Team::unit_of(threadIdx.x); }
  OG_INLINE int sequence(int index) const { return job_.first + Team::sequence_of(threadIdx.x, index); }
  OG_INLINE int length(const Slot& slot) const { return N::kHasLengths ? slot.length : tensors_.steps; }
  static OG_INLINE bool is_unit() { return Team::kBlocks * Team::kUnits == N::kHidden || unit() < N::kHidden; }
  OG_INLINE bool exists(int index) const { return is_unit() && Team::sequence_of(threadIdx.x, index) < job_.count; }

  template <class Visit>
  OG_INLINE void for_waves(const Visit& visit) {
#pragma unroll
    for (int wave = 0; wave < Team::kWaves; ++wave) {
      if (wave == 0 || wave * Team::kWave < job_.count) visit(wave);
    }
  }

  /// Whole warps take part or stay out, since they send together.
  template <class Visit>
  OG_INLINE void for_cells(int wave, const Visit& visit) {
    constexpr int kEach = Team::kCells / Team::kWaves;
#pragma unroll
    for (int index = wave * kEach; index < (wave + 1) * kEach; ++index) {
      if (Team::sequence_of(warp_start_, index) < job_.count) visit(index, slots_[index]);
    }
  }

  template <class Visit>
  OG_INLINE void for_cells(const Visit& visit) {
    for_waves([&](int wave) { for_cells(wave, visit); });
  }

  OG_INLINE int longest() const {
    if constexpr (!N::kHasLengths) return tensors_.steps;
    int steps = 0;
    for (int at = Team::lane(); at < job_.count; at += 32) steps = max(steps, tensors_.length(job_.first + at));
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) steps = max(steps, __shfl_xor_sync(~0U, steps, distance));
    return steps;
  }

  OG_INLINE void start() {
    const int known = min(unit(), N::kHidden - 1);
#pragma unroll
    for (int gate = 0; gate < kGates; ++gate)
      biases_[gate] = tensors_.input_bias(job_.direction, gate * N::kHidden + known);
    reset_bias_ = tensors_.reset_bias(job_.direction, known);
    peepholes_ = tensors_.template peepholes<Math>(job_.direction, known);
    for_cells([&](int index, Slot& slot) {
      const int sequence = min(this->sequence(index), job_.first + job_.count - 1);
      slot.length = tensors_.length(sequence);
      slot.hidden = tensors_.first_hidden(job_.direction, sequence, known);
      slot.cell = tensors_.first_cell(job_.direction, sequence, known);
      const int64 row = tensors_.x_row(Tensors<N>::time(job_.direction, 0, slot.length), sequence);
      slot.projected = projection_ + (row * N::kDirections + job_.direction) * Tensors<N>::kRows + known;
    });
    wait_for_previous_kernel();
    for_cells([&](int, Slot& slot) { request_inputs(slot); });
  }

  static OG_INLINE void request_inputs(Slot& slot) {
#pragma unroll
    for (int gate = 0; gate < kGates; ++gate) slot.upcoming[gate] = slot.projected[gate * N::kHidden];
  }

  /// Takes this step's x W, and prefetches the next step's. The prefetch is unconditional, even after the last step: a
  /// conditional load would go to a temporary register, and the move from there would stall until it arrived.
  OG_INLINE void take_inputs(Slot& slot, int step) const {
#pragma unroll
    for (int gate = 0; gate < kGates; ++gate) slot.inputs[gate] = pinned(slot.upcoming[gate] + biases_[gate]);
    const int64 stride = tensors_.x_row(Tensors<N>::is_reversed(job_.direction) ? -1 : 1, 0);
    if (step + 1 < length(slot)) slot.projected += stride * (N::kDirections * Tensors<N>::kRows);
    request_inputs(slot);
  }

  template <class AnyProduct>
  OG_INLINE void multiply(uint32 round, int wave, const AnyProduct& product) {
    exchange_.receive(round, wave, product, sums_);
    __syncthreads();
  }

  /// A unit past the last sends 0, whatever its activations make of zero weights.
  OG_INLINE void send(uint32 round, int index, float value) {
    exchange_.send(round, index, Team::operand(is_unit() ? value : 0.0f));
  }

  /// The byte offset of this thread's first cell in the sums of a product with `gates` gates.
  static OG_INLINE uint32 offset_in_sums(int gates) {
    return (Team::sequence_of(threadIdx.x, 0) * Team::kSumStride + Team::unit_of(threadIdx.x) * gates) * sizeof(float);
  }

  /// Adds up the splits, pairwise.
  template <int Gates>
  OG_INLINE void gather(int index, float (&sums)[Gates]) const {
    struct alignas(Gates == 3 ? 4 : 4 * Gates) Part {
      float gates[Gates];
    };
    constexpr int kRow = sizeof(sums_[0][0]);
    const uint32 offset =
        (Gates == 2 ? offset_in_sums(2) : sums_offset_) + index * Team::kSequencesAtOnce % Team::kWave * kRow;
    Part parts[Team::kSplits];
#pragma unroll
    for (int split = 0; split < Team::kSplits; ++split) {
      parts[split] = *past<Part>(sums_[split], offset);
    }
#pragma unroll
    for (int gate = 0; gate < Gates; ++gate) {
#pragma unroll
      for (int half = Team::kSplits / 2; half > 0; half /= 2) {
#pragma unroll
        for (int split = 0; split < half; ++split) parts[split].gates[gate] += parts[split + half].gates[gate];
      }
      sums[gate] = parts[0].gates[gate];
    }
  }

  /// Keeps the update gate, and returns the state as the reset gate leaves it.
  OG_INLINE float reset(int index, Slot& slot) const {
    float sums[2];
    gather(index, sums);
    slot.update = Formula::gru_gate(job_.direction, slot.inputs[0] + sums[0]);
    return Formula::gru_gate(job_.direction, slot.inputs[1] + sums[1]) * slot.hidden;
  }

  OG_INLINE void advance(int index, Slot& slot, int step) const {
    const int direction = job_.direction;
    const float* inputs = slot.inputs;
    float sums[kResetsFirst ? 1 : kGates];
    gather(index, sums);
    float hidden, cell = slot.cell;
    if constexpr (N::kCell == Cell::Rnn) {
      hidden = Formula::rnn(direction, inputs[0] + sums[0]);
    } else if constexpr (kResetsFirst) {
      hidden = Formula::gru(direction, slot.update, inputs[2] + sums[0], slot.hidden);
    } else if constexpr (N::kCell == Cell::Gru) {
      const float update = Formula::gru_gate(direction, inputs[0] + sums[0]);
      const float reset = Formula::gru_gate(direction, inputs[1] + sums[1]);
      hidden = Formula::gru(direction, update, inputs[2] + reset * (sums[2] + reset_bias_), slot.hidden);
    } else {
      hidden = Formula::lstm(direction, inputs[0] + sums[0], inputs[1] + sums[1], inputs[2] + sums[2],
                             inputs[3] + sums[3], peepholes_, cell);
    }
    const bool is_running = !N::kHasLengths || step < slot.length;
    slot.hidden = is_running ? hidden : slot.hidden;
    slot.cell = is_running ? cell : slot.cell;
  }

  const Tensors<N>& tensors_;
  const float* projection_;
  const Job job_;
  typename Team::Sums& sums_;
  Exchange<Team> exchange_;
  /// The shuffle tells the compiler that the whole warp has the same value, and so never diverges on it.
  const int warp_start_ = __shfl_sync(~0U, threadIdx.x, 0);
  const uint32 sums_offset_ = pinned(offset_in_sums(kResetsFirst ? 1 : kGates));
  float biases_[kGates];
  float reset_bias_;
  typename Formula::Peepholes peepholes_;
  Slot slots_[Team::kCells] = {};
};

/// `projection` is X W^T. The batch is cut into jobs of `per_job` sequences for each direction. A team across the grid
/// takes one job after another; of the other teams there is one for each job.
template <class N, class P>
OG_INLINE void persist(const Tensors<N>& tensors, const float* projection, Chunk* history, int per_job) {
  using Worker = Recurrence<N, Team<N, P>>;
  static_assert(sizeof(typename Worker::Shared) <= P::kSharedBytes);
  extern __shared__ Chunk memory[];
  const uint32 jobs = ((tensors.batch - 1) / per_job + 1) * uint32(N::kDirections);
  for (uint32 index = blockIdx.x / P::kBlocks; index < jobs; index += gridDim.x / P::kBlocks) {
    const int first = index / N::kDirections * per_job;
    const Job job{int(index % N::kDirections), first, min(per_job, tensors.batch - first)};
    Worker(tensors, projection, history, *reinterpret_cast<typename Worker::Shared*>(memory), job).run();
    if constexpr (P::kReach != Reach::Grid) break;
  }
}

}  // namespace og::rnn
