// Operators that work element by element, with broadcasting.
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "compiler/ops/rules.hpp"

namespace opgraft::compiler {
namespace {

using Values = std::vector<Value>;
using ElementFormula = std::function<Value(Op&, const Values&)>;

/// The result has the type of input `typed_like`, unless the formula gives a bool.
Rule elementwise(int arity, ElementFormula formula, int typed_like = 0) {
  return {[arity, typed_like, formula = std::move(formula)](Op& op) -> Outputs {
    const int inputs = arity > 0 ? arity : std::max(op.input_count(), 1);
    std::vector<Shape> shapes;
    shapes.reserve(inputs);
    for (int at = 0; at < inputs; ++at) shapes.push_back(op.input(at)->shape);
    const Shape shape = op.broadcast(shapes);
    Values operands;
    for (int at = 0; at < inputs; ++at) operands.push_back(op.read_broadcast(op.input(at), axis_vars(shape), shape));
    const Value result = formula(op, operands);
    const DType dtype = result->dtype == DType::Bool ? DType::Bool : op.input(typed_like)->dtype;
    return {op.define(dtype, shape, [&](const Coords&) { return result; })};
  }};
}

Rule plain(int arity, Function function) {
  return elementwise(arity, [function](Op&, const Values& x) { return call(function, x); });
}

/// A function of real numbers. Integers go through float64.
Rule real(std::function<Value(Op&, Value)> formula) {
  return elementwise(1, [formula = std::move(formula)](Op& op, const Values& x) {
    const DType dtype = x[0]->dtype;
    return cast(formula(op, is_float(dtype) ? x[0] : cast(x[0], DType::Float64)), dtype);
  });
}

Rule unary_formula(std::function<Value(Op&, Value)> formula) {
  return elementwise(1, [formula = std::move(formula)](Op& op, const Values& x) { return formula(op, x[0]); });
}

Value fold_all(Function function, const Values& x) {
  return std::accumulate(x.begin() + 1, x.end(), x[0], [&](Value a, Value b) { return call(function, {a, b}); });
}

Value f(Function function, Value x) { return call(function, {x}); }
Value clamp(Value x, Value low, Value high) { return call("minimum", {call("maximum", {x, low}), high}); }
Value hard_sigmoid(Value x, double alpha, double beta) { return clamp(x * alpha + beta, like(x, 0), like(x, 1)); }
Value softplus(Value x) { return call("maximum", {x, like(x, 0)}) + f("log1p", f("exp", -f("absolute", x))); }

Value gelu(Op& op, Value x) {
  if (op.choice("approximate", {"none", "tanh"}) == "none") {
    return x * 0.5 * (f("erf", x * (1 / std::numbers::sqrt2)) + 1.0);
  }
  // (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative u.
  return x * f("sigmoid", (x + x * x * x * 0.044715) * (2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi));
}

Value power(Op& /*op*/, const Values& x) {
  const DType base = x[0]->dtype;
  // As a float, a large integer would lose its parity, and with it the sign of a negative base.
  const bool fits = is_float(x[1]->dtype) || std::abs(as_number(x[1]).value_or(0x1p24)) < 0x1p24;
  if (is_float(base) && fits) return call("power", {x[0], cast(x[1], base)});
  const DType wide = is_float(base) || is_float(x[1]->dtype) ? DType::Float64 : DType::Int64;
  return cast(call("power", {cast(x[0], wide), cast(x[1], wide)}), base);
}

Value is_infinite(Op& op, Value x) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (!is_float(x->dtype)) Op::fail("its input must be a float");
  const auto is = [&](const char* wanted, double infinity) {
    return op.flag(wanted, true) ? call("equal", {x, like(x, infinity)}) : truth(0);
  };
  return call("logical_or", {is("detect_positive", kInfinity), is("detect_negative", -kInfinity)});
}

Outputs clip(Op& op) {
  const Tensor x = op.input(0);
  return {op.define(x->dtype, x->shape, [&](const Coords& at) {
    Value value = x(at);
    const auto bound = [&](Function function, const char* attribute, int input) {
      if (const auto number = op.attribute<double>(attribute)) value = call(function, {value, like(value, *number)});
      if (!op.has(input)) return;
      const Tensor limit = op.input(input);
      op.require(equal(count(limit->shape), 1), Message("needs a scalar '", attribute, "', not ", limit->shape));
      value = call(function, {value, limit(Coords(limit.rank()))});
    };
    bound("maximum", "min", 1);
    bound("minimum", "max", 2);
    return value;
  })};
}

Outputs cast_to(Op& op, DType dtype) {
  // These two concern 8-bit floats alone.
  op.ignore("saturate");
  op.ignore("round_mode");
  const Tensor x = op.input(0);
  // The model asked for this rounding, so it stays even where the result never reaches memory.
  return {op.define(dtype, x->shape, [&](const Coords& at) {
    return dtype == x->dtype ? x(at) : cast(cast(x(at), dtype), compute_type(dtype));
  })};
}

void add_arithmetic(Rules& rules) {
  const std::map<std::string, Function> unary{
      {"Abs", "absolute"}, {"Neg", "negate"}, {"Sign", "sign"}, {"Not", "logical_not"}, {"BitwiseNot", "bit_not"}};
  const std::map<std::string, Function> binary{
      {"Add", "add"},           {"Sub", "subtract"},       {"Mul", "multiply"},
      {"Div", "divide"},        {"Less", "less"},          {"LessOrEqual", "less_equal"},
      {"Equal", "equal"},       {"And", "logical_and"},    {"Or", "logical_or"},
      {"Xor", "bit_xor"},       {"BitwiseAnd", "bit_and"}, {"BitwiseOr", "bit_or"},
      {"BitwiseXor", "bit_xor"}};
  for (const auto& [name, function] : unary) rules[name] = plain(1, function);
  for (const auto& [name, function] : binary) rules[name] = plain(2, function);
  rules["Greater"] = elementwise(2, [](Op&, const Values& x) { return x[0] > x[1]; });
  rules["GreaterOrEqual"] = elementwise(2, [](Op&, const Values& x) { return call("less_equal", {x[1], x[0]}); });
  rules["Pow"] = elementwise(2, power);
  rules["Mod"] =
      elementwise(2, [](Op& op, const Values& x) { return call(op.flag("fmod") ? "truncated_mod" : "floor_mod", x); });
  rules["BitShift"] = elementwise(2, [](Op& op, const Values& x) {
    return call(op.choice("direction", {"LEFT", "RIGHT"}) == "LEFT" ? "shift_left" : "shift_right", x);
  });
  rules["Sum"] = elementwise(0, [](Op&, const Values& x) { return fold_all("add", x); });
  rules["Mean"] =
      elementwise(0, [](Op&, const Values& x) { return fold_all("add", x) / static_cast<double>(x.size()); });
  rules["Max"] = elementwise(0, [](Op&, const Values& x) { return fold_all("maximum", x); });
  rules["Min"] = elementwise(0, [](Op&, const Values& x) { return fold_all("minimum", x); });
  rules["Where"] = elementwise(
      3, [](Op&, const Values& x) { return select(x[0], x[1], x[2]); }, 1);
  rules["IsNaN"] = plain(1, "is_nan");
  rules["IsInf"] = unary_formula(is_infinite);
  rules["Clip"] = {clip};
  rules["Cast"] = {[](Op& op) { return cast_to(op, supported_dtype(op.integer("to"))); }};
  rules["CastLike"] = {[](Op& op) { return cast_to(op, op.input(1)->dtype); }};
}

void add_real_functions(Rules& rules) {
  const std::map<std::string, Function> functions{
      {"Acos", "acos"},   {"Acosh", "acosh"},     {"Asin", "asin"},   {"Asinh", "asinh"}, {"Atan", "atan"},
      {"Atanh", "atanh"}, {"Ceil", "ceil"},       {"Cos", "cos"},     {"Cosh", "cosh"},   {"Erf", "erf"},
      {"Exp", "exp"},     {"Expm1", "expm1"},     {"Floor", "floor"}, {"Log", "log"},     {"Log1p", "log1p"},
      {"Round", "rint"},  {"Sigmoid", "sigmoid"}, {"Sin", "sin"},     {"Sinh", "sinh"},   {"Sqrt", "sqrt"},
      {"Tan", "tan"},     {"Tanh", "tanh"}};
  for (const auto& entry : functions) {
    rules[entry.first] = real([function = entry.second](Op&, Value x) { return f(function, x); });
  }
  rules["Reciprocal"] = real([](Op&, Value x) { return 1 / x; });
}

void add_activations(Rules& rules) {
  rules["Relu"] = unary_formula([](Op&, Value x) { return call("maximum", {x, like(x, 0)}); });
  rules["PRelu"] = elementwise(2, [](Op&, const Values& x) { return select(x[0] < 0.0, x[0] * x[1], x[0]); });
  rules["LeakyRelu"] = real([](Op& op, Value x) { return select(x < 0.0, x * op.real("alpha", 0.01F), x); });
  rules["ThresholdedRelu"] = real([](Op& op, Value x) { return select(x > op.real("alpha", 1), x, like(x, 0)); });
  rules["Elu"] = real([](Op& op, Value x) { return select(x < 0.0, f("expm1", x) * op.real("alpha", 1), x); });
  rules["Celu"] = real([](Op& op, Value x) {
    const double alpha = op.real("alpha", 1);
    return select(x < 0.0, f("expm1", x / alpha) * alpha, x);
  });
  rules["Selu"] = real([](Op& op, Value x) {
    return select(x > 0.0, x, f("expm1", x) * op.real("alpha", 1.67326319F)) * op.real("gamma", 1.05070102F);
  });
  rules["HardSigmoid"] =
      real([](Op& op, Value x) { return hard_sigmoid(x, op.real("alpha", 0.2F), op.real("beta", 0.5)); });
  rules["HardSwish"] = real([](Op&, Value x) { return x * hard_sigmoid(x, 1.0 / 6, 0.5); });
  rules["Swish"] = real([](Op& op, Value x) { return x * f("sigmoid", x * op.real("alpha", 1)); });
  rules["Softplus"] = real([](Op&, Value x) { return softplus(x); });
  rules["Softsign"] = real([](Op&, Value x) { return x / (f("absolute", x) + 1.0); });
  rules["Mish"] = real([](Op&, Value x) { return x * f("tanh", softplus(x)); });
  rules["Gelu"] = real(gelu);
  rules["Shrink"] = real([](Op& op, Value x) {
    const double bias = op.real("bias", 0);
    const double lambda = op.real("lambd", 0.5);
    return select(x < -lambda, x + bias, select(x > lambda, x + -bias, like(x, 0)));
  });
}

}  // namespace

void add_elementwise_rules(Rules& rules) {
  add_arithmetic(rules);
  add_real_functions(rules);
  add_activations(rules);
}

}  // namespace opgraft::compiler
