// ONNX's RNN, GRU and LSTM: their shapes, the conditions on them, and the order of their plans.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <limits>

#include "builtins/builtins.hpp"
#include "builtins/expressions.hpp"
#include "builtins/recurrent/attributes.hpp"
#include "builtins/recurrent/persistent.hpp"
#include "builtins/recurrent/plans.hpp"

namespace opgraft::builtins {
namespace recurrent {
namespace {

using compiler::Index;
using compiler::Op;

enum Input : std::uint8_t { X, W, R, B, Lengths, InitialH, InitialC, P, InputCount };
constexpr std::array<const char*, InputCount> kInputNames{"X",         "W",         "R", "B", "sequence_lens",
                                                          "initial_h", "initial_c", "P"};
constexpr std::array<int, InputCount> kRanks{3, 3, 3, 2, 1, 3, 3, 2};

Cell cell_of(const std::string& op_type) {
  return op_type == "LSTM" ? Cell::Lstm : op_type == "GRU" ? Cell::Gru : Cell::Rnn;
}

/// The shapes of a layer's tensors, as the shape pass's indices or as a Program's expressions.
template <class Size>
struct Shapes {
  struct Axis {
    Size size;
    const char* meaning;
  };
  using Axes = std::vector<Axis>;

  Shapes(const Layer& layer, const std::vector<Size>& x, const Size& hidden) {
    const Axis steps{x[layer.batch_first ? 1 : 0], "the steps"};
    const Axis batch{x[layer.batch_first ? 0 : 1], "the batch size of X"};
    const Axis ways{layer.directions(), "the number of directions"};
    const Axis units{hidden, "the hidden size"};
    const Axis rows{hidden * layer.gates(), "the hidden size times the number of gates"};
    const Axes state = layer.batch_first ? Axes{batch, ways, units} : Axes{ways, batch, units};
    inputs = {Axes{},
              Axes{ways, rows, {x[2], "the input size of X"}},
              Axes{ways, rows, units},
              Axes{ways, {rows.size * 2, "the hidden size times twice the number of gates"}},
              Axes{batch},
              state,
              state,
              Axes{ways, {hidden * 3, "three times the hidden size"}}};
    for (const Axis& axis : layer.batch_first ? Axes{batch, steps, ways, units} : Axes{steps, ways, batch, units}) {
      outputs[0].push_back(axis.size);
    }
    for (const Axis& axis : state) outputs[1].push_back(axis.size);
    outputs[2] = outputs[1];
  }

