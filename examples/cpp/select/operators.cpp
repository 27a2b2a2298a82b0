// An output whose size depends on the data, in both forms. One class serves both.
#include "operators.hpp"

#include <algorithm>

namespace {

struct CpuSelect : Select {
  using Select::Select;

  void run(opgraft::Context& context) const override {
    const std::span x = context.inputs()[0].as<float>();
    const std::span kept = output<float>(context, 0);
    const auto end = std::ranges::copy_if(x, kept.begin(), [&](float value) { return value > threshold; }).out;
    if (padded) std::fill(end, kept.end(), 0.0F);
    output<std::int64_t>(context, 1)[0] = end - kept.begin();
  }
};

}  // namespace

std::vector<opgraft::Definition> opgraft::define_operators() {
  // The capacity and a count that stays on the GPU: no wait, and it can be captured in a CUDA graph.
  const Definition padded{.domain = "com.example",
                          .name = "SelectPadded",
                          .inputs = {DType::Float32},
                          .outputs = {DType::Float32, DType::Int64},
                          .attributes = {{"threshold", 0.0F}},
                          .cpu = make<CpuSelect>,
                          .cuda = cuda_select()};

  // The host waits for the count, and cuts the output to it.
  Definition exact = padded;
  exact.name = "Select";
  exact.outputs[0].exact = ExactSize{.axis = 0, .count = 1};
  return {padded, exact};
}
