// ONNX's TopK, NonZero, Compress, Unique and Range from data: their shapes, their steps, and the default choice.
#include <fmt/core.h>

#include "builtins/builtins.hpp"
#include "builtins/expressions.hpp"
#include "builtins/sorting/operators.hpp"
#include "compiler/lower/boundary.hpp"
#include "compiler/lower/signature.hpp"

namespace opgraft::builtins {
namespace sorting {
namespace {

using compiler::Index;
using compiler::Op;
using compiler::Outputs;
using compiler::Tensor;

int axis_of(const compiler::Node& node, std::size_t rank) {
  const std::int64_t axis = integer_or(node, "axis", -1);
  return static_cast<int>(axis < 0 ? axis + static_cast<std::int64_t>(rank) : axis);
}

/// An input of one element.
Buffer number_in(const Draft& draft, int input) {
  const Operand operand = draft.builder.input(draft.node.inputs[input]);
  const Expr count = product_of(operand.shape);
  draft.builder.require(equal(count, 1), {describe(draft.node) + " has ", count,
                                          fmt::format(" elements in '{}', but needs 1", draft.node.inputs[input])});
  return operand.buffer;
}

// TopK.

bool has_k_from_data(const compiler::Model& model, const compiler::Node& node) {
  if (node.inputs.size() == 1) return false;
  const std::optional<int> writer = model.connections.producer(node.inputs[1]);
  return writer ? !model.shapes.nodes[*writer].is_shape_arithmetic : !model.graph.constants.contains(node.inputs[1]);
}

Index k_of(Op& op) {
  const std::vector<Index> k = op.has(1) ? op.sizes_in(1) : compiler::Shape{op.integer("k")};
  if (k.size() != 1) Op::fail("its k must be one number");
  return k[0];
}

Outputs top_k_rule(Op& op) {
  op.flag("largest");
  op.flag("sorted");  // ONNX leaves the order open without it
  const Tensor x = op.input(0);
  const int axis = op.axis(op.integer("axis", -1), x.rank());
  const bool is_counted = op.has(1) && !op.input(1).is_known();
  if (is_counted && op.input(1)->dtype != DType::Int64) Op::fail("its k must be int64");
  const compiler::Shape shape = replaced(x->shape, axis, is_counted ? op.counted_size() : k_of(op));
  return {op.opaque(x->dtype, shape), op.opaque(DType::Int64, shape)};
}

/// Redoes the shape arithmetic that gives k. The tensors that it measures become inputs.
Expr computed_k(const Draft& draft) {
  const compiler::Model& model = draft.model;
  const compiler::Node& node = draft.node;
  const std::optional<int> writer = node.inputs.size() > 1 ? model.connections.producer(node.inputs[1]) : std::nullopt;
  if (!writer) {
    if (node.inputs.size() == 1) return integer_or(node, "k", 0);
    Op op(node, {std::nullopt, model.shapes.tensors.at(node.inputs[1]).tensor}, *model.shapes.formulas);
    return op.constant(k_of(op), "its k");
  }
  const std::vector<int> body = model.connections.with_shape_arithmetic({*writer});
  compiler::GraftTensors tensors{{node.inputs[0]}, {node.inputs[1]}};
  for (const int at : body) {
    if (!model.shapes.nodes[at].is_shape_arithmetic || model.connections.producer(node.inputs[0]) == at)
      Op::fail("its k must follow from constants and shapes, and not from the tensor that it sorts");
  }
  for (const std::string& name : model.connections.inputs_of(body)) {
    if (model.graph.constants.contains(name) && model.shapes.tensors.at(name).tensor.is_known()) continue;
    draft.builder.input(name);
    place_of(tensors.inputs, name);
  }
  const compiler::Boundary boundary = exact_boundary(model.shapes, tensors);
  const compiler::Lowered lowered = lower(model.graph, body, boundary, compiler::Sizes::Mode::Exact);
  Op op(node, {std::nullopt, lowered.outputs[0]}, *lowered.formulas);
  compiler::HostExprs host;
  Expr k = host(k_of(op));
  for (const program::Condition& condition : signature_of(boundary, lowered, host).conditions)
    draft.builder.require(condition.holds, condition.message);
  return k;
}

/// With no k to plan by, it sorts whole rows.
void write_counted_top_k(Draft& draft, const Operand& x, int place, bool descends) {
  const Axis axis(x.buffer, x.dtype, x.shape, place);
  const Buffer k = number_in(draft, 1);
  const std::optional<Buffer> values = draft.results.counted(0, x.dtype, x.shape, place);
  const std::optional<Buffer> indices = draft.results.counted(1, DType::Int64, x.shape, place);
  const Buffer count = draft.results.count(draft.steps);
  draft.builder.fault(describe(draft.node) + " met a k that is not from 0 to the length of its axis");
  const Buffer items = draft.steps.sort(axis, {.descends = descends});
  draft.steps.launch({.entry = "write_counted_top",
                      .header = "sorting/sort.cuh",
                      .template_arguments = type_name(x.dtype),
                      .blocks = max(blocks_for(product_of(x.shape)), 1)},
                     {axis.field(),
                      {"descends", descends ? 1 : 0},
                      {"k", k},
                      {"items", items},
                      {"values", values},
                      {"indices", indices},
                      {"count", count},
                      Field::status_word(true)});
}

void write_top_k(Draft& draft) {
  const Operand x = draft.builder.input(draft.node.inputs[0]);
  const int place = axis_of(draft.node, x.shape.size());
  const Axis axis(x.buffer, x.dtype, x.shape, place);
  const bool descends = integer_or(draft.node, "largest", 1) != 0;
  require_positions(draft.builder, draft.node, axis.length, "elements along its axis");
  if (has_k_from_data(draft.model, draft.node)) {
    write_counted_top_k(draft, x, place, descends);
    return;
  }
  const Expr k = computed_k(draft);
  draft.builder.require(
      at_most(0, k) * at_most(k, axis.length),
      {describe(draft.node) + " has a k of ", k, ", which must be from 0 to the length of its axis, ", axis.length});
  std::vector<Expr> shape = x.shape;
  shape[place] = k;
  const std::optional<Buffer> values = draft.results.fixed(0, x.dtype, shape);
  const Field top =
      Field::group("top", {{"k", k}, {"values", values}, {"indices", draft.results.fixed(1, DType::Int64, shape)}});
  const Expr rows = axis.outer * axis.inner;

  // A part is long enough for the shortlist to be much shorter than the row.
  constexpr int kShortestPart = 4096;
  constexpr int kElementsEach = 16;
  const Expr fits_block = less(0, k) * at_most(k, kTile);
  const Expr parts =
      max(min(ceil_div(multiprocessors() * 2, max(rows, 1)), floor_div(axis.length, max(k * 16, kShortestPart))), 1);
  const Expr is_split = fits_block * less(1, parts);
  const Buffer shortlist = draft.steps.scratch("shortlist", is_split * rows * parts * k * axis.item_bytes());
  const auto select = [&](const Expr& when, const Expr& blocks_in_row, const Expr& length, const Expr& listed) {
    const Expr threads = threads_for(max(ceil_div(k, kEach - 1), ceil_div(length, kElementsEach)));
    draft.steps.launch({.entry = "select_top",
                        .header = "sorting/sort.cuh",
                        .template_arguments = type_name(x.dtype),
                        .blocks = rows * blocks_in_row,
                        .threads = threads,
                        .shared_bytes = threads * kEach * axis.item_bytes(),
                        .when = when},
                       {axis.field(),
                        {"descends", descends ? 1 : 0},
                        top,
                        {"parts", blocks_in_row},
                        {"shortlist", shortlist},
                        {"listed", listed}});
  };
  select(fits_block, parts, floor_div(axis.length, parts), 0);
  select(is_split, 1, parts * k, parts * k);

  const Buffer items = draft.steps.sort(axis, {.descends = descends, .kept = k, .when = less(kTile, k)});
  draft.steps.launch({.entry = "write_top",
                      .header = "sorting/sort.cuh",
                      .template_arguments = type_name(x.dtype),
                      .blocks = rows * ceil_div(k, kUsualThreads),
                      .when = less(kTile, k)},
                     {axis.field(), {"descends", descends ? 1 : 0}, top, {"items", items}});
}

// NonZero.

Outputs non_zero_rule(Op& op) {
  const int rank = op.input(0).rank();
  if (rank == 0) op.refuse("hosts and ONNX disagree on its result for a scalar; reshape its input to [1]");
  return {op.opaque(DType::Int64, {rank > 0 ? rank : op.disputed(1), op.counted_size()})};
}

void write_non_zero(Draft& draft) {
  const Operand x = draft.builder.input(draft.node.inputs[0]);
  const Expr length = product_of(x.shape);
  require_positions(draft.builder, draft.node, length, "elements");
  const std::optional<Buffer> coordinates = draft.results.counted(0, DType::Int64, {std::ssize(x.shape), length}, 1);
  const Buffer count = draft.results.count(draft.steps);
  const Buffer positions = draft.steps.list_flags(x.buffer, x.dtype, length, count);
  std::vector<Field> sizes;
  for (const Expr& size : x.shape) sizes.emplace_back("", size);
  draft.steps.launch(
      {.entry = "write_coordinates",
       .header = "sorting/compact.cuh",
       .template_arguments = std::to_string(sizes.size()),
       .blocks = blocks_for(length)},
      {{"positions", positions}, {"count", count}, {"coordinates", coordinates}, Field::group("sizes", sizes)});
}

// Compress and Unique, which take slices along an axis, or else elements of the flattened tensor.

std::pair<compiler::Shape, int> sliced_shape(Op& op) {
  const Tensor x = op.input(0);
  const auto axis = op.attribute<std::int64_t>("axis");
  return axis ? std::pair(x->shape, op.axis(*axis, x.rank())) : std::pair(compiler::Shape{count(x->shape)}, 0);
}

struct Slices {
  explicit Slices(const Draft& draft)
      : x(draft.builder.input(draft.node.inputs[0])),
        shape(draft.node.attributes.contains("axis") ? x.shape : std::vector{product_of(x.shape)}),
        place(draft.node.attributes.contains("axis") ? axis_of(draft.node, shape.size()) : 0),
        axis(x.buffer, x.dtype, shape, place) {}

