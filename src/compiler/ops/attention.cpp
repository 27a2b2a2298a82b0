// Attention as tensors, and ONNX's operator for it.
#include "compiler/ops/attention.hpp"

#include <array>
#include <cmath>
#include <limits>
#include <utility>

#include "compiler/ir/attention.hpp"
#include "compiler/ops/rules.hpp"
#include "compiler/ops/statistics.hpp"
#include "compiler/ops/views.hpp"

namespace opgraft::compiler {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

Value is_hidden(Value score) { return call("equal", {score, like(score, kHidden)}); }

Tensor in_type(Op& op, Tensor x, DType dtype) {
  return op.define(dtype, x->shape, [&](const Coords& at) { return cast(x(at), compute_type(dtype)); });
}

void require_agreement(Op& op, const AttentionInputs& inputs) {
  const Tensor q = inputs.query, k = inputs.key, v = inputs.value;
  const Message misfit("cannot attend with queries of ", q->shape, ", keys of ", k->shape, " and values of ", v->shape,
                       ", as [batch, heads, length, head size]");
  if (k->dtype != q->dtype) Op::fail("its queries and keys must have one type");
  for (const int axis : {0, 3}) op.same(q.size(axis), k.size(axis), misfit);
  for (const int axis : {0, 1, 2}) op.same(k.size(axis), v.size(axis), misfit);
  op.require(less(0, k.size(1)) * equal(mod(q.size(1), k.size(1)), 0), misfit);
}

Tensor scaled_queries(Op& op, const AttentionInputs& inputs) {
  const Tensor q = inputs.query;
  const DType dtype = compute_type(q->dtype);
  Value scale = 1 / call("sqrt", {cast(position(q.size(3)), dtype)});
  if (const auto size = q.size(3).constant()) scale = literal(dtype, 1 / std::sqrt(static_cast<double>(*size)));
  if (inputs.scale) scale = literal(dtype, *inputs.scale);
  return op.define(q->dtype, q->shape, [&](const Coords& at) { return q(at) * scale; });
}

Tensor with_biases(Op& op, Tensor scores, const std::vector<Tensors::Formula>& terms) {
  if (terms.empty()) return scores;
  const Tensor bias = op.define(scores->dtype, scores->shape, [&](const Coords& at) {
    Value sum = cast(terms.front()(at), scores->dtype);
    for (std::size_t k = 1; k < terms.size(); ++k) sum = sum + cast(terms[k](at), scores->dtype);
    return sum;
  });
  return op.define(scores->dtype, scores->shape, [&](const Coords& at) {
    return select(is_hidden(bias(at)), literal(scores->dtype, kHidden), scores(at) + bias(at));
  });
}

Tensor softmax_or_zeros(Op& op, Tensor scores, DType dtype) {
  Statistics over(op, scores->shape, {3});
  const Tensors::Formula top = over.reduce("maximum", scores);
  const auto weight = [&](const Coords& at) { return call("exp", {scores(at) - top(at)}); };
  const Tensors::Formula total = over.reduce("add", weight);
  return op.define(dtype, scores->shape, [&](const Coords& at) {
    return select(is_hidden(top(at)), like(top(at), 0), weight(at) * (1 / total(at)));
  });
}

/// A mask's last axis does not broadcast: the keys past its end are hidden.
void add_mask(Op& op, Tensor mask, AttentionInputs& inputs) {
  const Shape shape = inputs.score_shape();
  if (mask.rank() == 0) Op::fail("its mask must have rank 1 or more");
  const Index width = mask->shape.back();
  op.require(at_most(width, shape[3]), Message("has a mask of ", mask->shape, " for only ", shape[3], " keys"));
  const DType dtype = compute_type(inputs.query->dtype);
  inputs.biases.emplace_back([=, &op](const Coords& at) {
    const Value given = op.read_broadcast(mask, at, replaced(shape, 3, width));
    const Value hidden = literal(dtype, kHidden);
    const Value bias = mask->dtype == DType::Bool ? select(given, literal(dtype, 0), hidden) : cast(given, dtype);
    return select(truth(less(at[3], width)), bias, hidden);
  });
}

Outputs attention(Op& op) {
  enum Input : std::uint8_t { Queries, Keys, Values, Mask, PastKey, PastValue, Lengths };
  const int rank = op.float_input(Queries).rank();
  if ((rank != 3 && rank != 4) || op.float_input(Keys).rank() != rank || op.float_input(Values).rank() != rank)
    Op::fail("its queries, keys and values must all have rank 3, or all rank 4");
  const auto by_heads = [&](Input input, const char* count) {
    op.ignore(count);
    return rank == 4 ? op.input(input) : split_heads(op, op.input(input), op.integer(count));
  };
  AttentionInputs inputs{by_heads(Queries, "q_num_heads"), by_heads(Keys, "kv_num_heads"),
                         by_heads(Values, "kv_num_heads"), op.attribute<double>("scale"), op.real("softcap", 0)};
  if (op.integer("softmax_precision", 0) == static_cast<int>(DType::Float64) && inputs.query->dtype != DType::Float64)
    op.refuse("opgraft computes its softmax in float32; remove softmax_precision");

  std::function<Value(Index)> start = [](Index /*batch*/) { return position(0); };
  if (op.has(PastKey) != op.has(PastValue) || (op.has(PastKey) && op.has(Lengths)))
    Op::fail("it must have past_key and past_value together, and then no nonpad_kv_seqlen");
  if (op.has(PastKey)) {
    inputs.key = appended(op, op.input(PastKey), inputs.key);
    inputs.value = appended(op, op.input(PastValue), inputs.value);
    start = [&](Index /*batch*/) { return position(op.input(PastKey).size(2)); };
  } else if (op.has(Lengths)) {
    const Tensor lengths = op.input(Lengths);
    if (lengths.rank() != 1 || lengths->dtype != DType::Int64) Op::fail("its nonpad_kv_seqlen must be an int64 vector");
    op.same(lengths.size(0), inputs.query.size(0),
            Message("has ", lengths.size(0), " lengths for ", inputs.query.size(0), " sequences"));
    op.note_index_use(lengths, inputs.key.size(2) + 1);
    inputs.key_count = [=](Index batch) { return lengths({batch}); };
    start = [=, queries = inputs.query.size(2)](Index batch) { return lengths({batch}) - position(queries); };
  }
  if (op.has(Mask)) add_mask(op, op.input(Mask), inputs);
  const std::int64_t before = op.integer("left_window_size", -1), after = op.integer("right_window_size", -1);
  if (std::min(before, after) < -1) Op::fail("its window sizes must be -1 or more");
  inputs.show_window(start, before, op.flag("is_causal") ? 0 : after);

  const std::int64_t mode = op.integer("qk_matmul_output_mode", 0);
  if (mode < 0 || mode > 3) Op::fail("its qk_matmul_output_mode must be from 0 to 3");
  const bool shows_products = op.output_count() > 3 && !op.node().outputs[3].empty() && mode < 2;
  if (shows_products && inputs.key_count) {
    // The products with the keys past a sequence's length are part of the result.
    inputs.show_only(
        [count = std::exchange(inputs.key_count, {})](const Coords& at) { return position(at[3]) < count(at[0]); });
  }
  const Attended stages = attend(op, inputs);
  const std::array shown{stages.products, stages.capped, stages.scores, stages.weights};
  return {rank == 4 ? stages.result : merge_heads(op, stages.result), in_type(op, inputs.key, inputs.key->dtype),
          in_type(op, inputs.value, inputs.value->dtype), in_type(op, shown.at(mode), inputs.query->dtype)};
}

}  // namespace

