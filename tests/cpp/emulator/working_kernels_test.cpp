#include <cmath>
#include <thread>

#include "emulator/harness.hpp"

namespace opgraft::emulator::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

TEST(Emulator, GivesEveryThreadItsOwnIndices) {
  const TestKernel kernel(R"(
    KERNEL k(int* out) {
      const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
      const int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
      const int i = block * blockDim.x * blockDim.y * blockDim.z + thread;
      out[i] += i;
    })");
  const Buffer<int> out(24 * 105);
  kernel({.grid = {2, 3, 4}, .block = {7, 5, 3}, .cluster = 1, .shared_bytes = 0}, out.get());
  EXPECT_EQ(out.values(), ramp<int>(24 * 105));
}

TEST(Emulator, PassesIntegersAndStructsByValue) {
  struct Triple {
    unsigned long long a, b, c;
  };
  const TestKernel kernel(R"(
    struct Triple { unsigned long long a, b, c; };
    KERNEL k(int small, Triple triple, long long* __restrict__ out, long long large) {
      out[0] = small, out[1] = triple.a + triple.b * triple.c, out[2] = large;
    })");
  const Buffer<long long> out(3);
  kernel(line_of(1, 1), -5, Triple{1, 2, 3}, out.get(), 1LL << 40);
  EXPECT_THAT(out.values(), ElementsAre(-5, 7, 1LL << 40));
}

const char* const kRowSums = R"(
  template <typename T> __device__ __forceinline__ T block_sum(T value) {
    static __shared__ T partial[32];
    #pragma unroll
    for (int step = 16; step > 0; step /= 2) value += __shfl_xor_sync(~0u, value, step);
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
    __syncthreads();
    T total = 0;
    for (int warp = 0; warp < blockDim.x / 32; ++warp) total += partial[warp];
    return total;
  }
  KERNEL __launch_bounds__(1024) k(const double* in, double* out) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = block_sum(in[i]) + block_sum(1.0f) + block_sum(1LL << 33);
  })";

TEST(Emulator, ReducesThroughShufflesAndSharedMemory) {
  const Buffer<double> in(ramp<double>(2048));
  const Buffer<double> out(2048);
  const TestKernel kernel(kRowSums);
  kernel(line_of(2, 1024), in.get(), out.get());
  const std::vector<double> sums = out.values();
  const double constants = 1024 + 0x1p43;
  EXPECT_THAT(std::vector(sums.begin(), sums.begin() + 1024), Each(1023 * 512 + constants));
  EXPECT_THAT(std::vector(sums.begin() + 1024, sums.end()), Each(3071 * 512 + constants));
}

TEST(Emulator, RunsLaunchesFromSeveralThreads) {
  const TestKernel shared_kernel(kRowSums);
  std::vector<std::jthread> threads;
  for (int id = 0; id < 4; ++id) {
    threads.emplace_back([&, id] {
      const TestKernel own_kernel(kRowSums);
      const Buffer<double> in(std::vector<double>(256, id));
      for (int call = 0; call < 50; ++call) {
        const Buffer<double> out(256);
        (call % 2 == 0 ? shared_kernel : own_kernel)(line_of(4, 64), in.get(), out.get());
        EXPECT_THAT(out.values(), Each(64 * (id + 1 + 0x1p33)));
      }
    });
  }
}

