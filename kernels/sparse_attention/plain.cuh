// Attention for any type, head size and address, without tensor cores. A warp has one head of one token.
namespace og::attention {

extern "C" __global__ void __launch_bounds__(32) attention_plain(OG_ATTENTION_PARAMETERS) {
  const Call call OG_ATTENTION_CALL;
  constexpr int kKeys = kBlock < 32 ? kBlock : 32;
  constexpr int kColumnsPerLane = (kHeadSize + 31) / 32;
  __shared__ Selection selection;
  __shared__ float query[kHeadSize];
  __shared__ float weights[32];

  const int lane = threadIdx.x;
  const int head = blockIdx.y, token = blockIdx.x % tokens, sequence = blockIdx.x / tokens;
  const Span span = call.span(sequence);
  const int position = span.past + token;
  float peak = minus_infinity(), total = 0, sums[kColumnsPerLane] = {};

  if (position < span.length) {
    for (int column = lane; column < kHeadSize; column += 32) {
      query[column] = cast<float>(rotated_in<1>(call, call.query(sequence, token, head), column, position)[0]);
    }
    const BlockRow row = call.block_row(head, position);
    for (int first = 0; first * kBlock <= position; first += Selection::kWindow) {
      const int pieces = select_blocks<32, 1>(selection, call, row, first, position + 1) * (kBlock / kKeys);
      for (int piece = 0; piece < pieces; ++piece) {
        const int start = selection.position<kKeys>(first, piece);
        const int visible = min(kKeys, position + 1 - start);
        if (visible <= 0) break;
        const int64 offset = call.cache_offset(sequence, head / kGroup, start);

        float score = minus_infinity();
        if (lane < visible) {
          const T* key = key_cache + offset + lane * kHeadSize;
          float product = 0;
          for (int column = 0; column < kHeadSize; ++column) product += query[column] * cast<float>(key[column]);
          score = multiply(product, kScale);
        }
        weights[lane] = score;
        __syncthreads();
        const float old_peak = peak;
        for (int i = 0; i < visible; ++i) peak = fmaxf(peak, weights[i]);
        __syncthreads();
        const float shift = peak == minus_infinity() ? 0 : peak;
        weights[lane] = expf(score - shift);
        __syncthreads();

        const float fade = expf(old_peak - shift);
        total *= fade;
        for (float& sum : sums) sum *= fade;
        for (int i = 0; i < visible; ++i) {
          total += weights[i];
          const T* value = value_cache + offset + i * kHeadSize;
#pragma unroll
          for (int j = 0; j < kColumnsPerLane; ++j) {
            if (32 * j + lane < kHeadSize) sums[j] += weights[i] * cast<float>(value[32 * j + lane]);
          }
        }
        __syncthreads();
      }
    }
  }

  T* output = call.output(sequence, token, head);
#pragma unroll
  for (int j = 0; j < kColumnsPerLane; ++j) {
    if (32 * j + lane < kHeadSize) output[32 * j + lane] = cast<T>(total == 0 ? 0.0f : sums[j] / total);
  }
}

}  // namespace og::attention