void AttentionInputs::show_only(const Tensors::Formula& is_seen) {
  biases.emplace_back([is_seen](const Coords& at) {
    return select(is_seen(at), literal(DType::Float32, 0), literal(DType::Float32, kHidden));
  });
}

void AttentionInputs::show_window(const std::function<Value(Index batch)>& start, std::int64_t before,
                                  std::int64_t after) {
  const auto ahead = [start](const Coords& at) { return position(at[3] - at[2]) - start(at[0]); };
  if (before >= 0) show_only([=](const Coords& at) { return position(-size_from(before) - 1) < ahead(at); });
  if (after >= 0) show_only([=](const Coords& at) { return ahead(at) < position(size_from(after) + 1); });
}

Attended attend(Op& op, AttentionInputs inputs) {
  require_agreement(op, inputs);
  const DType dtype = inputs.query->dtype;
  const Shape shape = inputs.score_shape();
  const Index group = floor_div(shape[1], inputs.key.size(1));
  const auto counted = [&](Tensor x) {
    if (!inputs.key_count) return x;
    return op.define(dtype, x->shape,
                     [&](const Coords& at) { return counted_key(at[2], inputs.key_count(at[0]), x(at)); });
  };
  const Tensor query = scaled_queries(op, inputs);
  const Tensor key = counted(inputs.key);
  const Tensor value = counted(inputs.value->dtype == dtype ? inputs.value : in_type(op, inputs.value, dtype));
  if (inputs.key_count) inputs.show_only([&](const Coords& at) { return position(at[3]) < inputs.key_count(at[0]); });

  const Tensor products = op.define(dtype, shape, [&](const Coords& at) {
    const Index column = Index::var(kColumn, query.size(3));
    return contract(query.size(3), query(replaced(at, 3, column)),
                    key({at[0], floor_div(at[1], group), at[3], column}));
  });
  const Tensor capped = op.define(compute_type(dtype), shape, [&](const Coords& at) {
    return inputs.soft_cap > 0 ? call("tanh", {products(at) / inputs.soft_cap}) * inputs.soft_cap : products(at);
  });
  const Tensor scores = with_biases(op, capped, inputs.biases);
  const Tensor weights = softmax_or_zeros(op, scores, dtype);
  const Tensor result = op.define(dtype, replaced(shape, 3, value.size(3)), [&](const Coords& at) {
    const Index step = Index::var(kColumn, shape[3]);
    return contract(shape[3], weights(replaced(at, 3, step)), value({at[0], floor_div(at[1], group), step, at[3]}));
  });
  return {products, capped, scores, weights, result};
}

