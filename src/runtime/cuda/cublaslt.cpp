#include "runtime/cuda/cublaslt.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <map>
#include <mutex>
#include <utility>

#include "platform/nvidia.hpp"
#include "program/library_calls.hpp"
#include "program/shape_rules.hpp"
#include "runtime/cuda/optional_library.hpp"
#include "runtime/cuda/scopes.hpp"

namespace opgraft::runtime::cuda {
namespace {

namespace matmul = program::matmul;
namespace product = program::product;

// From cublasLt.h, cublas_api.h and library_types.h.
constexpr int kTypeFloat32 = 0;
constexpr int kTypeFloat64 = 1;
constexpr int kTypeFloat16 = 2;
constexpr int kTypeBFloat16 = 14;
constexpr int kComputeFloat32 = 68;
constexpr int kComputeFloat64 = 70;
constexpr int kComputeTf32 = 77;
constexpr int kProductTransposesFirst = 3;
constexpr int kTranspose = 1;
constexpr int kProductEpilogue = 7;
constexpr int kEpilogueBias = 4;
constexpr int kProductBias = 8;
constexpr int kLayoutBatches = 5;
constexpr int kLayoutBatchStride = 6;
constexpr int kPreferenceWorkspace = 1;
constexpr int kPreferenceReductions = 3;
constexpr std::uint32_t kReduceInComputeType = 2;
constexpr std::array kPreferenceAlignments{5, 6, 7, 8};

struct Choice {
  std::array<std::uint64_t, 8> algorithm;
  std::size_t workspace_bytes;
  int status;
  float waves;
  std::array<int, 4> reserved;
};

/// X(our name, the library's symbol, parameters)
#define OPGRAFT_CUBLASLT_FUNCTIONS(X)                                                                                \
  X(create, cublasLtCreate, (Handle*))                                                                               \
  X(destroy, cublasLtDestroy, (Handle))                                                                              \
  X(create_product, cublasLtMatmulDescCreate, (Handle*, int, int))                                                   \
  X(set_product, cublasLtMatmulDescSetAttribute, (Handle, int, const void*, std::size_t))                            \
  X(destroy_product, cublasLtMatmulDescDestroy, (Handle))                                                            \
  X(create_layout, cublasLtMatrixLayoutCreate, (Handle*, int, std::uint64_t, std::uint64_t, std::int64_t))           \
  X(set_layout, cublasLtMatrixLayoutSetAttribute, (Handle, int, const void*, std::size_t))                           \
  X(destroy_layout, cublasLtMatrixLayoutDestroy, (Handle))                                                           \
  X(create_preference, cublasLtMatmulPreferenceCreate, (Handle*))                                                    \
  X(set_preference, cublasLtMatmulPreferenceSetAttribute, (Handle, int, const void*, std::size_t))                   \
  X(destroy_preference, cublasLtMatmulPreferenceDestroy, (Handle))                                                   \
  X(choose, cublasLtMatmulAlgoGetHeuristic,                                                                          \
    (Handle, Handle, Handle, Handle, Handle, Handle, Handle, int, Choice*, int*))                                    \
  X(multiply, cublasLtMatmul,                                                                                        \
    (Handle, Handle, const void*, const void*, Handle, const void*, Handle, const void*, const void*, Handle, void*, \
     Handle, const void*, void*, std::size_t, Handle))

struct Api {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define OPGRAFT_MEMBER(name, symbol, parameters) int(*name) parameters = nullptr;
  OPGRAFT_CUBLASLT_FUNCTIONS(OPGRAFT_MEMBER)
#undef OPGRAFT_MEMBER
};

Api open_api() {
  const OptionalLibrary file(platform::kCublasLtFiles);
  Api api;
#define OPGRAFT_BIND(name, symbol, parameters) file.bind(api.name, #symbol);
  OPGRAFT_CUBLASLT_FUNCTIONS(OPGRAFT_BIND)
#undef OPGRAFT_BIND
  return api;
}

void check_status(int status, const char* attempt) {
  if (status != 0) throw Error(fmt::format("cannot {}: cuBLASLt error {}", attempt, status));
}

using OwnedHandle = std::unique_ptr<void, int (*)(Handle)>;

template <typename Create, typename... Arguments>
OwnedHandle make_handle(Create create, int (*destroy)(Handle), Arguments... arguments) {
  Handle handle = nullptr;
  check_status(create(&handle, arguments...), "prepare a matrix product");
  return {handle, destroy};
}

/// A library that cannot start, such as one too new for the driver, is as good as absent.
OwnedHandle start(const Api& api) {
  Handle handle = nullptr;
  if (const int status = api.create(&handle); status != 0) {
    throw NoCode(fmt::format("cannot start cuBLASLt: error {}", status));
  }
  return {handle, api.destroy};
}

DType float_type(std::int64_t code) {
  for (const DType dtype : {DType::Float16, DType::BFloat16, DType::Float32, DType::Float64}) {
    if (code == static_cast<int>(dtype)) return dtype;
  }
  throw Error(fmt::format("a matrix product cannot have element type {}", code));
}

int cuda_type(DType dtype) {
  if (size_of(dtype) == 2) return dtype == DType::Float16 ? kTypeFloat16 : kTypeBFloat16;
  return dtype == DType::Float32 ? kTypeFloat32 : kTypeFloat64;
}

/// `lines` runs of `length` neighbouring elements in each batch.
struct Matrix {
  std::int64_t length, lines, pitch;
  std::int64_t batch_stride = 0, offset = 0;

