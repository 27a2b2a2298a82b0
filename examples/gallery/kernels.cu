// Kernels that each make one common mistake when `broken` is true.

__device__ int64_t thread_index() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

template <bool broken>
__global__ void write_past_end(const float* x, float* y, int64_t n) {
  const int64_t i = thread_index();
  const float value = i < n ? x[i] : 0;
  if (broken ? i <= n : i < n) y[i] = 2 * value;
}

// The last element has no neighbour. Its value is thrown away, so comparing results would never show the fault.
template <bool broken>
__global__ void read_past_end(const volatile float* x, float* y, int64_t n) {
  const int64_t i = thread_index();
  if (i >= n) return;
  const float next = broken || i + 1 < n ? x[i + 1] : 0;
  y[i] = i + 1 < n ? x[i] + next : x[i];
}

// Each thread takes two elements, which leaves one over when n is odd.
template <bool broken>
__global__ void unwritten_tail(const float* x, float* y, int64_t n) {
  const int64_t i = 2 * thread_index();
  if (i + 1 < n) {
    y[i] = 2 * x[i];
    y[i + 1] = 2 * x[i + 1];
  } else if (!broken && i < n) {
    y[i] = 2 * x[i];
  }
}

// Reverses each run of 256 elements.
template <bool broken>
__global__ void missing_barrier(const float* x, float* y, int64_t n) {
  __shared__ float tile[256];
  const int64_t i = thread_index();
  const int64_t count = min(n - (i - threadIdx.x), int64_t{256});
  if (i < n) tile[threadIdx.x] = x[i];
  if (!broken) __syncthreads();
  if (i < n) y[i] = tile[count - 1 - threadIdx.x];
}

// Right for as long as the host happens to put x on a 16-byte boundary.
template <bool broken>
__global__ void misaligned_vector(const float* x, float* y, int64_t n) {
  const int64_t i = 4 * thread_index();
  if (i + 4 <= n && (broken || reinterpret_cast<uintptr_t>(x) % sizeof(float4) == 0)) {
    const float4 four = *reinterpret_cast<const float4*>(x + i);
    y[i] = 2 * four.x;
    y[i + 1] = 2 * four.y;
    y[i + 2] = 2 * four.z;
    y[i + 3] = 2 * four.w;
  } else {
    for (int64_t at = i; at < i + 4 && at < n; ++at) y[at] = 2 * x[at];
  }
}

template <bool broken>
__global__ void index_overflow(const float* x, float* y, int64_t n) {
  const int narrow = blockIdx.x * blockDim.x + threadIdx.x;
  const int64_t i = broken ? narrow : thread_index();
  if (i < n) y[i] = 2 * x[i];
}

// The variable is 64 bits wide, but the product is not, and wraps at 2^32.
template <bool broken>
__global__ void product_overflow(const float* x, float* y, int64_t n) {
  const int64_t i = broken ? blockIdx.x * blockDim.x + threadIdx.x : thread_index();
  if (i < n) y[i] = 2 * x[i];
}

// Right in itself. Without `const`, nothing tells the build which pointer is the input.
__global__ void twice(float* x, float* y, int64_t n) {
  if (const int64_t i = thread_index(); i < n) y[i] = 2 * x[i];
}