Tensor split_heads(Op& op, Tensor x, Index heads) {
  if (x.rank() != 3 || less(0, heads) != 1) Op::fail("it needs inputs of rank 3, and a positive number of heads");
  op.require(equal(mod(x.size(2), heads), 0), Message("cannot split ", x->shape, " into ", heads, " heads"));
  const Index size = floor_div(x.size(2), heads);
  return op.define(x->dtype, {x.size(0), heads, x.size(1), size}, [&](const Coords& at) {
    return x({at[0], at[2], at[1] * size + at[3]});
  });
}

Tensor merge_heads(Op& op, Tensor x) {
  return reshaped(op, transposed(op, x, {0, 2, 1, 3}), {x.size(0), x.size(2), x.size(1) * x.size(3)});
}

Tensor appended(Op& op, Tensor past, Tensor recent) {
  const Message misfit("cannot add ", recent->shape, " to a cache of ", past->shape,
                       ", as [batch, heads, length, head size]");
  if (past.rank() != 4 || past->dtype != recent->dtype) Op::fail("its cache must have rank 4 and its inputs' type");
  Shape shape = replaced(recent->shape, 2, past.size(2) + recent.size(2));
  for (const int axis : {0, 1, 3}) shape[axis] = op.same(recent.size(axis), past.size(axis), misfit);
  return op.define(past->dtype, shape, [&](const Coords& at) {
    return select(truth(less(at[2], past.size(2))), past(at), recent(replaced(at, 2, at[2] - past.size(2))));
  });
}

void add_attention_rules(Rules& rules) { rules["Attention"] = {attention}; }

}  // namespace opgraft::compiler
