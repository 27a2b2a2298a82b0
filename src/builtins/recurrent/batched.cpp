#include <fmt/core.h>

#include "builtins/expressions.hpp"
#include "builtins/recurrent/plans.hpp"
#include "builtins/recurrent/projection.hpp"

namespace opgraft::builtins::recurrent {
namespace {

// As in batched.cuh.
constexpr int kSide = 16;
constexpr int kBandThreads = 512;
constexpr int kCounterBytes = 128;
constexpr int kOperandBytes = 2 * kSide * kSide;

constexpr int kPortableSharedBytes = 99 << 10;
constexpr int kHopperSharedBytes = 227 << 10;
/// A wider X costs more in each step than X W^T does on its way through memory.
constexpr int kWidestFusedInput = 512;

constexpr const char* kBatchedEntry = "recurrent_batched";
constexpr const char* kBatchedKernel = R"(
extern "C" __global__ void __launch_bounds__({}, 1)
    recurrent_batched(OG_RNN_PARAMETERS(Layer), const float* projection, og::rnn::Chunk* states, unsigned* arrivals) {{
  og::rnn::batched::take_steps<Layer, {}, {}>(OG_RNN_TENSORS(Layer), projection, states, arrivals);
}}
)";

int slices_of(int size) { return (size + kSide - 1) / kSide; }

/// With the weights for an input of `width`, or none.
std::int64_t shared_bytes(const Layer& layer, int width) {
  const std::int64_t operands = std::int64_t{slices_of(layer.hidden) + slices_of(width)} * layer.gates();
  return (operands * kOperandBytes) + ((layer.gates() + 1) * kSide * 4);
}

/// The width of X if the steps multiply by W themselves, and otherwise 0.
int fused_width(const Layer& layer) {
  const int width = layer.fixed_input_size.value_or(0);
  const int room = shared_bytes(layer, 0) <= kPortableSharedBytes ? kPortableSharedBytes : kHopperSharedBytes;
  return width % 4 == 0 && width <= kWidestFusedInput && shared_bytes(layer, width) <= room ? width : 0;
}

}  // namespace

std::vector<program::Plan> batched_plans(const Layer& layer, const std::string& forced, ProgramBuilder& builder) {
  // With fewer cells in a step, the teams that keep R in registers have the shorter steps.
  const int fewest_cells = layer.hidden > 512 ? 100'000 : 200'000;
  const bool resets_first = layer.cell == Cell::Gru && !layer.linear_before_reset;
  if (size_of(layer.dtype) != 2 || resets_first || shared_bytes(layer, 0) > kHopperSharedBytes) return {};
  const int width = fused_width(layer);
  const int bytes = static_cast<int>(shared_bytes(layer, width));
  const bool needs_hopper = bytes > kPortableSharedBytes;
  const std::string name = needs_hopper ? "hopper" : "mma";
  if (!name.starts_with(forced) && !forced.starts_with(name)) return {};

  const int slices = slices_of(layer.hidden);
  const int module = builder.module({"recurrent/batched.cuh"},
                                    device_source(layer) + fmt::format(kBatchedKernel, kBandThreads, width, bytes),
                                    {needs_hopper ? 90 : 80, needs_hopper, slices == 1});
  const Expr resident = min(builder.occupancy({module, kBatchedEntry, kBandThreads, 1, bytes}), multiprocessors());
  const int team = slices * layer.directions();
  const Expr bands = ceil_div(layer.batch, kSide);
  const Expr teams = min(slices == 1 ? max(floor_div(resident, team), 1) : floor_div(resident, team), bands);
  const Expr serves =
      all_of({forced.empty() ? at_most(fewest_cells, layer.batch * layer.hidden * layer.directions()) : 1,
              less(0, teams), less(0, layer.steps), layer.y ? is_aligned(*layer.y, 4) : 1,
              width > 0 ? is_aligned(layer.x, 8) : can_project(layer)});

  const auto plan_with = [&](std::optional<Product> product, const char* label) {
    PlanBuilder plan;
    const Expr mailboxes = bands * layer.directions();
    const program::Buffer states = plan.scratch("states", mailboxes * 2 * slices * kOperandBytes);
    const program::Buffer arrivals = plan.scratch("arrivals", mailboxes * kCounterBytes);
    program::Argument projection = program::Integer{0, 8};
    if (product) projection = add_projection(layer, *product, plan, builder);
    plan.then({"clear the arrivals", 1, program::Fill{arrivals, mailboxes * kCounterBytes, 0}});
    plan.then({"all steps, in bands", 1,
               program::Launch{.module = module,
                               .entry = kBatchedEntry,
                               .grid = {teams * team, 1, 1},
                               .block = {kBandThreads, 1, 1},
                               .shared_bytes = bytes,
                               .arguments = layer.arguments({projection, states, arrivals}),
                               .cooperative = slices > 1}});
    return guarded(std::move(plan).finish(name + label), serves);
  };
  if (width > 0) return {plan_with(std::nullopt, "")};
  return {plan_with(Product::Library, ", cuBLASLt"), plan_with(Product::Own, ", own projection")};
}

Expr where_whole_products_beat_bands(const Layer& layer) {
  // On an H100 the two draw level near this many multiplications in a step.
  constexpr std::int64_t kBreakEven = 2'500'000'000;
  return less(kBreakEven / layer.gates() / layer.hidden / layer.hidden, layer.batch);
}

}  // namespace opgraft::builtins::recurrent