TEST(Emulator, ShufflesAndVotesAsTheHardwareDoes) {
  const TestKernel kernel(R"(
    KERNEL k(int* out) {
      const int lane = threadIdx.x;
      out += 7 * lane;
      out[0] = __shfl_sync(~0u, lane, 11, 8);
      out[1] = __shfl_up_sync(~0u, lane, 3, 16);
      out[2] = __shfl_down_sync(~0u, lane, 3, 16);
      out[3] = __ballot_sync(~0u, lane == 1 || lane == 4);
      out[4] = lane < 16 ? __all_sync(0xFFFFu, lane < 20) : __all_sync(0xFFFF0000u, lane < 20);
      out[5] = __any_sync(~0u, lane == 31);
      out[6] = __syncthreads_count(lane % 4 == 0);
    })");
  const Buffer<int> out(7 * 32);
  kernel(line_of(1, 32), out.get());
  const std::vector<int> all = out.values();
  const auto lane = [&](int index) { return std::vector(all.begin() + 7 * index, all.begin() + 7 * (index + 1)); };
  EXPECT_THAT(lane(2), ElementsAre(3, 2, 5, 18, 1, 1, 8));
  EXPECT_THAT(lane(14), ElementsAre(11, 11, 14, 18, 1, 1, 8));
  EXPECT_THAT(lane(17), ElementsAre(19, 17, 20, 18, 0, 1, 8));
}

TEST(Emulator, HasAtomics) {
  const TestKernel kernel(R"(
    KERNEL k(int* out) {
      const int i = blockIdx.x * blockDim.x + threadIdx.x;
      atomicAdd(out, 2), atomicMax(out + 1, i), atomicMin(out + 2, -i), atomicOr(out + 3, 1 << i % 4);
      if (atomicCAS(out + 4, 0, 7) == 0) atomicSub(out + 5, 1);
    })");
  const Buffer<int> out(6);
  kernel(line_of(3, 40), out.get());
  EXPECT_THAT(out.values(), ElementsAre(240, 119, -119, 15, 7, -1));
}

TEST(Emulator, HasDynamicSharedMemoryInEveryScope) {
  const TestKernel kernel(R"(
    extern __shared__ __align__(16) unsigned char bytes[];
    template <typename T> __device__ T* typed() { extern __shared__ T values[]; return values; }
    KERNEL k(int* out) {
      __shared__ alignas(16) int offset[4];
      if (threadIdx.x == 0) offset[0] = 10;
      typed<int>()[threadIdx.x] = threadIdx.x;
      __syncthreads();
      out[threadIdx.x] = offset[0] + reinterpret_cast<int*>(bytes)[3 - threadIdx.x];
    })");
  const Buffer<int> out(4);
  kernel(line_of(1, 4, 16), out.get());
  EXPECT_THAT(out.values(), ElementsAre(13, 12, 11, 10));
}

TEST(Emulator, HasMathAndIntrinsics) {
  const TestKernel kernel(R"(
    #if defined(__CUDA_ARCH__) || !defined(OPGRAFT_EMULATOR)
    #error
    #endif
    __device__ const float table[3] = {1, 2, 4};
    KERNEL k(double* out, float x, int two) {
      *out++ = erfcf(x), *out++ = rsqrt(double{x}), *out++ = sizeof(exp(x)), *out++ = table[two];
      *out++ = __float_as_uint(x), *out++ = __umulhi(1u << 31, 3 * two), *out++ = __umul64hi(1ull << 63, 5 * two);
    })");
  const Buffer<double> out(7);
  kernel(line_of(1, 1), out.get(), 0.25F, 2);
  EXPECT_THAT(out.values(), ElementsAre(::testing::DoubleNear(std::erfc(0.25), 1e-6), 2, 4, 4, 0x3E800000, 3, 5));
}

TEST(Emulator, TakesBuffersThatAHostOwns) {
  const TestKernel kernel("KERNEL k(int* out) { out[threadIdx.x] = threadIdx.x; }");
  std::vector<int> out(50);
  kernel(line_of(1, 50), out.data());
  EXPECT_EQ(out, ramp<int>(50));
}

TEST(Emulator, SharedWordIsClearedByTaking) {
  const TestKernel kernel("KERNEL k(unsigned* status) { *status = 3; }");
  const auto word = device().make_shared_word();
  EXPECT_EQ(word->take(), 0);
  kernel(line_of(1, 1), word->device_address());
  EXPECT_EQ(word->take(), 3);
  EXPECT_EQ(word->take(), 0);
}

}  // namespace
}  // namespace opgraft::emulator::testing