  auto operator<=>(const Matrix&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm
};

/// All that the choice of a kernel depends on.
struct Problem {
  DType operands;
  DType result;
  bool allows_tf32;
  bool right_runs_along_depth;
  std::int64_t batches;
  Matrix left, right, out;
  bool adds_bias = false;
  std::size_t workspace_bytes = 0;
  std::uint32_t alignment = 1;

  auto operator<=>(const Problem&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm
};

Problem dense_problem(std::span<const std::int64_t> given) {
  const std::int64_t depth = given[matmul::Depth];
  return {.operands = float_type(given[matmul::OperandType]),
          .result = float_type(given[matmul::ResultType]),
          .allows_tf32 = given[matmul::AllowsTf32] != 0,
          .right_runs_along_depth = true,
          .batches = 1,
          .left = {depth, given[matmul::Rows], depth},
          .right = {depth, given[matmul::Columns], depth},
          .out = {given[matmul::Columns], given[matmul::Rows], given[matmul::Columns]}};
}

Problem strided_problem(std::span<const std::int64_t> given) {
  const std::int64_t rows = given[product::Rows];
  const std::int64_t columns = given[product::Columns];
  const std::int64_t depth = given[product::Depth];
  const bool along_depth = given[product::RightRunsAlongDepth] != 0;
  const DType dtype = float_type(given[product::ElementType]);
  const auto out_stride = program::byte_size(DType::UInt8, std::array{rows, columns}).value_or(0);
  return {.operands = dtype,
          .result = dtype,
          .allows_tf32 = given[product::AllowsTf32] != 0,
          .right_runs_along_depth = along_depth,
          .batches = given[product::Batches],
          .left = {depth, rows, given[product::LeftPitch], given[product::LeftBatchStride], given[product::LeftOffset]},
          .right = {along_depth ? depth : columns, along_depth ? columns : depth, given[product::RightPitch],
                    given[product::RightBatchStride], given[product::RightOffset]},
          .out = {columns, rows, columns, static_cast<std::int64_t>(out_stride)}};
}

/// cuBLASLt's matrices are column-major, so it computes the transposed product, with `right` first.
struct Solution {
  OwnedHandle right;
  OwnedHandle left;
  OwnedHandle out;
  Choice choice{};
};

struct Extent {
  std::byte* start;
  std::size_t bytes;
};

/// Where the matrices of all batches lie in their buffer.
Extent extent_of(const LibraryBuffer& buffer, DType dtype, const Matrix& matrix, std::int64_t batches) {
  if (matrix.length == 0 || matrix.lines == 0 || batches == 0) return {nullptr, 0};
  std::size_t end = 0;
  for (const auto& sizes :
       {std::array{batches - 1, matrix.batch_stride}, std::array{matrix.lines - 1, matrix.pitch},
        std::array<std::int64_t, 2>{matrix.length, 1}, std::array<std::int64_t, 2>{matrix.offset, 1}}) {
    const std::optional<std::size_t> bytes = program::byte_size(dtype, sizes);
    if (!bytes || *bytes > buffer.bytes - end || batches > std::numeric_limits<std::int32_t>::max()) {
      throw Error(fmt::format("a matrix of {} by {} does not fit its buffer of {} bytes", matrix.lines, matrix.length,
                              buffer.bytes));
    }
    end += *bytes;
  }
  const auto skipped = static_cast<std::size_t>(matrix.offset * size_of(dtype));
  return {static_cast<std::byte*>(buffer.address) + skipped, end - skipped};
}

class Matmul final : public LibraryFunction {
 public:
  using Read = Problem (*)(std::span<const std::int64_t>);

