// Operators that stay with the host. Their rules give shapes alone, so that sizes are not lost between two grafts.
#include "compiler/ops/rules.hpp"

namespace opgraft::compiler {
namespace {

using Integers = std::vector<std::int64_t>;

Tensor ranked(Op& op, int input, int min_rank) {
  if (op.input(input).rank() < min_rank) Op::fail("the rank of an input is too low");
  return op.input(input);
}

Outputs matmul(Op& op) {
  const Tensor a = ranked(op, 0, 1);
  const Tensor b = ranked(op, 1, 1);
  const int a_batch = std::max(a.rank() - 2, 0);
  const int b_batch = std::max(b.rank() - 2, 0);
  op.sizes().assume_equal(a->shape.back(), b.size(b_batch));
  const Shape batch = op.broadcast({range(a->shape, 0, a_batch), range(b->shape, 0, b_batch)});
  return {op.opaque(a->dtype,
                    joined({batch, range(a->shape, a_batch, a.rank() - 1), range(b->shape, b_batch + 1, b.rank())}))};
}

Outputs gemm(Op& op) {
  const Tensor a = ranked(op, 0, 2);
  return {op.opaque(a->dtype, {a.size(op.flag("transA") ? 1 : 0), ranked(op, 1, 2).size(op.flag("transB") ? 0 : 1)})};
}

/// The attributes that convolutions and pools share.
class Windows {
 public:
  Windows(Op& op, Shape kernel) : op_(op), kernel_(std::move(kernel)) {}

  [[nodiscard]] Index each(const char* name, std::size_t at, std::int64_t fallback) const {
    const Integers given = op_.attribute<Integers>(name).value_or(Integers());
    return at < given.size() ? given[at] : fallback;
  }
  [[nodiscard]] bool keeps_size() const {
    return op_.attribute<std::string>("auto_pad").value_or("").starts_with("SAME");
  }
  [[nodiscard]] Index stride(std::size_t at) const { return max(each("strides", at, 1), 1); }
  /// The window's reach, less the padding on both sides.
  [[nodiscard]] Index overhang(std::size_t at) const {
    if (at >= kernel_.size()) Op::fail("its kernel has too few axes");
    return (kernel_[at] - 1) * each("dilations", at, 1) + 1 - each("pads", at, 0) -
           each("pads", at + kernel_.size(), 0);
  }

  [[nodiscard]] Shape slide_over(Tensor x, Index channels) const {
    Shape shape{x.size(0), channels};
    for (std::size_t at = 0; at + 2 < x->shape.size(); ++at) {
      const Index size = x->shape[at + 2];
      const Index room = size - overhang(at);
      // Rounding up never adds a window that would start in the padding at the end.
      const Index last_start = floor_div(size + each("pads", at, 0) - 1, stride(at));
      const Index steps =
          op_.flag("ceil_mode") ? min(ceil_div(room, stride(at)), last_start) : floor_div(room, stride(at));
      shape.push_back(keeps_size() ? ceil_div(size, stride(at)) : steps + 1);
    }
    return shape;
  }

