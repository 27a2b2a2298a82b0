// What the tensor-core convolutions share. A warp owns tiles of 16 output rows, and gathers their inputs from memory
// straight into the registers that matrix instructions read; L1 serves the rows that several taps use. pack.cuh
// explains pieces and steps.
namespace og::sparse {

using Piece = Vector<uint32, 4>;

/// The sizes of a layer, which has `Columns` output channels to a slice.
template <class Element, int Inputs, int Outputs, int Taps, int Columns>
struct Shape {
  using T = Element;
  static constexpr int kPerPiece = 16 / sizeof(T);
  static constexpr int kPieces = (Inputs + kPerPiece - 1) / kPerPiece;
  static constexpr int kOutputs = Outputs;
  static constexpr int kTaps = Taps;
  static constexpr int kColumns = Columns;
  static constexpr int kSteps = (Taps * kPieces + 7) / 8;
  static constexpr int kStepBytes = Columns * 128;  ///< of weights
};

/// Streams a tile's inputs, `Ahead` steps before they are used, and the map's entries as far ahead again.
template <class S, int Ahead, int OG_SWAP>
class Gather {
 public:
  OG_INLINE void start(Matrix<const typename S::T> input, const int* map, int tile) {
    const int lane = threadIdx.x % 32;
    features_ = reinterpret_cast<const char*>(input.row(0));
    pitch_ = input.pitch * sizeof(typename S::T);
    entries_ = reinterpret_cast<const Pair*>(map + map_offset(tile * kTileRows + lane / 4, S::kTaps));
    first_piece_ = lane % 4 + (is_swapped() ? 4 : 0);
#pragma unroll
    for (int step = 0; step < Ahead; ++step) load_entries(step, step);
#pragma unroll
    for (int step = 0; step < Ahead; ++step) load(step, step);
  }

  /// Whether this lane has any input in the step that `buffer` holds.
  OG_INLINE bool has_input(int buffer) const { return has_input_[buffer]; }

  /// The left operands of the step's four instructions.
  OG_INLINE void take(int buffer, uint32 (&operands)[4][4]) const {
#pragma unroll
    for (int k = 0; k < 4; ++k) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int word = k % 2 * 2 + i / 2;
        const uint32 own = pieces_[buffer][k / 2][i % 2][word], other = pieces_[buffer][1 - k / 2][i % 2][word];
        operands[k][i] = is_swapped() ? other : own;
      }
    }
  }

  /// Steps past the last give zeros.
  OG_INLINE void load(int buffer, int step) {
    has_input_[buffer] = false;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const char* column = features_ + piece(step, half) % S::kPieces * 16;
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        const int source = sources_[buffer][kOneTapPerStep ? 0 : half][row];
        has_input_[buffer] |= source >= 0;
        pieces_[buffer][half][row] =
            source >= 0 ? *reinterpret_cast<const Piece*>(column + uint64(uint32(source)) * pitch_) : Piece{};
      }
    }
    load_entries(buffer, step + Ahead);
  }

 private:
  using Pair = Vector<int, 2>;
  static constexpr bool kOneTapPerStep = S::kPieces % 8 == 0;

  /// Rows of 128 bytes all start in the same bank of L1, so every second one takes its halves in the other order.
  static OG_INLINE bool is_swapped() { return OG_SWAP && kOneTapPerStep && (threadIdx.x & 4) != 0; }

  OG_INLINE uint32 piece(int step, int half) const { return step * 8 + ((first_piece_ ^ half * 4) & 7); }

  OG_INLINE void load_entries(int buffer, int step) {
#pragma unroll
    for (int half = 0; half < (kOneTapPerStep ? 1 : 2); ++half) {
      const uint32 tap = kOneTapPerStep ? uint32(step) / (S::kPieces / 8) : piece(step, half) / S::kPieces;
      sources_[buffer][half] = tap < S::kTaps ? entries_[tap * (kTileRows / 2)] : Pair{{kAbsent, kAbsent}};
    }
  }

  const char* features_;
  const Pair* entries_;
  uint32 pitch_, first_piece_;
  Pair sources_[Ahead][2];
  Piece pieces_[Ahead][2][2];  ///< by half and row
  bool has_input_[Ahead];
};

/// The channels that a lane holds side by side.
template <class S>
constexpr int kRun = S::kColumns % 32 == 0 ? 8 : 4;

/// Calls `work(position among the lane's values, row, first channel)` for each run of a tile in slice `blockIdx.y`.
template <class S, class Work>
OG_INLINE void for_each_run(int tile, Work work) {
  constexpr int kRuns = S::kColumns / 4 / kRun<S>;
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      const int first = blockIdx.y * S::kColumns + (run * 4 + lane % 4) * kRun<S>;
      if (S::kOutputs % S::kColumns != 0 && first >= S::kOutputs) continue;
      work((half * kRuns + run) * kRun<S>, tile * kTileRows + half * 8 + lane / 4, first);
    }
  }
}

/// The epilogue for a tile's sums. All loads come before any store, which might alias them.
template <class S>
OG_INLINE void finish_tile(const float (&sums)[S::kColumns / 2], int tile, int rows, bool has_padding,
                           const Epilogue<typename S::T>& epilogue) {
  constexpr bool kWhole = S::kOutputs % 8 == 0;
  float values[S::kColumns / 2];
#pragma unroll
  for (int i = 0; i < S::kColumns / 2; ++i) values[i / 2 % 2 * (S::kColumns / 4) + i / 4 * 2 + i % 2] = sums[i];
  // Rows past the end read the last row's residual, which is cheaper than a branch around each load.
  for_each_run<S>(tile, [&](int at, int row, int first) {
    row = min(row, rows - 1);
    epilogue.template scale<kRun<S>>(values + at, first, has_padding && epilogue.is_padding(row));
  });
  if (epilogue.residual.buffer != nullptr) {
    for_each_run<S>(tile, [&](int at, int row, int first) {
      epilogue.template add_residual<kRun<S>, kWhole>(values + at, min(row, rows - 1), first);
    });
  }
  epilogue.activation.apply(values);
  for_each_run<S>(tile, [&](int at, int row, int first) {
    if (row < rows) epilogue.template store<kRun<S>, kWhole>(values + at, row, first);
  });
}

}  // namespace og::sparse