  Matmul(Handle context, Read read) : context_(context), read_(read), handle_(start(api_)) {}
  Matmul(const Matmul&) = delete;
  Matmul& operator=(const Matmul&) = delete;
  ~Matmul() override {
    const SetUpScope scope(driver(), context_);
    handle_.reset();
  }

  bool call(std::span<const LibraryBuffer> buffers, std::span<const std::int64_t> integers, Stream stream,
            bool /*is_trial*/) const override {
    Problem problem = read_(integers);
    const Extent left = extent_of(buffers[matmul::Left], problem.operands, problem.left, problem.batches);
    const Extent right = extent_of(buffers[matmul::Right], problem.operands, problem.right, problem.batches);
    const Extent out = extent_of(buffers[matmul::Out], problem.result, problem.out, problem.batches);
    if (out.bytes == 0) return false;
    if (!buffers[matmul::Out].is_writable) throw Error("a matrix product would write to an input");
    const LibraryBuffer& workspace = buffers[matmul::Workspace];
    problem.adds_bias = buffers.size() > product::kBias;
    const Extent bias = problem.adds_bias
                            ? extent_of(buffers[product::kBias], problem.result, {problem.out.length, 1, 0}, 1)
                            : Extent{nullptr, 0};
    const auto bits = [](const Extent& extent) { return std::bit_cast<std::uintptr_t>(extent.start); };
    problem.workspace_bytes = workspace.is_writable ? workspace.bytes : 0;
    problem.alignment =
        1U << static_cast<unsigned>(std::countr_zero(bits(left) | bits(right) | bits(out) | bits(bias) | 256U));

    // The library loads a kernel when it is first used, which must not spoil another thread's capture.
    const SetUpScope scope(driver(), context_);
    if (problem.left.length == 0 && !problem.adds_bias) {
      driver().check(driver().fill(out.start, 0, out.bytes, stream), "fill GPU memory");
      return true;
    }
    // Layers of one size share a solution, but not their bias.
    const OwnedHandle operation = describe(problem, bias.start);
    const std::shared_ptr<const Solution> solution = solved(problem, operation.get());
    static constexpr std::array<float, 2> kSingles{1, 0};
    static constexpr std::array<double, 2> kDoubles{1, 0};
    const auto factor = [&](std::size_t index) -> const void* {
      if (problem.operands == DType::Float64) return &kDoubles[index];
      return &kSingles[index];
    };
    check_status(
        api_.multiply(handle_.get(), operation.get(), factor(0), right.start, solution->right.get(), left.start,
                      solution->left.get(), factor(1), out.start, solution->out.get(), out.start, solution->out.get(),
                      &solution->choice.algorithm, workspace.address, problem.workspace_bytes, stream),
        "multiply two matrices");
    return true;
  }

 private:
  static constexpr std::size_t kRememberedProblems = 256;

