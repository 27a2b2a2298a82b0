#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "builtins/expressions.hpp"
#include "builtins/recurrent/plans.hpp"
#include "program/library_calls.hpp"

namespace opgraft::builtins::recurrent {
namespace {

namespace call = program::recurrence;
using program::Buffer;

constexpr int kThreads = 256;
constexpr int kMostSteps = 65535;

constexpr std::string_view kPackingKernels = R"(
extern "C" __global__ void recurrent_gather(OG_RNN_PARAMETERS(Layer), int direction, Layer::T* inputs,
                                            Layer::T* weights, Layer::T* hidden, Layer::T* cell) {
  og::rnn::gather<Layer, kWidth>(OG_RNN_TENSORS(Layer), direction, inputs, weights, hidden, cell);
}

extern "C" __global__ void recurrent_scatter(OG_RNN_PARAMETERS(Layer), int direction, const Layer::T* outputs,
                                             const Layer::T* final_cell) {
  og::rnn::scatter(OG_RNN_TENSORS(Layer), direction, outputs, final_cell);
}
)";

/// Empty if cuDNN has no cell with this direction's activations.
std::optional<call::Cell> cudnn_cell_of(const Layer& layer, int direction) {
  const auto uses = [&](std::initializer_list<std::string_view> functions) {
    const auto first = layer.activations.begin() + (direction * std::ssize(functions));
    return std::ranges::equal(first, first + std::ssize(functions), functions.begin(), functions.end(), {},
                              &Activation::function);
  };
  if (layer.cell == Cell::Lstm && uses({"Sigmoid", "Tanh", "Tanh"})) return call::Lstm;
  if (layer.cell == Cell::Gru && layer.linear_before_reset && uses({"Sigmoid", "Tanh"})) return call::Gru;
  if (layer.cell == Cell::Rnn && uses({"Tanh"})) return call::Tanh;
  if (layer.cell == Cell::Rnn && uses({"Relu"})) return call::Relu;
  return std::nullopt;
}

/// What cuDNN reads and writes: the node's own tensors, or rearranged copies.
struct Operands {
  Buffer x, w, y;
  std::optional<Buffer> initial_h, initial_c, y_h, y_c;
  int width;
  bool constant_weights;
};

/// Room for the packed weights, and more than cuDNN 9.19 asks for: 8 MiB, the weights again, and every step's sums,
/// five times over for the persistent algorithms. The call checks that it is enough.
Expr workspace_bytes(const Layer& layer, int width) {
  constexpr std::int64_t kFixed = std::int64_t{20} << 20;
  const Expr persistent = layer.hidden > 1024 ? 0 : layer.hidden > 192 ? min(layer.batch, 64) : layer.batch;
  const Expr sums = (layer.steps + 8) * ((2 * layer.batch) + (4 * persistent));
  const Expr weights = Expr(layer.hidden) + width + 2;
  return kFixed + ((sums + (2 * weights)) * layer.gates() * layer.hidden * size_of(layer.dtype));
}

program::Step library_step(const Layer& layer, int direction, call::Cell cell, const Operands& operands,
                           Buffer workspace) {
  return {"cuDNN", 1,
          program::LibraryCall{call::kFunction,
                               {operands.x, operands.w, layer.r, layer.b, operands.initial_h, operands.initial_c,
                                operands.y, operands.y_h, operands.y_c, workspace},
                               {cell, static_cast<int>(layer.dtype), layer.tf32 ? 1 : 0, operands.width, layer.hidden,
                                direction, operands.constant_weights ? 1 : 0, layer.steps, layer.batch}}};
}

}  // namespace

std::optional<Expr> where_cudnn_wins(const Layer& layer) {
  // Smaller layers have persistent plans, or need too large a batch.
  if (layer.hidden <= (layer.dtype == DType::Float64 ? 128 : 512)) return std::nullopt;
  // cuDNN launches kernels for every step, and gains that time back only on long steps, sooner with tensor cores.
  const bool has_tensor_cores = layer.dtype != DType::Float32 || layer.tf32;
  const int break_even = layer.dtype == DType::Float64 ? 50'000'000 : has_tensor_cores ? 100'000'000 : 400'000'000;
  const Expr multiplications = round_up(layer.batch, 8) * layer.gates() * layer.hidden * layer.hidden;
  return less(1, layer.batch) * less(break_even, multiplications);
}

