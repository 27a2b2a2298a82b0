#include "builtins/expressions.hpp"
#include "builtins/recurrent/plans.hpp"
#include "program/library_calls.hpp"

namespace opgraft::builtins::recurrent {
namespace {

// As in plain.cuh.
constexpr int kProductTile = 64;
constexpr int kProductThreads = 256;
constexpr int kStepThreads = 512;
constexpr int kSequences = 8;

constexpr std::int64_t kLargeProduct = 1 << 26;  // multiplications

constexpr const char* kKernels = R"(
extern "C" __global__ void __launch_bounds__(og::rnn::plain::kProductThreads)
recurrent_plain_product(OG_RNN_PARAMETERS(Layer), Layer::Real* products) {
  og::rnn::plain::multiply_inputs(OG_RNN_TENSORS(Layer), products);
}

extern "C" __global__ void __launch_bounds__(og::rnn::plain::kStepThreads)
recurrent_plain_steps(OG_RNN_PARAMETERS(Layer), const Layer::Real* products, Layer::Real* states, unsigned* arrivals) {
  og::rnn::plain::take_steps(OG_RNN_TENSORS(Layer), products, states, arrivals);
}
)";

}  // namespace

program::Plan plain_plan(const Layer& layer, Product product, ProgramBuilder& builder) {
  const int module = builder.module({"recurrent/plain.cuh"}, device_source(layer) + kKernels);
  const Expr rows = layer.steps * layer.batch;
  const Expr units = layer.directions() * layer.hidden;
  const Expr columns = units * layer.gates();

  PlanBuilder plan;
  const program::Buffer products = plan.scratch("input products", rows * columns * layer.real_bytes());
  const program::Buffer states = plan.scratch("states", 3 * layer.batch * units * layer.real_bytes());
  const program::Buffer arrivals = plan.scratch("barrier", 4);

  // A block on each multiprocessor at most: more would only lengthen the barrier.
  const Expr resident = builder.occupancy({module, "recurrent_plain_steps", kStepThreads});
  const Expr wanted = ceil_div(ceil_div(layer.batch, kSequences) * units, kStepThreads / 32);
  const Expr blocks = min(wanted, max(min(resident, multiprocessors()), 1));
  const Expr is_spread = less(1, blocks);
  const auto steps = [&](bool cooperative) {
    return program::Launch{.module = module,
                           .entry = "recurrent_plain_steps",
                           .grid = {blocks, 1, 1},
                           .block = {kStepThreads, 1, 1},
                           .arguments = layer.arguments({products, states, arrivals}),
                           .cooperative = cooperative};
  };
  program::Action multiply =
      program::Launch{.module = module,
                      .entry = "recurrent_plain_product",
                      .grid = {ceil_div(rows, kProductTile) * ceil_div(columns, kProductTile), 1, 1},
                      .block = {kProductThreads, 1, 1},
                      .arguments = layer.arguments({products})};
  if (product == Product::Library) {
    const DType sums = layer.dtype == DType::Float64 ? DType::Float64 : DType::Float32;
    multiply = program::LibraryCall{
        program::matmul::kFunction,
        {layer.x, layer.w, products, plan.scratch("cuBLASLt's workspace", 4 << 20)},
        {static_cast<int>(layer.dtype), static_cast<int>(sums), layer.tf32 ? 1 : 0, rows, columns, layer.input_size}};
  }
  plan.then({"input product", 1, multiply});
  plan.then({"steps, in one block", negation(is_spread), steps(false)});
  plan.then({"clear the barrier", is_spread, program::Fill{arrivals, 4, 0}});
  plan.then({"steps, across the GPU", is_spread, steps(true)});
  if (product == Product::Own) return std::move(plan).finish("plain");
  return guarded(std::move(plan).finish(layer.tf32 ? "plain, cuBLASLt, tf32" : "plain, cuBLASLt"),
                 less(kLargeProduct, rows * columns * layer.input_size));
}

}  // namespace opgraft::builtins::recurrent