  void take(Steps& steps, Buffer positions, Buffer count, const std::optional<Buffer>& slices) const {
    if (!slices) return;
    steps.launch({.entry = "take_slices",
                  .header = "sorting/compact.cuh",
                  .template_arguments = bits_of(x.dtype),
                  .blocks = blocks_for(product_of(shape))},
                 {axis.field(), {"positions", positions}, {"count", count}, {"slices", slices}});
  }

  Operand x;
  std::vector<Expr> shape;
  int place;
  Axis axis;
};

Outputs compress_rule(Op& op) {
  const auto [shape, axis] = sliced_shape(op);
  if (op.input(1)->dtype != DType::Bool || op.input(1).rank() != 1) Op::fail("its condition must be bool, of rank 1");
  return {op.opaque(op.input(0)->dtype, replaced(shape, axis, op.counted_size()))};
}

void write_compress(Draft& draft) {
  Slices slices(draft);
  const Operand condition = draft.builder.input(draft.node.inputs[1]);
  const Expr length = slices.shape[slices.place] = min(slices.axis.length, condition.shape[0]);
  require_positions(draft.builder, draft.node, slices.axis.length, "slices");
  const std::optional<Buffer> taken = draft.results.counted(0, slices.x.dtype, slices.shape, slices.place);
  const Buffer count = draft.results.count(draft.steps);
  slices.take(draft.steps, draft.steps.list_flags(condition.buffer, DType::Bool, length, count), count, taken);
}

Outputs unique_rule(Op& op) {
  op.flag("sorted");
  const auto [shape, axis] = sliced_shape(op);
  const Index found = op.counted_size();
  return {op.opaque(op.input(0)->dtype, replaced(shape, axis, found)), op.opaque(DType::Int64, {found}),
          op.opaque(DType::Int64, {shape[axis]}), op.opaque(DType::Int64, {found})};
}

void write_unique(Draft& draft) {
  const Slices slices(draft);
  const Expr& length = slices.axis.length;
  require_positions(draft.builder, draft.node, length, "slices");
  const auto values = draft.results.counted(0, slices.x.dtype, slices.shape, slices.place);
  const auto indices = draft.results.counted(1, DType::Int64, {length}, 0);
  const auto inverse = draft.results.fixed(2, DType::Int64, {length});
  const auto counts = draft.results.counted(3, DType::Int64, {length}, 0);
  const Buffer count = draft.results.count(draft.steps);

  const bool by_slice = slices.shape.size() > 1;
  const bool by_position = integer_or(draft.node, "sorted", 1) == 0;
  const Steps::Runs runs = draft.steps.find_runs(slices.axis, by_slice, by_position, false, count);
  const auto firsts = by_slice ? std::optional(draft.steps.scratch("first occurrences", 4 * length)) : std::nullopt;
  draft.steps.launch({.entry = "write_unique",
                      .header = "sorting/compact.cuh",
                      .template_arguments = type_name(slices.x.dtype) + ", " + slices.axis.order(by_slice),
                      .blocks = blocks_for(length)},
                     {slices.axis.field(),
                      {"items", runs.items},
                      {"by_position", by_position ? 1 : 0},
                      {"ranks", runs.ranks},
                      {"firsts", firsts},
                      {"values", by_slice ? std::nullopt : values},
                      {"indices", indices},
                      {"inverse", inverse},
                      {"counts", counts}});
  if (firsts) slices.take(draft.steps, *firsts, count, values);
}

// Range, where data decides its length.

constexpr std::string_view kUnbounded = "its length follows from data, and has no bound. Give one with --capacity";

Outputs range_rule(Op& op) {
  op.ignore("stash_type");
  const DType dtype = op.input(0)->dtype;
  if (op.input(1)->dtype != dtype || op.input(2)->dtype != dtype || dtype == DType::Bool)
    Op::fail("its inputs must be numbers of one type");
  return {op.opaque(dtype, {op.counted_size()})};
}

void write_range(Draft& draft) {
  const std::optional<std::int64_t> capacity = draft.model.options.capacity;
  if (!capacity) Op::fail(std::string(kUnbounded));
  const DType dtype = draft.builder.input(draft.node.inputs[0]).dtype;
  const std::optional<Buffer> values = draft.results.counted(0, dtype, {*capacity}, 0);
  const std::string subject = describe(draft.node);
  draft.builder.fault(subject + " met a delta of 0, or a NaN");
  draft.builder.fault(
      fmt::format("{} met a length over its capacity of {}. Build with a larger --capacity", subject, *capacity));
  draft.steps.launch({.entry = "write_range",
                      .header = "sorting/range.cuh",
                      .template_arguments = type_name(dtype),
                      .blocks = blocks_for(*capacity)},
                     {{"start", number_in(draft, 0)},
                      {"limit", number_in(draft, 1)},
                      {"delta", number_in(draft, 2)},
                      {"capacity", *capacity},
                      {"values", values},
                      {"count", draft.results.count(draft.steps)},
                      Field::status_word(true)});
}

// The default choice.

/// Alone, our NonZero only matches a host's. What gains is that its readers need not wait for the count.
std::string_view why_left(const compiler::Model& model, const compiler::Node& node) {
  if (node.op_type == "Range") return model.options.capacity ? "" : kUnbounded;
  if (node.op_type == "TopK")
    return has_k_from_data(model, node) ? "its k follows from data, so our kernels would sort whole rows" : "";
  const auto is_kept = [&](int reader) { return !model.shapes.nodes[reader].refusal.empty(); };
  const std::vector<int>& readers = model.connections.consumers(node.outputs[0]);
  const bool is_alone = readers.empty() || std::ranges::any_of(readers, is_kept);
  return node.op_type != "Unique" && is_alone ? "the host has a GPU kernel for it, and would wait for ours as long"
                                              : "";
}

}  // namespace
}  // namespace sorting

compiler::Builtin sorting_builtin() {
  using namespace sorting;
  compiler::Builtin builtin = builtin_of("sorting", {{"TopK", {top_k_rule, write_top_k}},
                                                     {"NonZero", {non_zero_rule, write_non_zero}},
                                                     {"Compress", {compress_rule, write_compress}},
                                                     {"Unique", {unique_rule, write_unique}},
                                                     {"Range", {range_rule, write_range}}});
  builtin.only_from_data = {"Range"};
  builtin.takes_any_rank = true;
  builtin.why_left = why_left;
  builtin.size_inputs = {{"TopK", 1}};
  return builtin;
}

}  // namespace opgraft::builtins
