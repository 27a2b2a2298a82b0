// The unit in which the products move their operands. It follows mma.cuh.
namespace og::rnn {

/// Sixteen bytes of a row. Four in a row, one for each lane of a quad, are a group. The order of a sum's terms is free,
/// so a lane's chunk serves as it stands for its part of two tensor-core instructions.
struct alignas(16) Chunk {
  uint32 words[4];
};

/// From any address. Lanes from `count` on are 0.
template <class T>
OG_INLINE Chunk load_lanes(const T* from, int64 count) {
  Chunk chunk{};
#pragma unroll
  for (int lane = 0; lane < int(sizeof(Chunk) / sizeof(T)); ++lane) {
    if (lane >= count) continue;
    if constexpr (is_half<T>) {
      chunk.words[lane / 2] |= uint32(from[lane].bits) << (lane % 2 * 16);
    } else {
      chunk.words[lane] = __float_as_uint(from[lane]);
    }
  }
  return chunk;
}

template <class T>
OG_INLINE Chunk for_tensor_cores(Chunk chunk) {
  if constexpr (!is_half<T>) {
#pragma unroll
    for (uint32& word : chunk.words) word = mma::to_tf32(__uint_as_float(word));
  }
  return chunk;
}

}  // namespace og::rnn
