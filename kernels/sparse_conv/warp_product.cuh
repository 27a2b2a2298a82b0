// Convolution with `mma`. Warps work alone and read the weights through L1, so each skips the steps that it lacks.
namespace og::sparse {

/// A warp takes `Tiles` tiles at a time, which share each load of weights.
template <class S, int Tiles, int Ahead, int OG_SWAP>
OG_INLINE void convolve_mma(Matrix<const typename S::T> input, const int* map, int64 weights_offset,
                            const Epilogue<typename S::T>& epilogue) {
  using T = typename S::T;
  constexpr int kOctets = S::kColumns / 8;
  const Piece* weights = reinterpret_cast<const Piece*>(epilogue.constants + weights_offset) +
                         blockIdx.y * (S::kSteps * S::kStepBytes / 16) + threadIdx.x % 32;
  const int rows = epilogue.level->rows(), warps = blockDim.x / 32;
  const bool has_padding = epilogue.has_padding();
  for (int tile = (blockIdx.x * warps + threadIdx.x / 32) * Tiles; tile * kTileRows < rows;
       tile += gridDim.x * warps * Tiles) {
    Gather<S, Ahead, OG_SWAP> gathers[Tiles];
    float sums[Tiles][kOctets * 4] = {};
#pragma unroll
    for (int m = 0; m < Tiles; ++m) gathers[m].start(input, map, tile + m);
#pragma unroll 1
    for (int round = 0; round < S::kSteps; round += Ahead) {
#pragma unroll
      for (int buffer = 0; buffer < Ahead; ++buffer) {
        const int step = round + buffer;
        uint32 operands[Tiles][4][4];
        bool has_input = false;
#pragma unroll
        for (int m = 0; m < Tiles; ++m) {
          has_input |= gathers[m].has_input(buffer);
          gathers[m].take(buffer, operands[m]);
          gathers[m].load(buffer, step + Ahead);
        }
        if (!__any_sync(~0U, has_input)) continue;
        if constexpr (is_same<T, float>) {
#pragma unroll
          for (int i = 0; i < Tiles * 16; ++i) {
            uint32& word = operands[i / 16][i / 4 % 4][i % 4];
            word = mma::to_tf32(__uint_as_float(word));
          }
        }
#pragma unroll
        for (int half = 0; half < 2; ++half) {
#pragma unroll
          for (int octet = 0; octet < kOctets; ++octet) {
            const Piece piece = weights[((step * kOctets + octet) * 2 + half) * 32];
#pragma unroll
            for (int i = 0; i < Tiles * 2; ++i) {
              auto& four = reinterpret_cast<float(&)[4]>(sums[i / 2][octet * 4]);
              mma::multiply<T>(four, operands[i / 2][half * 2 + i % 2], piece[i % 2 * 2], piece[i % 2 * 2 + 1]);
            }
          }
        }
      }
    }
#pragma unroll
    for (int m = 0; m < Tiles; ++m) finish_tile<S>(sums[m], tile + m, rows, has_padding, epilogue);
  }
}

}  // namespace og::sparse