  std::array<Axes, InputCount> inputs;
  std::array<std::vector<Size>, 3> outputs;
};

std::string axis_is(int input, std::size_t axis) {
  return fmt::format("axis {} of {} is ", axis, kInputNames.at(input));
}
std::string must_be(const char* meaning) { return fmt::format(", but must be {}, which is ", meaning); }

void check_types(const Op& op, Cell cell) {
  const bool is_lstm = cell == Cell::Lstm;
  if (op.input_count() > (is_lstm ? InputCount : InitialC) || op.output_count() > (is_lstm ? 3 : 2)) {
    Op::fail("it has more inputs or outputs than ONNX defines");
  }
  const DType dtype = op.input(X)->dtype;
  if (!compiler::is_float(dtype)) {
    Op::fail(fmt::format("X is {}, but must be float16, bfloat16, float32 or float64", name_of(dtype)));
  }
  for (int input = X; input < InputCount; ++input) {
    if (input > R && !op.has(input)) continue;
    const compiler::Tensor tensor = op.input(input);
    const DType wanted = input == Lengths ? DType::Int32 : dtype;
    if (tensor->dtype != wanted || tensor.rank() != kRanks.at(input)) {
      Op::fail(fmt::format("{} is {} of rank {}, but must be {} of rank {}", kInputNames.at(input),
                           name_of(tensor->dtype), tensor.rank(), name_of(wanted), kRanks.at(input)));
    }
  }
}

compiler::Outputs shape_rule(Cell cell, Op& op) {
  const Layer layer = read_attributes(cell, op);
  check_types(op, cell);
  const compiler::Tensor x = op.input(X);
  const Shapes<Index> shapes(layer, x->shape, layer.hidden != 0 ? Index(layer.hidden) : op.input(R).size(2));
  for (int input = W; input < InputCount; ++input) {
    for (std::size_t axis = 0; op.has(input) && axis < shapes.inputs.at(input).size(); ++axis) {
      const Index given = op.input(input)->shape[axis];
      const auto& [size, meaning] = shapes.inputs.at(input)[axis];
      op.same(given, size, compiler::Message(axis_is(input, axis), given, must_be(meaning), size));
    }
  }
  compiler::Outputs outputs;
  for (const compiler::Shape& shape : shapes.outputs) outputs.push_back(op.opaque(x->dtype, shape));
  return outputs;
}

Layer describe_layer(const compiler::Model& model, const compiler::Node& node, const std::vector<std::string>& wanted,
                     ProgramBuilder& builder) {
  Op op(node, {}, *model.shapes.formulas);
  Layer layer = read_attributes(cell_of(node.op_type), op);
  const Operand x = builder.input(node.inputs[X]);
  const Operand w = builder.input(node.inputs[W]);
  const Operand r = builder.input(node.inputs[R]);
  layer.x = x.buffer;
  layer.w = w.buffer;
  layer.r = r.buffer;
  layer.dtype = x.dtype;
  layer.tf32 = model.options.tf32 && x.dtype == DType::Float32;
  layer.constant_weights = true;
  if (layer.hidden == 0) layer.hidden = checked_hidden_size(builder.fixed_size(r, 2, "the hidden size"));

  constexpr std::int64_t kLargest = std::numeric_limits<std::int32_t>::max();
  for (const Expr& size : x.shape) {
    builder.require(at_most(size, kLargest), {"an axis of X is ", size, ", but the limit is ", Expr(kLargest)});
  }
  layer.steps = x.shape[layer.batch_first ? 1 : 0];
  layer.batch = x.shape[layer.batch_first ? 0 : 1];
  layer.input_size = x.shape[2];
  if (const Operand& sized = w.expected[2] ? w : x; sized.expected[2]) {
    layer.fixed_input_size = static_cast<int>(builder.fixed_size(sized, 2, "the input size"));
    layer.input_size = *layer.fixed_input_size;
  }

  const Shapes<Expr> shapes(layer, x.shape, layer.hidden);
  const std::array optional_inputs{&layer.b, &layer.lengths, &layer.initial_h, &layer.initial_c, &layer.p};
  for (int input = W; input < std::ssize(node.inputs); ++input) {
    if (node.inputs[input].empty()) continue;
    const Operand operand = builder.input(node.inputs[input]);
    if (input >= B) *optional_inputs.at(input - B) = operand.buffer;
    if (input <= B && !operand.is_constant) layer.constant_weights = false;
    for (std::size_t axis = 0; axis < operand.shape.size(); ++axis) {
      const auto& [size, meaning] = shapes.inputs.at(input)[axis];
      builder.require(equal(operand.shape[axis], size),
                      {axis_is(input, axis), operand.shape[axis], must_be(meaning), size});
    }
  }
  if (layer.lengths) {
    builder.fault(fmt::format(
        "a length in sequence_lens ('{}') is negative or past the end of the sequence. Each must be from 0 to the "
        "number of steps in X",
        node.inputs[Lengths]));
  }

  const std::array outputs{&layer.y, &layer.y_h, &layer.y_c};
  for (std::size_t output = 0; output < node.outputs.size(); ++output) {
    if (std::ranges::count(wanted, node.outputs[output]) == 0) continue;
    *outputs.at(output) = builder.output(node.outputs[output], layer.dtype, shapes.outputs.at(output));
  }
  return layer;
}

/// In order of preference.
std::vector<program::Plan> plans_of(const Layer& layer, const std::string& forced, ProgramBuilder& builder) {
  std::vector<program::Plan> plans = persistent_plans(layer, forced, builder);
  const bool is_persistent = !plans.empty();
  Expr has_persistent = 0;
  for (const program::Plan& plan : plans) has_persistent = max(has_persistent, plan.guard.value_or(1));
  Expr has_batched = 0;
  const std::vector<program::Plan> batched = batched_plans(layer, forced, builder);
  for (const program::Plan& plan : batched) has_batched = max(has_batched, plan.guard.value_or(1));
  plans.insert(plans.begin(), batched.begin(), batched.end());

  // Opening cuDNN takes time and memory, so a Program names it only if it may be chosen.
  const std::optional<Expr> beats_plain = where_cudnn_wins(layer);
  const std::optional<Expr> beats_persistent = is_persistent ? where_whole_products_win(layer) : std::nullopt;
  if (beats_plain || beats_persistent || !forced.empty()) {
    const Expr beats_others = select(has_persistent, beats_persistent.value_or(0), beats_plain.value_or(0));
    const Expr wins = forced.empty() ? select(has_batched, where_whole_products_beat_bands(layer), beats_others) : 1;
    if (auto plan = cudnn_plan(layer, wins, builder)) plans.insert(plans.begin(), *std::move(plan));
  }
  for (const Product product : {Product::Library, Product::Own}) plans.push_back(plain_plan(layer, product, builder));

  // The error for a plan that the node lacks lists those that it has.
  const auto is_forced = [&](const program::Plan& plan) { return plan.label.starts_with(forced); };
  if (!is_persistent && std::ranges::none_of(plans, is_forced)) {
    const std::vector<program::Plan> others = persistent_plans(layer, "", builder);
    plans.insert(plans.begin(), others.begin(), others.end());
  }
  return plans;
}

program::Program compile(const compiler::Model& model, const std::vector<int>& members,
                         const std::vector<std::string>& outputs) {
  ProgramBuilder builder(model);
  const Layer layer = describe_layer(model, model.graph.nodes[members.front()], outputs, builder);
  for (program::Plan& plan : plans_of(layer, model.options.plan, builder)) {
    plan.writes_nans = true;
    builder.add(std::move(plan));
  }
  return std::move(builder).finish();
}

}  // namespace
}  // namespace recurrent

compiler::Builtin recurrent_builtin() {
  compiler::Builtin builtin{.name = "recurrent", .rules = {}, .compile = recurrent::compile, .may_share_graft = true};
  for (const char* op_type : {"RNN", "GRU", "LSTM"}) {
    builtin.rules[op_type] = {std::bind_front(recurrent::shape_rule, recurrent::cell_of(op_type))};
  }
  return builtin;
}

}  // namespace opgraft::builtins