 private:
  Op& op_;
  Shape kernel_;
};

Outputs conv(Op& op) {
  const Tensor x = ranked(op, 0, 2);
  const Tensor w = ranked(op, 1, 2);
  return {op.opaque(x->dtype, Windows(op, range(w->shape, 2, w.rank())).slide_over(x, w.size(0)))};
}

Outputs conv_transpose(Op& op) {
  const Tensor x = ranked(op, 0, 2);
  const Tensor w = ranked(op, 1, 2);
  const Windows windows(op, range(w->shape, 2, w.rank()));
  Shape shape{x.size(0), w.size(1) * op.integer("group", 1)};
  for (std::size_t at = 0; at + 2 < x->shape.size(); ++at) {
    const Index scaled = x->shape[at + 2] * windows.stride(at);
    const Index spread = scaled - windows.stride(at) + windows.overhang(at) + windows.each("output_padding", at, 0);
    const Index fixed = windows.each("output_shape", at, -1);
    shape.push_back(fixed != -1 ? fixed : windows.keeps_size() ? scaled : spread);
  }
  return {op.opaque(x->dtype, shape)};
}

Outputs pool(Op& op) {
  const Tensor x = ranked(op, 0, 2);
  const Integers kernel = op.attribute<Integers>("kernel_shape").value_or(Integers());
  const Shape shape = Windows(op, Shape(kernel.begin(), kernel.end())).slide_over(x, x.size(1));
  return {op.opaque(x->dtype, shape), op.opaque(DType::Int64, shape)};
}

Outputs recurrent(Op& op) {
  const Tensor x = ranked(op, 0, 3);
  const Tensor r = ranked(op, 2, 3);
  const bool batch_first = op.flag("layout");
  const Shape state = batch_first ? Shape{x.size(0), r.size(0), r.size(2)} : Shape{r.size(0), x.size(1), r.size(2)};
  const Shape all = batch_first ? Shape{x.size(0), x.size(1), r.size(0), r.size(2)} : joined({{x.size(0)}, state});
  return {op.opaque(x->dtype, all), op.opaque(x->dtype, state), op.opaque(x->dtype, state)};
}

Outputs stft(Op& op) {
  const Tensor signal = ranked(op, 0, 2);
  const std::vector<Index> steps = op.sizes_in(1);
  const std::vector<Index> lengths = op.has(3) ? op.sizes_in(3) : ranked(op, 2, 1)->shape;
  if (steps.empty() || lengths.empty()) Op::fail("it needs a frame step and a frame length");
  const Index frames = floor_div(signal.size(1) - lengths[0], max(steps[0], 1)) + 1;
  const Index bins = op.flag("onesided", true) ? floor_div(lengths[0], 2) + 1 : lengths[0];
  return {op.opaque(signal->dtype, {signal.size(0), frames, bins, 2})};
}

Outputs resize(Op& op) {
  const Tensor x = op.input(0);
  const int scales = op.input_count() == 2 ? 1 : 2;
  const bool is_plain = !op.attribute<Integers>("axes") &&
                        op.attribute<std::string>("keep_aspect_ratio_policy").value_or("stretch") == "stretch";
  if (is_plain && op.has(3)) return {op.opaque(x->dtype, op.sizes_in(3))};
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool has_scale = is_plain && op.input(scales)->shape == Shape{x.rank()};
    const double scale = has_scale ? as_number(op.input(scales)({axis})).value_or(0) : 0;
    const bool is_whole = scale >= 1 && scale <= 1024 && scale == static_cast<int>(scale);
    shape.push_back(is_whole ? x.size(axis) * static_cast<int>(scale) : op.unknown_size("its scales decide it"));
  }
  return {op.opaque(x->dtype, shape)};
}

Outputs grid_sample(Op& op) {
  const Tensor x = ranked(op, 0, 2);
  const Tensor grid = ranked(op, 1, 2);
  return {op.opaque(x->dtype, joined({range(x->shape, 0, 2), range(grid->shape, 1, grid.rank() - 1)}))};
}

Outputs top_k(Op& op) {
  const Tensor x = op.input(0);
  const std::vector<Index> k = op.has(1) ? op.sizes_in(1) : Shape{op.integer("k")};
  if (k.empty()) Op::fail("it needs a k");
  const Shape shape = replaced(x->shape, op.axis(op.integer("axis", -1), x.rank()), k[0]);
  return {op.opaque(x->dtype, shape), op.opaque(DType::Int64, shape)};
}

Outputs non_zero(Op& op) {
  return {op.opaque(DType::Int64, {std::max(op.input(0).rank(), 1), op.unknown_size("its data decides it")})};
}

Outputs same_shape(Op& op) {
  const Tensor x = op.input(0);
  return {op.opaque(supported_dtype(op.integer("dtype", static_cast<int>(x->dtype))), x->shape)};
}

}  // namespace

void add_host_rules(Rules& rules) {
  const auto add = [&](Outputs (*shapes)(Op&), std::initializer_list<const char*> op_types, bool is_estimate = true) {
    for (const char* op_type : op_types) rules[op_type] = {shapes, Rule::Role::Host, is_estimate};
  };
  add(matmul, {"MatMul"}, false);
  add(gemm, {"Gemm"}, false);
  add(conv, {"Conv"}, false);
  add(conv_transpose, {"ConvTranspose"});
  add(pool, {"AveragePool", "LpPool", "MaxPool"});
  add(recurrent, {"GRU", "LSTM", "RNN"});
  add(stft, {"STFT"});
  add(resize, {"Resize", "Upsample"});
  add(grid_sample, {"GridSample"});
  add(top_k, {"TopK"});
  add(non_zero, {"NonZero"});
  add(same_shape, {"Bernoulli", "CumSum", "Dropout", "EyeLike", "RandomNormalLike", "RandomUniformLike",
                   "ReverseSequence", "RotaryEmbedding", "Scatter", "ScatterElements", "ScatterND"});
}

}  // namespace opgraft::compiler
