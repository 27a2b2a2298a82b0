// Operators that collapse axes, and the softmax family.
#include <limits>

#include "compiler/ops/rules.hpp"
#include "compiler/ops/statistics.hpp"
#include "compiler/ops/views.hpp"

namespace opgraft::compiler {
namespace {

using Formula = Tensors::Formula;
using Reducer = std::function<Formula(Statistics&, const Formula& x)>;

Formula then(Function function, Formula x) {
  return [function, x = std::move(x)](const Coords& at) { return call(function, {x(at)}); };
}

Formula converted(Formula x, DType dtype) {
  return [dtype, x = std::move(x)](const Coords& at) { return cast(x(at), dtype); };
}

Formula squared(Formula x) {
  return [x = std::move(x)](const Coords& at) { return x(at) * x(at); };
}

Tensor finish(Op& op, const Statistics& over, DType dtype, const Formula& result, bool keep_dims) {
  const Tensor kept = op.define(dtype, over.kept_shape(), converted(result, compute_type(dtype)));
  return keep_dims ? kept : reshaped(op, kept, over.dropped_shape());
}

/// What integers are accumulated in. Sums may wrap, as their result does; a mean or a root must not.
enum class IntegerRule : std::uint8_t { AsTheyAre, Widened, AsReals };

Rule reduction(Reducer reducer, IntegerRule integers = IntegerRule::AsTheyAre) {
  return {[integers, reducer = std::move(reducer)](Op& op) -> Outputs {
    const Tensor x = op.input(0);
    if (op.has(1) && !op.flag("keepdims", true)) op.rank_depends_on(op.input(1)->shape);
    Axes axes = op.axes(1, x.rank()).value_or(Axes());
    if (!op.flag("noop_with_empty_axes") && axes.empty()) axes = axes_between(0, x.rank());
    DType working = compute_type(x->dtype);
    if (!is_float(working) && integers == IntegerRule::AsReals) working = DType::Float64;
    if (!is_float(working) && integers == IntegerRule::Widened && working != DType::UInt64) working = DType::Int64;
    Statistics over(op, x->shape, axes);
    return {finish(op, over, x->dtype, reducer(over, converted(x, working)), op.flag("keepdims", true))};
  }};
}

Formula log_sum_exp(Statistics& over, const Formula& x) {
  const Formula top = over.reduce("maximum", x);
  // Shifting by an infinite maximum would turn the right answer, that infinity, into NaN.
  const auto shift = [top](const Coords& at) {
    return select(call("absolute", {top(at)}) < std::numeric_limits<double>::infinity(), top(at), like(top(at), 0));
  };
  const Formula sum = over.reduce("add", [&](const Coords& at) { return call("exp", {x(at) - shift(at)}); });
  return [sum, shift](const Coords& at) { return call("log", {sum(at)}) + shift(at); };
}

/// The first or last position that holds the extreme. NaN counts as one.
Formula position_of(Statistics& over, Function extreme, const Formula& x, bool last) {
  const Formula best = over.reduce(extreme, x);
  const Function pick = last ? "maximum" : "minimum";
  return over.reduce(pick, [&](const Coords& at) {
    const Value holds = call("logical_or", {call("equal", {x(at), best(at)}), call("is_nan", {x(at)})});
    return select(holds, position(Index::var(kColumn, over.extent())), identity_of(pick, DType::Int64));
  });
}

Rule arg_extreme(Function extreme) {
  return {[extreme](Op& op) -> Outputs {
    const Tensor x = op.input(0);
    Statistics over(op, x->shape, {op.axis(op.integer("axis", 0), x.rank())});
    op.require(either(less(0, over.extent()), equal(count(over.kept_shape()), 0)),
               Message("searches an empty axis of ", x->shape));
    const Formula found = position_of(over, extreme, x, op.flag("select_last_index"));
    return {finish(op, over, DType::Int64, found, op.flag("keepdims", true))};
  }};
}

/// `row` also gets the position of an element within its row.
Rule softmax_like(std::function<Formula(Statistics&, Tensor x, Index column)> row) {
  return {[row = std::move(row)](Op& op) -> Outputs {
    const Tensor x = op.input(0);
    if (!is_float(x->dtype)) Op::fail("its input must be a float");
    // Before opset 13 the input is seen as a matrix, so every axis from `axis` on belongs to the row.
    const bool is_matrix = op.opset() < 13;
    const int axis = op.axis(op.integer("axis", is_matrix ? 1 : -1), x.rank());
    const int end = is_matrix ? x.rank() : axis + 1;
    Statistics over(op, x->shape, axes_between(axis, end));
    const Index column = linearize(range(axis_vars(x->shape), axis, end), range(x->shape, axis, end));
    return {op.define(x->dtype, x->shape, row(over, x, column))};
  }};
}

Formula less_maximum(Statistics& over, const Formula& x) {
  return [x, top = over.reduce("maximum", x)](const Coords& at) { return x(at) - top(at); };
}

Formula softmax(Statistics& over, Tensor x, Index /*column*/) {
  const Formula weight = then(x->dtype == DType::Float16 ? "exp_for_float16" : "exp", less_maximum(over, x));
  return [weight, sum = over.reduce("add", weight)](const Coords& at) { return weight(at) * (1 / sum(at)); };
}

Formula log_softmax(Statistics& over, Tensor x, Index /*column*/) {
  const Formula shifted = less_maximum(over, x);
  return [shifted, total = then("log", over.reduce("add", then("exp", shifted)))](const Coords& at) {
    return shifted(at) - total(at);
  };
}

Formula hardmax(Statistics& over, Tensor x, Index column) {
  return [x, column, first = position_of(over, "maximum", x, false)](const Coords& at) {
    return cast(call("equal", {first(at), position(column)}), x(at)->dtype);
  };
}

Rule global_pool(Reducer reducer) {
  return {[reducer = std::move(reducer)](Op& op) -> Outputs {
    const Tensor x = op.input(0);
    Statistics over(op, x->shape, axes_between(2, x.rank()));
    return {finish(op, over, x->dtype, reducer(over, x), true)};
  }};
}

Reducer by(Function function) {
  return [function](Statistics& over, const Formula& x) { return over.reduce(function, x); };
}

}  // namespace

void add_reduction_rules(Rules& rules) {
  rules["ReduceSum"] = reduction(by("add"));
  rules["ReduceProd"] = reduction(by("multiply"));
  rules["ReduceMax"] = reduction(by("maximum"));
  rules["ReduceMin"] = reduction(by("minimum"));
  rules["ReduceMean"] = reduction(&Statistics::mean, IntegerRule::Widened);
  rules["ReduceSumSquare"] = reduction([](auto& over, const auto& x) { return over.reduce("add", squared(x)); });
  rules["ReduceL1"] = reduction([](auto& over, const auto& x) { return over.reduce("add", then("absolute", x)); });
  rules["ReduceL2"] = reduction([](auto& over, const auto& x) { return then("sqrt", over.reduce("add", squared(x))); },
                                IntegerRule::AsReals);
  rules["ReduceLogSum"] =
      reduction([](auto& over, const auto& x) { return then("log", over.reduce("add", x)); }, IntegerRule::AsReals);
  rules["ReduceLogSumExp"] = reduction(log_sum_exp, IntegerRule::AsReals);
  rules["ArgMax"] = arg_extreme("maximum");
  rules["ArgMin"] = arg_extreme("minimum");
  rules["Softmax"] = softmax_like(softmax);
  rules["LogSoftmax"] = softmax_like(log_softmax);
  rules["Hardmax"] = softmax_like(hardmax);
  rules["GlobalAveragePool"] = global_pool(&Statistics::mean);
  rules["GlobalMaxPool"] = global_pool(by("maximum"));
}

}  // namespace opgraft::compiler
