// Gets each block's part of the states to every warp of the team. It follows team.cuh.
//
// In each round every thread calls `send` for each of its cells, and then `receive`, which waits for the states and
// hands them to a product. A barrier of the block lies between a `receive` and the next round's `send`. A `receive`
// writes no sums before the block's threads have sent, so they have finished with the last round's.
namespace og::rnn {

/// What a team works on.
struct Job {
  int direction;
  int first;  ///< sequence
  int count;
};

/// Into L2.
OG_INLINE void prefetch([[maybe_unused]] const void* address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

template <class Team, Reach = Team::kReach>
class Exchange;

/// Zeros the chunks that are read and never sent.
template <class Team>
OG_INLINE void clear_padding(typename Team::State* states, int count) {
  constexpr int kPadding = Team::kChunksRead - Team::kChunks;
  if constexpr (kPadding > 0) {
    for (int at = threadIdx.x; at < count * kPadding; at += Team::kThreads) {
      states[at / kPadding][Team::kChunks + at % kPadding] = {};
    }
  }
}

template <class Team>
class Exchange<Team, Reach::Block> {
  using T = typename Team::T;

 public:
  struct Shared {
    typename Team::State states[Team::kSequences];
  };

  OG_INLINE Exchange(Shared& shared, const Job& job, Chunk* /*history*/, int /*batch*/, uint32 /*rounds*/)
      : shared_(shared), count_(job.count) {
    clear_padding<Team>(shared.states, count_);
  }

  OG_INLINE void open() {}

  OG_INLINE void send(uint32 /*round*/, int cell, T value) {
    const int sequence = Team::sequence_of(threadIdx.x, cell);
    if (sequence < count_) reinterpret_cast<T*>(shared_.states[sequence])[Team::unit_of(threadIdx.x)] = value;
  }

  template <class Product>
  OG_INLINE void receive(uint32 /*round*/, const Product& product, typename Team::Sums& sums) {
    __syncthreads();
    product.multiply(shared_.states, count_, sums);
  }

 private:
  Shared& shared_;
  int count_;
};

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
/// Warps store into every block's shared memory, and a block waits for the bytes that it is owed. Two buffers are
/// enough: no block can send round r + 2 before all have sent round r + 1, and so have read round r.
template <class Team>
class Exchange<Team, Reach::Cluster> {
  using T = typename Team::T;
  static constexpr int kChunksOfWarp = 32 / Team::kLanes;

 public:
  struct Shared {
    typename Team::State states[2][Team::kSequences];
    Chunk outgoing[Team::kCells][Team::kWarps][kChunksOfWarp];
    uint64 arrivals[2];
  };

  OG_INLINE Exchange(Shared& shared, const Job& job, Chunk* /*history*/, int /*batch*/, uint32 /*rounds*/)
      : shared_(shared), count_(job.count) {
    for (auto& states : shared.states) clear_padding<Team>(states, count_);
    if (threadIdx.x == 0) {
      for (uint64& arrivals : shared.arrivals) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(address(&arrivals)) : "memory");
      }
      asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    __syncthreads();
    asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      asm("mapa.shared::cluster.u32 %0, %1, %2;"
          : "=r"(peers_[turn])
          : "r"(address(&shared)), "r"(min(peer(turn), Team::kBlocks - 1)));
    }
  }

  /// No block may be written to before it is ready.
  OG_INLINE void open() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }

  /// The warp's values are gathered into chunks, and each lane takes one chunk to a few of the blocks.
  OG_INLINE void send(uint32 round, int cell, T value) {
    Chunk* outgoing = shared_.outgoing[cell][threadIdx.x / 32];
    reinterpret_cast<T*>(outgoing)[Team::lane()] = value;
    __syncwarp();
    const int part = Team::lane() % kChunksOfWarp;
    const Chunk chunk = outgoing[part];
    const int maker = threadIdx.x / 32 * 32 + part * Team::kLanes;
    const int sequence = Team::sequence_of(maker, cell);
    const int column = (Team::first_unit() + Team::unit_of(maker)) / Team::kLanes;
    const uint32 place = ((round % 2 * Team::kSequences + sequence) * Team::kStateStride + column) * sizeof(Chunk);
    const uint32 arrivals = sizeof(Shared::states) + sizeof(Shared::outgoing) + round % 2 * sizeof(uint64);
    if (sequence >= count_) return;
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      if ((turn + 1) * Team::kLanes > Team::kBlocks && peer(turn) >= Team::kBlocks) return;
      asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(
                       peers_[turn] + place),
                   "r"(chunk.words[0]), "r"(chunk.words[1]), "r"(chunk.words[2]), "r"(chunk.words[3]),
                   "r"(peers_[turn] + arrivals)
                   : "memory");
    }
  }

  template <class Product>
  OG_INLINE void receive(uint32 round, const Product& product, typename Team::Sums& sums) {
    const uint32 arrivals = address(&shared_.arrivals[round % 2]);
    // The last thread is the least likely to have cells.
    if (threadIdx.x == Team::kThreads - 1) {
      asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(arrivals),
                   "r"(count_ * Team::kChunks * uint32(sizeof(Chunk)))
                   : "memory");
    }
    uint32 is_complete;
    do {
      asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                   : "=r"(is_complete)
                   : "r"(arrivals), "r"(round / 2 % 2)
                   : "memory");
    } while (is_complete == 0);
    product.multiply(shared_.states[round % 2], count_, sums);
  }

 private:
  static constexpr int kTurns = (Team::kBlocks + Team::kLanes - 1) / Team::kLanes;

  static OG_INLINE int peer(int turn) { return turn * Team::kLanes + Team::lane() / kChunksOfWarp; }
  static OG_INLINE uint32 address(const void* pointer) { return uint32(__cvta_generic_to_shared(pointer)); }

  Shared& shared_;
  int count_;
  uint32 peers_[kTurns];  ///< where they have `shared_`
};
#endif