  std::shared_ptr<const Solution> solved(const Problem& problem, Handle operation) const {
    const std::scoped_lock lock(mutex_);
    if (const auto known = solutions_.find(problem); known != solutions_.end()) return known->second;
    if (solutions_.size() == kRememberedProblems) solutions_.clear();
    return solutions_.emplace(problem, std::make_shared<const Solution>(solve(problem, operation))).first->second;
  }

  OwnedHandle describe(const Problem& problem, const void* bias) const {
    const bool is_double = problem.operands == DType::Float64;
    const bool uses_tf32 = problem.allows_tf32 && problem.operands == DType::Float32;
    const int compute = is_double ? kComputeFloat64 : uses_tf32 ? kComputeTf32 : kComputeFloat32;
    OwnedHandle made =
        make_handle(api_.create_product, api_.destroy_product, compute, is_double ? kTypeFloat64 : kTypeFloat32);
    const auto set = [&](int attribute, auto value) {
      check_status(api_.set_product(made.get(), attribute, static_cast<const void*>(&value), sizeof value),
                   "prepare a matrix product");
    };
    if (problem.right_runs_along_depth) set(kProductTransposesFirst, kTranspose);
    if (problem.adds_bias) {
      set(kProductEpilogue, kEpilogueBias);
      set(kProductBias, bias);
    }
    return made;
  }

  Solution solve(const Problem& problem, Handle operation) const {
    const auto layout = [&](DType dtype, const Matrix& matrix) {
      OwnedHandle made = make_handle(api_.create_layout, api_.destroy_layout, cuda_type(dtype),
                                     static_cast<std::uint64_t>(matrix.length),
                                     static_cast<std::uint64_t>(matrix.lines), matrix.pitch);
      const auto set = [&](int attribute, auto value) {
        check_status(api_.set_layout(made.get(), attribute, &value, sizeof value), "prepare a matrix product");
      };
      if (problem.batches > 1) {
        set(kLayoutBatches, static_cast<std::int32_t>(problem.batches));
        set(kLayoutBatchStride, matrix.batch_stride);
      }
      return made;
    };
    Solution solution{layout(problem.operands, problem.right), layout(problem.operands, problem.left),
                      layout(problem.result, problem.out)};

    const OwnedHandle preference = make_handle(api_.create_preference, api_.destroy_preference);
    const auto prefer = [&](int attribute, auto value) {
      check_status(api_.set_preference(preference.get(), attribute, &value, sizeof value), "prepare a matrix product");
    };
    prefer(kPreferenceWorkspace, std::uint64_t{problem.workspace_bytes});
    prefer(kPreferenceReductions, kReduceInComputeType);  // the others round partial sums to the result's type
    for (const int attribute : kPreferenceAlignments) prefer(attribute, problem.alignment);
    int found = 0;
    check_status(api_.choose(handle_.get(), operation, solution.right.get(), solution.left.get(), solution.out.get(),
                             solution.out.get(), preference.get(), 1, &solution.choice, &found),
                 "find a kernel for a matrix product");
    if (found == 0) throw Error("cuBLASLt has no kernel for this matrix product");
    return solution;
  }

  Api api_ = open_api();
  Handle context_;
  Read read_;
  OwnedHandle handle_;
  mutable std::mutex mutex_;
  mutable std::map<Problem, std::shared_ptr<const Solution>> solutions_;
};

}  // namespace

std::unique_ptr<const LibraryFunction> prepare_matmul(const program::LibraryCall& call, Handle context) {
  const bool is_dense = call.function == matmul::kFunction;
  const std::size_t integers = is_dense ? std::size_t{matmul::IntegerCount} : std::size_t{product::IntegerCount};
  const bool has_bias = !is_dense && call.buffers.size() == product::kBias + 1;
  if ((call.buffers.size() != matmul::BufferCount && !has_bias) || call.integers.size() != integers) {
    throw Error("the Program is invalid: a matrix product has the wrong number of arguments");
  }
  return std::make_unique<const Matmul>(context, is_dense ? dense_problem : strided_problem);
}

}  // namespace opgraft::runtime::cuda
