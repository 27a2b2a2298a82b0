// Each fault comes with its repaired twin, which runs after it: a fault must leave the emulator usable.
#include <climits>
#include <csignal>

#include "emulator/harness.hpp"

namespace opgraft::emulator::testing {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::IsNan;
using ::testing::ThrowsMessage;

const char* const kShiftedCopy = R"(
  KERNEL k(const char* in, char* out, long long from, long long to) { out[threadIdx.x + to] = in[threadIdx.x + from]; })";

TEST(EmulatorFaults, OneBytePastEitherEnd) {
  const TestKernel kernel(kShiftedCopy);
  const Buffer<char> in(ramp<char>(13));
  const Buffer<char> out(13);
  const auto copy = [&](long long from, long long to) {
    return kernel.error(line_of(1, 13), in.get(), out.get(), from, to);
  };
  EXPECT_EQ(copy(1, 0),
            "kernel 'k' in the emulator: thread (12, 0, 0) of block (0, 0, 0) reads out of bounds: "
            "1 bytes at offset 13 of argument 0, which has 13 bytes (past the end)");
  EXPECT_THAT(copy(-1, 0), HasSubstr("reads out of bounds: 1 bytes at offset -1 of argument 0"));
  EXPECT_THAT(copy(0, 1), HasSubstr("writes out of bounds: 1 bytes at offset 13 of argument 1"));
  EXPECT_THAT(copy(0, -1), HasSubstr("writes out of bounds: 1 bytes at offset -1 of argument 1"));
  EXPECT_THAT(copy(0, INT_MIN), AllOf(HasSubstr("writes out of bounds"), HasSubstr("near none of its arguments")));
  EXPECT_EQ(copy(0, 0), "");
  EXPECT_EQ(out.values(), in.values());
}

TEST(EmulatorFaults, NullPointer) {
  const TestKernel kernel(kShiftedCopy);
  const Buffer<char> ours(1);
  char hosts = 0;
  char* const null = nullptr;
  EXPECT_THAT(kernel.error(line_of(1, 1), null, ours.get(), 0LL, 0LL), HasSubstr("reads out of bounds"));
  EXPECT_THAT(kernel.error(line_of(1, 1), null, &hosts, 0LL, 0LL), HasSubstr("touches memory that it may not"));
  EXPECT_EQ(kernel.error(line_of(1, 1), ours.get(), &hosts, 0LL, 0LL), "");
}

const char* const kVectorCopy = R"(
  template <typename T, int N> struct alignas(sizeof(T) * N) Pack { T at[N]; };
  KERNEL k(const float* in, float* out) {
    const auto pack = *reinterpret_cast<const Pack<float, 4>*>(in);
    *reinterpret_cast<Pack<float, 4>*>(out) = pack;
  })";

TEST(EmulatorFaults, MisalignedVector) {
  const TestKernel kernel(kVectorCopy);
  const Buffer<float> in(8);
  const Buffer<float> out(8);
  EXPECT_THAT(kernel.error(line_of(1, 1), in.get() + 2, out.get()),
              HasSubstr("misaligned access on line 5: it needs a 16-byte"));
  EXPECT_THAT(kernel.error(line_of(1, 1), in.get(), out.get() + 1), HasSubstr("misaligned access on line 6"));
  EXPECT_EQ(kernel.error(line_of(1, 1), in.get() + 4, out.get() + 4), "");
}

TEST(EmulatorFaults, VectorThatStraddlesTheEnd) {
  const TestKernel kernel(kVectorCopy);
  const Buffer<float> three(3);
  const Buffer<float> four(4);
  EXPECT_THAT(kernel.error(line_of(1, 1), three.get(), four.get()), HasSubstr("reads out of bounds"));
  EXPECT_THAT(kernel.error(line_of(1, 1), four.get(), three.get()), HasSubstr("writes out of bounds"));
  EXPECT_EQ(kernel.error(line_of(1, 1), four.get(), four.get()), "");
}

TEST(EmulatorFaults, PastTheEndOfSharedMemory) {
  const TestKernel kernel(R"(
    template <typename T> __device__ T* tile() { __shared__ T cells[8]; return cells; }
    KERNEL k(int* out) {
      extern __shared__ int dynamic[];
      tile<int>()[threadIdx.x] = dynamic[threadIdx.x] = 1;
      __syncthreads();
      *out = tile<int>()[0] + dynamic[0];
    })");
  const Buffer<int> out(1);
  EXPECT_THAT(kernel.error(line_of(1, 9, 64), out.get()), HasSubstr("offset 32 of 'cells', which has 32 bytes"));
  EXPECT_THAT(kernel.error(line_of(1, 8, 28), out.get()), HasSubstr("offset 28 of dynamic shared memory"));
  EXPECT_EQ(kernel.error(line_of(1, 8, 32), out.get()), "");
}

TEST(EmulatorFaults, MissingBarrierGivesNaNsEvenAfterAGoodRun) {
  const TestKernel kernel(R"(
    KERNEL k(float* out, int wait) {
      __shared__ float value;
      if (threadIdx.x == 0) value = 1;
      if (wait) __syncthreads();
      out[blockIdx.x * blockDim.x + threadIdx.x] = value;
    })");
  const Buffer<float> out(128);
  kernel(line_of(2, 64), out.get(), 1);
  EXPECT_THAT(out.values(), Each(1));
  kernel(line_of(2, 64), out.get(), 0);
  EXPECT_THAT(out.values(), Contains(IsNan()));
}