#ifdef __CUDA_ARCH__
/// States go through global memory, with no flag and no fence: `history` has a place for every round, which the plan
/// fills with kUnsent before each call, and a warp reads its columns again until no word is that.
template <class Team>
class Exchange<Team, Reach::Grid> {
  using T = typename Team::T;
  static constexpr uint32 kUnsent = ~0U;  ///< a NaN in every type
  static constexpr uint32 kAhead = 3;
  static_assert(Team::kSplits == Team::kWarps, "no two warps may read the same columns");

 public:
  struct Shared {
    typename Team::State states[Team::kTensorCores ? 1 : kTile];  ///< for the scalar product alone
  };

  /// `history` is [round][direction][sequence] states.
  OG_INLINE Exchange(Shared& shared, const Job& job, Chunk* history, int batch, uint32 rounds)
      : shared_(shared),
        count_(job.count),
        rounds_(rounds),
        history_(history + (int64(job.direction) * batch + job.first) * Team::kChunks),
        round_stride_(int64(Team::kDirections) * batch * Team::kChunks) {}

  OG_INLINE void open() {}

  OG_INLINE void send(uint32 round, int cell, T value) {
    constexpr int kToWord = 4 / sizeof(T);
    uint32 word;
    if constexpr (is_half<T>) {
      word = value.bits | __shfl_down_sync(~0U, uint32(value.bits), 1) << 16;
    } else {
      word = __float_as_uint(value);
    }
    const int sequence = Team::sequence_of(threadIdx.x, cell);
    uint32* to = reinterpret_cast<uint32*>(history_ + round * round_stride_ + sequence * Team::kChunks) +
                 (Team::first_unit() + Team::unit_of(threadIdx.x)) / kToWord;
    if (sequence < count_ && threadIdx.x % kToWord == 0) {
      asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" ::"l"(to), "r"(min(word, kUnsent - 1)) : "memory");
      // A read that comes before the write would otherwise have to fetch the mark from memory.
      if (round + kAhead < rounds_) prefetch(to + 4 * kAhead * round_stride_);
    }
  }

  template <class Product>
  OG_INLINE void receive(uint32 round, const Product& product, typename Team::Sums& sums) {
    __syncthreads();
#ifdef NAP
    for (const uint32 from = clock(); uint32(clock()) - from < NAP;) {
    }
#endif
#ifdef PROBE
    if (count_ > PROBE) {
      const int at = Team::split() * Team::kGroups * 4 + Team::lane();
      uint32 word = 0;
      do {
        if (Team::lane() < Team::kGroups * 4 && at < Team::kChunks)
          asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];"
                       : "=r"(word)
                       : "l"(history_ + round * round_stride_ + (count_ - 1) * Team::kChunks + at)
                       : "memory");
      } while (__any_sync(~0U, word == kUnsent));
    }
#endif
    const Chunk* states = history_ + round * round_stride_;
    // Each tile is on its way while the one before it is multiplied.
    Fragment<Team> even{};
    read(states, 0, even);
    if constexpr (!Team::kTensorCores) {
#pragma unroll 1
      for (int first = 0; first < count_; first += kTile) {
        settle(states, first, even);
#pragma unroll
        for (int group = 0; group < Team::kGroups; ++group) {
          shared_.states[Team::quad()][Team::chunk(group)] = even.groups[group];
        }
        __syncwarp();
        if (Team::kSequences > kTile) read(states, first + kTile, even);
        product.multiply(shared_.states, min(count_ - first, kTile), sums, first);
        __syncwarp();
      }
    } else if constexpr (Team::kSequences == kTile) {
      settle(states, 0, even);
      product.multiply(even, 0, sums);
    } else {
      Fragment<Team> odd{};
#ifndef PROBE
      settle(states, 0, even);
#endif
#pragma unroll 1
      for (int first = 0; first < count_; first += 2 * kTile) {
        read(states, first + kTile, odd);
        settle(states, first, even);
        product.multiply(even, first, sums);
        if (first + kTile >= count_) break;
        read(states, first + 2 * kTile, even);
        settle(states, first + kTile, odd);
        product.multiply(odd, first + kTile, sums);
      }
    }
  }

 private:
  /// What has no sequence or no column is left as it is.
  OG_INLINE void read(const Chunk* states, int first, Fragment<Team>& fragment) const {
    const int sequence = first + Team::quad();
#pragma unroll
    for (int group = 0; group < Team::kGroups; ++group) {
      const int chunk = Team::chunk(group);
      const bool exists = sequence < count_ && (Team::kChunksRead <= Team::kChunks || chunk < Team::kChunks);
      uint32* words = fragment.groups[group].words;
      asm volatile("{ .reg .pred p; setp.ne.u32 p, %5, 0; @p ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4]; }"
                   : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3])
                   : "l"(states + sequence * Team::kChunks + chunk), "r"(uint32(exists))
                   : "memory");
    }
  }

  OG_INLINE void settle(const Chunk* states, int first, Fragment<Team>& fragment) const {
    while (__any_sync(~0U, is_unsent(fragment))) read(states, first, fragment);
  }

  static OG_INLINE bool is_unsent(const Fragment<Team>& fragment) {
    uint32 highest = 0;
#pragma unroll
    for (const Chunk& chunk : fragment.groups) {
      highest = max(highest, max(max(chunk.words[0], chunk.words[1]), max(chunk.words[2], chunk.words[3])));
    }
    return highest == kUnsent;
  }

  Shared& shared_;
  int count_;
  uint32 rounds_;
  Chunk* history_;
  int64 round_stride_;
};
#endif

}  // namespace og::rnn