std::optional<program::Plan> cudnn_plan(const Layer& layer, const Expr& wanted, ProgramBuilder& builder) {
  std::vector<call::Cell> cells;
  for (int direction = 0; direction < layer.directions(); ++direction) {
    if (const auto cell = cudnn_cell_of(layer, direction)) cells.push_back(*cell);
  }
  const int input_size = layer.fixed_input_size.value_or(0);
  if (std::ssize(cells) != layer.directions() || layer.clip || layer.input_forget || layer.p || input_size == 0) {
    return std::nullopt;
  }
  const bool marks_padding = layer.lengths && layer.y_c;
  const int width = marks_padding ? (input_size / 8 * 8) + 8 : input_size;
  const Expr rows = layer.steps * layer.batch;
  const Expr row_bytes = Expr(layer.hidden) * size_of(layer.dtype);
  const Expr widest = rows * std::max(width, layer.gates() * layer.hidden);

  const std::string label = layer.tf32 ? "cudnn, tf32" : "cudnn";
  PlanBuilder plan;
  Expr serves = all_of({wanted, less(0, rows), at_most(layer.steps, kMostSteps),
                        less(widest, std::numeric_limits<std::int32_t>::max())});
  const Buffer workspace = plan.scratch("cuDNN's workspace", workspace_bytes(layer, width));

  if (layer.direction == Direction::Forward && !layer.batch_first && !layer.lengths) {
    const Buffer y = layer.y ? *layer.y : plan.scratch("outputs", rows * row_bytes);
    for (const auto& buffer :
         {std::optional(layer.x), layer.initial_h, layer.initial_c, layer.y, layer.y_h, layer.y_c}) {
      if (buffer) serves = serves * is_aligned(*buffer, 16);
    }
    const Operands own{layer.x,   layer.w,   y,     layer.initial_h,       layer.initial_c,
                       layer.y_h, layer.y_c, width, layer.constant_weights};
    plan.then(library_step(layer, 0, cells.front(), own, workspace));
    return guarded(std::move(plan).finish(label), serves);
  }

  const Buffer inputs = plan.scratch("inputs by step", rows * width * size_of(layer.dtype));
  const Buffer outputs = plan.scratch("outputs by step", rows * row_bytes);
  const Buffer marking = plan.scratch("weights with the mark",
                                      row_bytes * (marks_padding ? width : 0) * layer.gates() * layer.directions());
  const Buffer hidden = plan.scratch("initial hidden state", layer.batch * row_bytes);
  const Buffer cell = plan.scratch("initial cell state", layer.batch * row_bytes);
  const Buffer final_cell = plan.scratch("final cell state", layer.batch * row_bytes);
  const Operands copies{
      inputs, marks_padding ? marking : layer.w,       outputs, hidden, cell, std::nullopt, final_cell,
      width,  layer.constant_weights && !marks_padding};

  const int module =
      builder.module({"recurrent/rearrange.cuh"},
                     fmt::format("{}constexpr int kWidth = {};\n{}", device_source(layer), width, kPackingKernels));
  const auto launch = [&](const char* entry, std::initializer_list<program::Argument> arguments) {
    return program::Launch{.module = module,
                           .entry = entry,
                           .grid = {8 * multiprocessors(), 1, 1},
                           .block = {kThreads, 1, 1},
                           .arguments = layer.arguments(arguments)};
  };
  for (int direction = 0; direction < layer.directions(); ++direction) {
    const program::Integer which{direction, 4};
    plan.then({"gather", 1, launch("recurrent_gather", {which, inputs, marking, hidden, cell})});
    plan.then(library_step(layer, direction, cells[static_cast<std::size_t>(direction)], copies, workspace));
    plan.then({"scatter", 1, launch("recurrent_scatter", {which, outputs, final_cell})});
  }
  return guarded(std::move(plan).finish(label), serves);
}

}  // namespace opgraft::builtins::recurrent
