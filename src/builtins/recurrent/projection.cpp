#include "builtins/recurrent/projection.hpp"

#include <fmt/core.h>

#include <limits>

#include "builtins/expressions.hpp"
#include "builtins/recurrent/placement.hpp"
#include "program/library_calls.hpp"

namespace opgraft::builtins::recurrent {
namespace {

using program::Buffer;
using program::Integer;

constexpr const char* kProjection = R"(
using T = {};
extern "C" __global__ void __launch_bounds__(128)
    recurrent_projection(const T* x, const T* w, float* out, og::int64 rows, int columns, int depth) {{
  og::rnn::Projection<T, {}>::run(x, w, out, rows, columns, depth);
}}
)";

Expr squares(const Layer& layer) { return ceil_div(layer.rows(), 64) * ceil_div(layer.columns(), 64); }

program::Step own_projection(const Layer& layer, Buffer out, ProgramBuilder& builder) {
  const int module = builder.module({"recurrent/projection.cuh"},
                                    fmt::format(kProjection, type_name(layer.dtype), uses_tensor_cores(layer)), {80});
  return {"input projection", 1,
          program::Launch{.module = module,
                          .entry = "recurrent_projection",
                          .grid = {squares(layer), 1, 1},
                          .block = {128, 1, 1},
                          .arguments = {layer.x, layer.w, out, Integer{layer.rows(), 8}, Integer{layer.columns(), 4},
                                        Integer{layer.input_size, 4}}}};
}

program::Step library_projection(const Layer& layer, Buffer out, PlanBuilder& plan) {
  const Buffer workspace = plan.scratch("cuBLASLt's workspace", 4 << 20);
  return {"input projection", 1,
          program::LibraryCall{program::matmul::kFunction,
                               {layer.x, layer.w, out, workspace},
                               {static_cast<int>(layer.dtype), static_cast<int>(DType::Float32), layer.tf32 ? 1 : 0,
                                layer.rows(), layer.columns(), layer.input_size}}};
}

}  // namespace

Buffer add_projection(const Layer& layer, Product product, PlanBuilder& plan, ProgramBuilder& builder) {
  const Buffer out = plan.scratch("projected inputs", layer.rows() * layer.columns() * 4);
  plan.then(product == Product::Library ? library_projection(layer, out, plan) : own_projection(layer, out, builder));
  return out;
}

Expr can_project(const Layer& layer) {
  return all_of({less(0, layer.rows()), less(0, layer.input_size),
                 less(squares(layer), std::numeric_limits<std::int32_t>::max())});
}

}  // namespace opgraft::builtins::recurrent
