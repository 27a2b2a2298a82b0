#include <thrust/execution_policy.h>
#include <thrust/fill.h>

#include <cub/device/device_select.cuh>
#include <opgraft/cuda.hpp>
#include <opgraft/scratch.hpp>

#include "operators.hpp"

namespace {

struct Above {
  float threshold;
  __device__ bool operator()(float value) const { return value > threshold; }
};

struct CudaSelect : Select {
  using Select::Select;

  /// Given no memory, CUB only says how much it needs.
  std::size_t select(void* scratch, std::size_t bytes, std::span<const float> x, float* kept, std::int64_t* count,
                     cudaStream_t stream) const {
    opgraft::check_cuda(
        cub::DeviceSelect::If(scratch, bytes, x.data(), kept, count, x.size(), Above{threshold}, stream));
    return bytes;
  }

  std::size_t scratch_bytes(std::span<const opgraft::Tensor> inputs) const override {
    return select(nullptr, 0, inputs[0].as<float>(), nullptr, nullptr, nullptr);
  }

  void run(opgraft::Context& context) const override {
    const cudaStream_t stream = cuda_stream(context);
    const std::span kept = output<float>(context, 0);
    const std::span count = output<std::int64_t>(context, 1);
    const std::size_t bytes = scratch_bytes(context.inputs());
    opgraft::ScratchAllocator scratch(context, bytes);

    // Thrust's other policies wait for the GPU, and without an allocator it calls cudaMalloc.
    if (padded) thrust::fill_n(thrust::cuda::par_nosync(scratch).on(stream), kept.data(), kept.size(), 0.0F);
    select(scratch.allocate(bytes), bytes, context.inputs()[0].as<float>(), kept.data(), count.data(), stream);
  }
};

}  // namespace

opgraft::Factory cuda_select() { return opgraft::make<CudaSelect>; }
