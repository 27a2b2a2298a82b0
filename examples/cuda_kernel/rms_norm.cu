// y = x / sqrt(mean(x * x) + epsilon) * weight, over the last axis. One block serves one row.

__device__ float warp_sum(float value) {
  for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(0xffffffff, value, distance);
  return value;
}

template <int kThreads>
__device__ float block_sum(float value) {
  __shared__ float of_warp[kThreads / 32];
  const int lane = threadIdx.x % 32;
  value = warp_sum(value);
  if (lane == 0) of_warp[threadIdx.x / 32] = value;
  __syncthreads();
  return warp_sum(lane < kThreads / 32 ? of_warp[lane] : 0.0F);
}

template <typename T, int kThreads>
__global__ void rms_norm(const T* x, const T* weight, T* y, int64_t width, float epsilon) {
  const int64_t start = blockIdx.x * width;
  float squares = 0.0F;
  for (int64_t i = threadIdx.x; i < width; i += kThreads) {
    const float value = static_cast<float>(x[start + i]);
    squares += value * value;
  }
  const float scale = rsqrtf(block_sum<kThreads>(squares) / static_cast<float>(width) + epsilon);
  for (int64_t i = threadIdx.x; i < width; i += kThreads) {
    y[start + i] = static_cast<T>(static_cast<float>(x[start + i]) * scale * static_cast<float>(weight[i]));
  }
}
