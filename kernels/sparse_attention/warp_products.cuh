// What the two kernels for sm_80 share: pieces of the cache copied into shared memory, and a warp's products with them.
namespace og::attention {

/// `Keys` keys, and then their values.
template <int Keys>
struct Piece {
  static constexpr int kBytes = 2 * Tile<Keys>::kBytes;

  /// Starts the copy. Rows past the first `present` are zeros, since the rest of the cache may hold NaN.
  template <int Threads>
  static OG_INLINE void fetch(char* to, const Call& call, int64 offset, int present, int thread) {
#pragma unroll
    for (int start = 0; start < Keys * kRuns; start += Threads) {
      const int run = start + thread;
      if (Keys * kRuns % Threads != 0 && run >= Keys * kRuns) break;
      const bool exists = run / kRuns < present;
      const int64 from = exists ? offset + 8 * run : 0;
      char* place = to + Tile<Keys>::offset(run / kRuns, run % kRuns * 8);
      mma::copy_async(place, call.key_cache + from, exists);
      mma::copy_async(place + Tile<Keys>::kBytes, call.value_cache + from, exists);
    }
  }

  /// Each of the thread's two rows sees the first `visible[half]` keys.
  static OG_INLINE void attend(Softmax& softmax, const uint32 (&queries)[kSteps][4], const char* piece,
                               const int (&visible)[2]) {
    const int lane = threadIdx.x % 32;
    float scores[Keys / 2] = {};
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (int key = 0; key < Keys; key += 16) {
        uint32 b[4];
        mma::load_matrices(b, piece + Tile<Keys>::offset(key + lane / 16 * 8 + lane % 8, 16 * step + lane / 8 % 2 * 8));
        multiply_16(scores + key / 2, queries[step], b);
      }
    }
    apply_sign_of_scale(scores);
    if (visible[0] < Keys || visible[1] < Keys) mask<Keys>(scores, 0, visible);
    uint32 weights[Keys / 16][4];
    softmax.weigh(scores, weights);
#pragma unroll
    for (int key = 0; key < Keys; key += 16) {
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        uint32 b[4];
        mma::load_matrices<true>(
            b, piece + Tile<Keys>::kBytes + Tile<Keys>::offset(key + lane % 16, 16 * step + lane / 16 * 8));
        multiply_16(softmax.sums + 8 * step, weights[key / 16], b);
      }
    }
  }

 private:
  static OG_INLINE void multiply_16(float* sums, const uint32 (&a)[4], const uint32 (&b)[4]) {
    mma::multiply<T>(reinterpret_cast<float(&)[4]>(sums[0]), a, b[0], b[1]);
    mma::multiply<T>(reinterpret_cast<float(&)[4]>(sums[4]), a, b[2], b[3]);
  }
};

/// Which query a row of a tile is. A row with no token, or with padding, is not active.
struct QueryRow {
  int token, head, position;
  bool is_active;
};

/// Puts the block's rotated queries into a tile, with zeros for the rows that are not active.
template <int Rows, int Threads, class Describe>
OG_INLINE void stage_queries(char* tile, const Call& call, int sequence, Describe describe) {
#pragma unroll
  for (int start = 0; start < Rows * kRuns; start += Threads) {
    const int run = start + threadIdx.x;
    if (Rows * kRuns % Threads != 0 && run >= Rows * kRuns) break;
    const QueryRow row = describe(run / kRuns);
    const int column = run % kRuns * 8;
    Vector<T, 8> query{};
    if (row.is_active) query = rotated_in<8>(call, call.query(sequence, row.token, row.head), column, row.position);
    write_run(reinterpret_cast<T*>(tile + Tile<Rows>::offset(run / kRuns, column)), query);
  }
}

}  // namespace og::attention
