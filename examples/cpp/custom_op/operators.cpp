// The two operators of ONNX Runtime's custom_op_test.onnx: CustomOpOne adds, and CustomOpTwo rounds to int32.
#include "operators.hpp"

#include <cmath>
#include <functional>

namespace {

struct Add : Elementwise {
  using Elementwise::Elementwise;

  void run(opgraft::Context& context) const override {
    std::ranges::transform(input(context, 0), input(context, 1), output<float>(context, 0).begin(), std::plus());
  }
};

struct Round : Elementwise {
  using Elementwise::Elementwise;

  /// Halves go away from zero. As on the GPU, NaN gives 0 and values out of range saturate.
  static std::int32_t rounded(float value) {
    if (std::isnan(value)) return 0;
    return static_cast<std::int32_t>(std::clamp<double>(std::round(value), INT32_MIN, INT32_MAX));
  }

  void run(opgraft::Context& context) const override {
    std::ranges::transform(input(context, 0), output<std::int32_t>(context, 0).begin(), rounded);
  }
};

}  // namespace

std::vector<opgraft::Definition> opgraft::define_operators() {
  const CudaFactories cuda = cuda_factories();
  return {{.domain = "test.customop",
           .name = "CustomOpOne",
           .inputs = {DType::Float32, DType::Float32},
           .outputs = {DType::Float32},
           .cpu = make<Add>,
           .cuda = cuda.add},
          {.domain = "test.customop",
           .name = "CustomOpTwo",
           .inputs = {DType::Float32},
           .outputs = {DType::Int32},
           .cpu = make<Round>,
           .cuda = cuda.round}};
}
