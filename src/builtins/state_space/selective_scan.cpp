// Mamba's selective scan, for which ONNX has no operator.
#include <bit>

#include "builtins/builtins.hpp"
#include "builtins/expressions.hpp"
#include "builtins/state_space/call.hpp"

namespace opgraft::builtins {
namespace state_space::selective {
namespace {

using compiler::Op;

enum Input : std::uint8_t { U, Delta, A, B, C, D, Z, Bias, Initial };

constexpr int kThreads = 128;  // as in selective_scan.cuh
constexpr std::int64_t kMostStates = 256;
/// Of a stretch, which then fits 48 KB of shared memory.
constexpr std::int64_t kMostSteps = 32, kStatesTimesSteps = 2048;

constexpr const char* kKernel = R"(
struct Config {{
  using Element = {};
  using A = {};
  using D = {};
  using Bias = {};
  using State = {};
  static constexpr int kStates = {}, kLanes = {}, kOwn = {}, kSteps = {};
  static constexpr bool kHasSoftplus = {};
}};
using Element = Config::Element;

extern "C" __global__ void __launch_bounds__({}, {}) selective_scan(
    const Element* u, const Element* delta, const Config::A* a, const Element* b, const Element* c, const Config::D* d,
    const Element* z, const Config::Bias* bias, const Config::State* initial, Element* y, float* last,
    og::uint64 groups, og::uint64 group_channels, og::uint64 length) {{
  og::state_space::selective_scan<Config>({{u, delta, a, b, c, d, z, bias, initial, y, last, groups, group_channels, length}});
}}
)";

/// B and C are [batch, states, steps], or [batch, groups, states, steps].
template <class Size>
Signature<Size> signature(const std::vector<Size>& u, const std::vector<Size>& b, std::int64_t states) {
  std::vector<Size> shared{u[0], states, u[2]};
  if (b.size() == 4) shared.insert(shared.begin() + 1, b[1]);
  const std::vector<Size> state{u[0], u[1], states};
  const std::vector<Size> steps{u[0], u[1], u[2]};
  return {{steps, steps, {u[1], states}, shared, shared, {u[1]}, steps, {u[1]}, state}, {steps, state}};
}

compiler::Outputs shape_rule(Op& op) {
  const compiler::Tensor u = op.float_input(U, 3);
  const compiler::Tensor b = op.input(B);
  if (!op.has(Delta) || !op.has(C)) Op::fail("it needs u, delta, A, B and C");
  op.flag("delta_softplus");
  const std::int64_t states = width_of(op, A);
  if (states < 1 || states > kMostStates) Op::fail(fmt::format("it has {} states, and opgraft takes 1 to 256", states));
  require_type_of_first(op, {Delta, B, C, Z});
  if (b.rank() == 4) {
    op.require(less(0, b.size(1)) * equal(mod(u.size(1), max(b.size(1), 1)), 0),
               compiler::Message("cannot share ", u.size(1), " channels among ", b.size(1), " groups"));
  }
  return checked_outputs(op, signature(u->shape, b->shape, states), {u->dtype, DType::Float32});
}

program::Program compile(const compiler::Model& model, const std::vector<int>& members,
                         const std::vector<std::string>& outputs) {
  const compiler::Node& node = model.graph.nodes[members.front()];
  Op op = op_of(model, node);
  ProgramBuilder builder(model);
  const Operand u = builder.input(node.inputs[U]);
  const Operand b = builder.input(node.inputs[B]);
  const Expr groups = b.shape.size() == 4 ? b.shape[1] : 1;
  builder.require(less(0, groups) * divides(max(groups, 1), u.shape[1]),
                  {describe(node) + " cannot share ", u.shape[1], " channels among ", groups, " groups"});
  const std::int64_t states = width_of(op, A);
  std::vector<program::Argument> arguments =
      pointers(builder, node, signature(u.shape, b.shape, states), {u.dtype, DType::Float32}, outputs);
  const Expr group_channels = floor_div(u.shape[1], groups);
  for (const Expr& size : {groups, group_channels, u.shape[2]}) arguments.emplace_back(program::Integer{size, 8});

  // Four lanes at least, so that a stretch of the block's channels fits its registers and shared memory.
  const std::int64_t own = states > 128 ? 8 : 4;
  const auto lanes = std::max(
      static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>((states + own - 1) / own))), std::int64_t{4});
  const auto type = [&](int input) { return type_name(op.has(input) ? op.input(input)->dtype : DType::Float32); };
  const int module = builder.module({"state_space/selective_scan.cuh"},
                                    fmt::format(kKernel, type(U), type(A), type(D), type(Bias), type(Initial), states,
                                                lanes, own, std::min(kStatesTimesSteps / (lanes * own), kMostSteps),
                                                op.flag("delta_softplus"), kThreads, states > 16 ? 2 : 4));
  PlanBuilder plan;
  plan.then({"selective scan", 1,
             program::Launch{.module = module,
                             .entry = "selective_scan",
                             .grid = {u.shape[0] * groups * ceil_div(group_channels, kThreads / lanes), 1, 1},
                             .block = {kThreads, 1, 1},
                             .arguments = std::move(arguments)}});
  builder.add(std::move(plan).finish("plain"));
  return std::move(builder).finish();
}

}  // namespace
}  // namespace state_space::selective

compiler::Builtin selective_scan_builtin() {
  return {.name = "selective_scan",
          .rules = {{"dev.opgraft::SelectiveScan", {state_space::selective::shape_rule}}},
          .compile = state_space::selective::compile,
          .is_required = true};
}

}  // namespace opgraft::builtins
