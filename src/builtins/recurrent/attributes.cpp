#include "builtins/recurrent/attributes.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>

namespace opgraft::builtins::recurrent {
namespace {

using compiler::Op;

struct Function {
  Activation defaults;
  int parameters = 0;  ///< alpha, and then beta
};

constexpr std::array<Function, 11> kFunctions{{
    {{"Relu"}},
    {{"Tanh"}},
    {{"Sigmoid"}},
    {{"Affine", 1, 0}, 2},
    {{"LeakyRelu", 0.01F}, 1},
    {{"ThresholdedRelu", 1}, 1},
    {{"ScaledTanh", 1, 1}, 2},
    {{"HardSigmoid", 0.2F, 0.5F}, 2},
    {{"Elu", 1}, 1},
    {{"Softsign"}},
    {{"Softplus"}},
}};

const Function& function_named(const std::string& name) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  std::string known;
  for (const Function& function : kFunctions) {
    if (std::ranges::equal(name, function.defaults.function, {}, lower, lower)) return function;
    known.append(known.empty() ? "" : ", ").append(function.defaults.function);
  }
  Op::fail(fmt::format("it names the activation '{}', which is none of {}", name, known));
}

/// Empty if it is absent. The compiler's graph holds an empty list of any kind as one of integers.
template <class Item>
std::vector<Item> read_list(Op& op, const std::string& name) {
  const auto& attributes = op.node().attributes;
  const auto found = attributes.find(name);
  const auto* integers = found == attributes.end() ? nullptr : std::get_if<std::vector<std::int64_t>>(&found->second);
  if (integers == nullptr || !integers->empty())
    return op.attribute<std::vector<Item>>(name).value_or(std::vector<Item>{});
  op.ignore(name);
  return {};
}

/// The activations that take an alpha, or a beta, use up its list in order.
class Parameters {
 public:
  Parameters(Op& op, const std::string& name) : values_(read_list<double>(op, name)) {
    if (!std::ranges::all_of(values_, [](double value) { return std::isfinite(value); })) {
      Op::fail(fmt::format("its {} must be finite", name));
    }
  }

  float next_or(float fallback) { return used_ < values_.size() ? static_cast<float>(values_[used_++]) : fallback; }

 private:
  std::vector<double> values_;
  std::size_t used_ = 0;
};

std::vector<Activation> read_activations(const Layer& layer, Op& op) {
  std::vector<std::string> usual;
  for (int direction = 0; direction < layer.directions(); ++direction) {
    if (layer.cell != Cell::Rnn) usual.emplace_back("Sigmoid");
    usual.insert(usual.end(), layer.cell == Cell::Lstm ? 2 : 1, "Tanh");
  }
  std::vector<std::string> names = read_list<std::string>(op, "activations");
  if (names.empty()) names = usual;
  // ONNX's default for an RNN names two, whatever the direction.
  if (names.size() != usual.size() && (layer.cell != Cell::Rnn || names.size() != 2)) {
    Op::fail(fmt::format("it names {} activations, but needs {}", names.size(), usual.size()));
  }
  Parameters alphas(op, "activation_alpha");
  Parameters betas(op, "activation_beta");
  std::vector<Activation> activations;
  for (std::size_t position = 0; position < usual.size(); ++position) {
    auto [activation, parameters] = function_named(names[position]);
    if (parameters > 0) activation.alpha = alphas.next_or(activation.alpha);
    if (parameters > 1) activation.beta = betas.next_or(activation.beta);
    activations.push_back(activation);
  }
  return activations;
}

}  // namespace

Layer read_attributes(Cell cell, Op& op) {
  Layer layer;
  layer.cell = cell;
  if (const auto hidden = op.attribute<std::int64_t>("hidden_size")) layer.hidden = checked_hidden_size(*hidden);
  const std::string direction = op.choice("direction", {"forward", "reverse", "bidirectional"});
  if (direction != "forward") layer.direction = direction == "reverse" ? Direction::Reverse : Direction::Both;
  const std::int64_t layout = op.integer("layout", 0);
  if (layout != 0 && layout != 1) Op::fail(fmt::format("its layout is {}, but must be 0 or 1", layout));
  layer.batch_first = layout == 1;
  layer.linear_before_reset = cell == Cell::Gru && op.flag("linear_before_reset");
  layer.input_forget = cell == Cell::Lstm && op.flag("input_forget");
  if (const auto clip = op.attribute<double>("clip")) {
    if (!(*clip > 0)) Op::fail(fmt::format("its clip is {}, but must be above 0. Remove it for no clipping", *clip));
    if (std::isfinite(*clip)) layer.clip = static_cast<float>(*clip);
  }
  layer.activations = read_activations(layer, op);
  op.ignore("output_sequence");  // before opset 7, it says only that Y is named
  return layer;
}

int checked_hidden_size(std::int64_t size) {
  constexpr std::int64_t kLargest = 1 << 20;
  if (size < 1 || size > kLargest) {
    Op::fail(fmt::format("its hidden size is {}, but must be from 1 to {}", size, kLargest));
  }
  return static_cast<int>(size);
}

}  // namespace opgraft::builtins::recurrent