TEST(EmulatorFaults, MissingBarrierBeforeSharedMemoryIsReused) {
  const TestKernel kernel(R"(
    KERNEL k(int* out, int wait) {
      __shared__ int value;
      for (int round = 1; round <= 2; ++round) {
        if (threadIdx.x == 0) value = round;
        __syncthreads();
        out[threadIdx.x] += value;
        if (wait) __syncthreads();
      }
    })");
  const Buffer<int> broken(64);
  kernel(line_of(1, 64), broken.get(), 0);
  EXPECT_THAT(broken.values(), Contains(4));
  const Buffer<int> repaired(64);
  kernel(line_of(1, 64), repaired.get(), 1);
  EXPECT_THAT(repaired.values(), Each(3));
}

TEST(EmulatorFaults, DivergentBarrier) {
  const TestKernel kernel(R"(
    KERNEL k(int leave_from, int other_from) {
      if (threadIdx.x >= leave_from) return;
      if (threadIdx.x >= other_from) __syncthreads();
      else __syncthreads();
    })");
  EXPECT_THAT(kernel.error(line_of(1, 64), 40, 64),
              AllOf(HasSubstr("divergent barrier"), HasSubstr("thread (40, 0, 0) has returned")));
  EXPECT_THAT(kernel.error(line_of(1, 64), 64, 32),
              HasSubstr("on line 6, but thread (32, 0, 0) waits at the one on line 5"));
  EXPECT_EQ(kernel.error(line_of(1, 64), 64, 64), "");
}

TEST(EmulatorFaults, ShuffleThatSomeLanesSkip) {
  const TestKernel kernel(R"(
    KERNEL k(unsigned mask) {
      if (threadIdx.x < 16) __shfl_xor_sync(mask, 1, 1);
      __syncthreads();
    })");
  EXPECT_THAT(kernel.error(line_of(1, 32), ~0U), HasSubstr("deadlock in block (0, 0, 0)"));
  EXPECT_THAT(kernel.error(line_of(1, 32), 0xFFU), HasSubstr("leaves out its own lane"));
  EXPECT_EQ(kernel.error(line_of(1, 32), 0xFFFFU), "");
}

#ifdef __x86_64__  // other processors do not trap
TEST(EmulatorFaults, DivisionByZero) {
  const TestKernel kernel("KERNEL k(int* out, int divisor) { *out = 12 / divisor; }");
  const Buffer<int> out(1);
  EXPECT_THAT(kernel.error(line_of(1, 1), out.get(), 0), HasSubstr("divides an integer by zero"));
  EXPECT_THAT(kernel.error(line_of(1, 1), out.get(), 0), HasSubstr("divides an integer by zero"));
  EXPECT_EQ(kernel.error(line_of(1, 1), out.get(), 4), "");
}
#endif

TEST(EmulatorFaults, StackOverflowAndTheProcessKeepsItsHandlers) {
  const TestKernel kernel(R"(
    __device__ int depth(int n) { volatile int local[64]; local[0] = 1; return n == 0 ? 0 : depth(n - 1) + local[0]; }
    KERNEL k(int* out, int n) { *out = depth(n); })");
  const Buffer<int> out(1);
  const auto previous = std::signal(SIGSEGV, SIG_IGN);
  EXPECT_THAT(kernel.error(line_of(1, 1), out.get(), 1 << 20), HasSubstr("overflows its stack"));
  EXPECT_EQ(kernel.error(line_of(1, 1), out.get(), 100), "");
  EXPECT_EQ(std::signal(SIGSEGV, previous), SIG_IGN);
}

TEST(EmulatorFaults, LaunchThatAGpuWouldRefuse) {
  const TestKernel kernel("KERNEL __launch_bounds__(128) k(int) {}");
  EXPECT_THAT(kernel.error(line_of(1, 129), 0), HasSubstr("129 threads, but may have at most 128"));
  EXPECT_THAT(kernel.error({{1, 65536, 1}, {1, 1, 1}, 1, 0}, 0), HasSubstr("its grid is (1, 65536, 1)"));
  EXPECT_THAT(kernel.error(line_of(1, 1, 1 << 20), 0), HasSubstr("bytes of shared memory"));
  EXPECT_THAT(kernel.error(line_of(1, 1), 0, 0), HasSubstr("takes 1 arguments, but was given 2"));
  EXPECT_EQ(kernel.error(line_of(1, 128), 0), "");
}

TEST(EmulatorFaults, FillAndCopyPastTheEnd) {
  const Buffer<char> small(4);
  const Buffer<char> large(5);
  const auto out_of_bounds = ThrowsMessage<Error>(HasSubstr("5 bytes at offset 0 of a buffer that has 4"));
  EXPECT_THAT([&] { device().fill(small.get(), 7, 5, nullptr); }, out_of_bounds);
  EXPECT_THAT([&] { device().copy(small.get(), large.get(), 5, nullptr); }, out_of_bounds);
  EXPECT_THAT([&] { device().copy(large.get(), small.get(), 5, nullptr); }, out_of_bounds);
  device().fill(large.get(), 7, 5, nullptr);
  device().copy(small.get(), large.get(), 4, nullptr);
  EXPECT_THAT(small.values(), Each(7));
}

TEST(EmulatorFaults, SourceIsCompiledAtItsFirstLaunchAndErrorsCarryTheLog) {
  const TestKernel kernel("KERNEL k() { no_such_function(); }");
  EXPECT_THAT(kernel.error(line_of(1, 1)), AllOf(HasSubstr("kernel.cu:2"), HasSubstr("no_such_function")));
}

TEST(EmulatorFaults, MissingCompiler) {
  const auto kernel = emulator_device("no-such-compiler", "")->load({.source = "void k() {}"}, "k");
  EXPECT_THAT([&] { kernel->launch(line_of(1, 1), {}, nullptr); },
              ThrowsMessage<Error>(AllOf(HasSubstr("cannot run 'no-such-compiler'"), HasSubstr("g++"))));
}

}  // namespace
}  // namespace opgraft::emulator::testing
