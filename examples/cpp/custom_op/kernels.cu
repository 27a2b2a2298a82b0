#include <opgraft/cuda.hpp>

#include "operators.hpp"

namespace {

constexpr unsigned kThreads = 256;

unsigned blocks_for(std::size_t count) { return static_cast<unsigned>((count + kThreads - 1) / kThreads); }

__device__ std::size_t thread_index() { return std::size_t{blockIdx.x} * blockDim.x + threadIdx.x; }

__global__ void add(const float* x, const float* y, float* sum, std::size_t count) {
  if (const std::size_t i = thread_index(); i < count) sum[i] = x[i] + y[i];
}

__global__ void round_to_int(const float* x, std::int32_t* y, std::size_t count) {
  if (const std::size_t i = thread_index(); i < count) y[i] = __float2int_rz(roundf(x[i]));
}

struct CudaAdd : Elementwise {
  using Elementwise::Elementwise;

  void run(opgraft::Context& context) const override {
    const std::span x = input(context, 0);
    const std::span y = input(context, 1);
    const std::span sum = output<float>(context, 0);
    if (sum.empty()) return;
    add<<<blocks_for(sum.size()), kThreads, 0, cuda_stream(context)>>>(x.data(), y.data(), sum.data(), sum.size());
  }
};

struct CudaRound : Elementwise {
  using Elementwise::Elementwise;

  void run(opgraft::Context& context) const override {
    const std::span x = input(context, 0);
    const std::span y = output<std::int32_t>(context, 0);
    if (y.empty()) return;
    round_to_int<<<blocks_for(y.size()), kThreads, 0, cuda_stream(context)>>>(x.data(), y.data(), y.size());
  }
};

}  // namespace

CudaFactories cuda_factories() { return {opgraft::make<CudaAdd>, opgraft::make<CudaRound>}; }
