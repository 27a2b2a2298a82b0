#include "compiler/recognise/recognise.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "compiler/ir/convolution.hpp"
#include "compiler/ir/rewrite.hpp"
#include "compiler/recognise/convolutions.hpp"
#include "compiler/recognise/layouts.hpp"
#include "compiler/recognise/operands.hpp"
#include "compiler/recognise/quantised.hpp"
#include "compiler/recognise/scores.hpp"

namespace opgraft::compiler {
namespace {

using Kind = ValueNode::Kind;

/// A matrix times a vector has no columns, and is best as the reduction along rows that it is.
bool has_tuned_kernel(const Tensors& tensors, const Contraction& contraction) {
  const DType dtype = contraction.result->dtype;
  const auto is_in_type = [&](Value read) { return tensors.at(static_cast<int>(read->number))->dtype == dtype; };
  const bool has_columns = !contraction.columns.empty() || convolution_in(contraction) == Convolution::Depthwise;
  // An empty image leaves windows that read nothing.
  if (convolution_in(contraction) != Convolution::None &&
      tensors_in({windows_of(tensors, contraction)->formula}).empty())
    return false;
  return compute_type(dtype) == DType::Float32 && is_in_type(contraction.left) && is_in_type(contraction.right) &&
         has_columns && !contraction.result->elements;
}

bool is_costly(Value value) {
  constexpr std::array<Function, 7> kCostly{"cos", "exp", "log", "power", "sigmoid", "sin", "tanh"};
  return std::ranges::count(kCostly, value->function) > 0;
}

class Recogniser {
 public:
  explicit Recogniser(Lowered& lowered)
      : lowered_(lowered), tensors_(lowered.formulas->tensors), original_count_(tensors_.size()) {}

  Anchors run(bool finds_attention) && {
    const std::vector<bool> is_needed = find_needed(finds_attention);
    for (int id = 0; id < original_count_; ++id) {
      if (is_needed[id]) restate(tensors_.at(id));
    }
    if (anchors_.all.empty()) return {};
    lowered_.rounds_intermediates = true;
    for (Tensor& output : lowered_.outputs) output = without_copy(in_own_order(output));
    for (const auto& [id, successor] : successors_) {
      anchors_.replaced.insert(id);
      if (!lowered_.names.contains(id)) continue;
      // `verify` knows these two orders.
      if (!successor.is_permuted()) lowered_.names.emplace(successor.tensor->id, lowered_.names.at(id));
      if (successor.has_channels_last())
        lowered_.names.emplace(successor.tensor->id, lowered_.names.at(id) + ", channels last");
    }
    for (const auto& [last, attention] : attentions_) {
      for (int id = attention.first_product; id < last && !mixes_axes(attention.score); ++id) {
        if (!is_needed[id] && tensors_.at(id)->formula) anchors_.replaced.insert(id);
      }
    }
    keep_broadcast_tables();
    return std::move(anchors_);
  }

 private:
  /// The tensors that the outputs need. The attentions that are found on the way need no scores.
  std::vector<bool> find_needed(bool finds_attention) {
    const AttentionFinder finder(tensors_);
    std::vector<bool> is_needed(original_count_);
    for (const Tensor output : lowered_.outputs) is_needed[output->id] = true;
    for (int id = original_count_ - 1; id >= 0; --id) {
      if (!is_needed[id] || !tensors_.at(id)->formula) continue;
      std::vector<Value> roots{tensors_.at(id)->formula};
      const auto contraction = as_contraction(tensors_.at(id));
      const bool is_tuned = contraction && has_tuned_kernel(tensors_, *contraction);
      const bool convolves = is_tuned && convolution_in(*contraction) != Convolution::None;
      const bool may_attend = finds_attention && is_tuned && !convolves;
      if (convolves) note_convolution(*contraction);
      if (const auto found = may_attend ? finder.find(*contraction) : std::nullopt) {
        roots = {found->query, found->key, found->value, found->score};
        if (found->key_count) roots.push_back(found->key_count);
        attentions_.emplace(id, *found);
      }
      for (const int read : tensors_in(roots)) is_needed[read] = true;
    }
    return is_needed;
  }

  void note_convolution(const Contraction& convolution) {
    anchors_.convolves = true;
    for (const int image : tensors_in({windows_of(tensors_, convolution)->formula})) images_.insert(image);
  }

  [[nodiscard]] LaidOut current(int id) const {
    const auto found = successors_.find(id);
    return found == successors_.end() ? LaidOut{tensors_.at(id)} : found->second;
  }

  /// The host gets each output with its axes in ONNX's order.
  Tensor in_own_order(Tensor output) {
    const LaidOut latest = current(output->id);
    return latest.is_permuted() ? tensors_.define(output->dtype, output->shape, latest) : latest.tensor;
  }

  [[nodiscard]] Value restated(Value value) const {
    const auto resolve = [&](int id, const Coords& at, Index /*mask*/) {
      return id < 0 ? handed_in(0, at[0]) : current(id)(at);
    };
    return Rewriter({}, resolve)(value);
  }

  /// A tensor's id must be above those that it reads, so whatever follows an anchor is defined again after it.
  void restate(Tensor tensor) {
    if (!tensor->formula) return;
    const auto contraction = as_contraction(tensor);
    const auto follows_anchor = [&](int read) { return successors_.contains(read); };
    Value formula;
    if (const auto attention = attentions_.find(tensor->id); attention != attentions_.end()) {
      formula = add_attention(attention->second, tensor->dtype);
      share_name(tensor, formula);
    } else if (const Value read = contraction ? add_quantised(*contraction) : Value()) {
      formula = read;
      share_name(tensor, formula);
    } else if (contraction && has_tuned_kernel(tensors_, *contraction)) {
      const bool is_depthwise = convolution_in(*contraction) == Convolution::Depthwise;
      formula = is_depthwise ? add_depthwise(*contraction) : add_product(*contraction);
      share_name(tensor, formula);
    } else if (std::ranges::any_of(tensors_in({tensor->formula}), follows_anchor)) {
      formula = restated(tensor->formula);
    }
    if (formula) successors_.emplace(tensor->id, layouts_.define(tensor, formula, images_.contains(tensor->id)));
  }

  /// Returns the anchor's result.
  Tensor add_anchor(DType dtype, const Shape& shape, const decltype(Anchor::work)& work) {
    const Tensor result = anchors_.all.emplace_back(Anchor{tensors_.in_memory(dtype, shape), work}).result;
    if (anchors_.convolves) layouts_.follow(result);
    return result;
  }

  /// The next anchor reads the newest one's result where it lies. Laid out as `tensor` is, it can be checked as that.
  void share_name(Tensor tensor, Value read) {
    const Tensor result = anchors_.all.back().result;
    const bool is_alike = read->kind == Kind::Read && count(result->shape) == count(tensor->shape) &&
                          linearize(read->indices, result->shape) == linearize(axis_vars(tensor->shape), tensor->shape);
    if (is_alike && lowered_.names.contains(tensor->id))
      lowered_.names.emplace(result->id, lowered_.names.at(tensor->id));
  }

  Operand operand(Value read, const Shape& shape, bool may_be_transposed = false) {
    const Operand placed = place_operand(tensors_, restated(read), shape, may_be_transposed);
    anchors_.kept.insert(placed.tensor);
    return placed;
  }

  Value add_product(const Contraction& product) {
    const Tensor old = product.result;
    const MergedAxes merged = merge_axes(old, {product.batch, {}, product.rows, product.columns});
    const auto merging = [&](Value read, VarId depth_axis) {
      Bindings bindings = merged.bindings;
      bindings.emplace(kColumn, Index::var(depth_axis, product.depth));
      return Rewriter(bindings)(read);
    };
    const Value left = merging(product.left, kColumnAxis);
    const Shape left_shape = replaced(merged.shape, kColumnAxis, product.depth);
    Product work{.depth = product.depth, .is_layer = anchors_.convolves};
    if (convolution_in(product) == Convolution::None) {
      work.left = operand(left, left_shape);
    } else {
      const Value windows = Rewriter(bind_axes(left->indices))(skip_windows(product)->formula);
      place_windows(tensors_, restated(windows), left_shape, work);
      if (work.windows) work.lines = find_lines(tensors_, left, std::bind_front(&Recogniser::restated, this));
      // The lines may do without a copy that the windows need, or need one that they do without.
      if (work.lines.pixels && tensors_in({work.lines.pixels}) != tensors_in({work.windows})) work.lines = {};
      for (const int id : work.windows ? tensors_in({work.windows}) : std::vector{work.left.tensor})
        anchors_.kept.insert(id);
    }
    work.right = operand(merging(product.right, kRowAxis), replaced(merged.shape, kRowAxis, product.depth), true);
    return add_anchor(old->dtype, merged.shape, work)(merged.place);
  }

  Value add_depthwise(const Contraction& convolution) {
    const Tensor old = convolution.result;
    const Index channels = old->shape.back();
    const Index channel = Index::var(kColumnAxis, channels);
    const Tensor image = tensors_.at(tensors_in({skip_windows(convolution)->formula}).at(0));
    const Shape sizes = range(image->shape, 1, image.rank() - 1);
    const Coords pixel = delinearize(Index::var(kRowAxis, count(sizes)), sizes);
    const Bindings by_tap{{old.rank() - 1, channel}, {kColumn, Index::var(kRowAxis, convolution.depth)}};
    const Depthwise work{old.size(0), depthwise_axes(tensors_, convolution),
                         operand(image(joined({{Index::var(kBatchAxis, old.size(0))}, pixel, {channel}})),
                                 {old.size(0), 1, count(sizes), channels}),
                         operand(Rewriter(by_tap)(convolution.right), {1, 1, convolution.depth, channels})};
    const MergedAxes merged = merge_axes(old, {{}, {}, axes_between(0, old.rank() - 1), {old.rank() - 1}});
    return add_anchor(old->dtype, merged.shape, work)(merged.place);
  }

  /// The convolution's tensor of windows, which no kernel then computes.
  Tensor skip_windows(const Contraction& convolution) {
    const Tensor windows = windows_of(tensors_, convolution);
    anchors_.replaced.insert({windows->id, current(windows->id).tensor->id});
    return windows;
  }

  Value add_quantised(const Contraction& product) {
    return add_quantised_product(tensors_, product, std::bind_front(&Recogniser::restated, this), anchors_);
  }

  Value add_attention(const AttentionFormula& found, DType dtype) {
    const Shape& shape = found.shape;
    const Index heads = shape[kHeadAxis];
    const Index group = shared_heads(tensors_, restated(found.key), restated(found.value), heads);
    const auto cached = [&](Value read, Index columns) {
      return operand(by_group(read, heads, group), {shape[kBatchAxis], floor_div(heads, group), found.keys, columns});
    };
    Attention work{found.keys,
                   found.head_size,
                   group,
                   operand(found.query, replaced(shape, kColumnAxis, found.head_size)),
                   cached(found.key, found.head_size),
                   cached(found.value, shape[kColumnAxis]),
                   found.zero_rows};
    if (found.key_count) work.key_count = restated(found.key_count);
    scores_.prepare(restated(found.score), replaced(shape, kColumnAxis, found.keys), found.score_type, work);
    return add_anchor(dtype, shape, work)(found.place);
  }

  /// Lowering copies an output that other nodes read, so that they see it unrounded. Here they may see it rounded.
  [[nodiscard]] Tensor without_copy(Tensor output) {
    const Value copied = output->formula;
    if (!copied || copied->kind != Kind::Read || copied->indices != axis_vars(output->shape)) return output;
    const Tensor original = tensors_.at(static_cast<int>(copied->number));
    const bool is_same = original->formula && original->shape == output->shape && original->dtype == output->dtype;
    const auto is_original = [&](Tensor other) { return current(other->id).tensor->id == original->id; };
    return is_same && std::ranges::none_of(lowered_.outputs, is_original) ? original : output;
  }

  /// Whether an index divides a position that spans queries and keys, which may then be as large as all the scores.
  static bool mixes_axes(Value score) {
    bool mixes = false;
    for (const Value value : reachable({score})) {
      for (const Index index : value->indices) {
        for_each_atom(index, [&](const Atom& atom) {
          mixes = mixes || (atom.is_division() && (atom.vars & bit(kColumnAxis)) != 0 && atom.vars != bit(kColumnAxis));
        });
      }
    }
    return mixes;
  }

  /// A table such as a rotary embedding's cosines would otherwise be computed again for each head of each layer.
  void keep_broadcast_tables() {
    std::vector<bool> costs(tensors_.size());
    for (int id = 0; id < tensors_.size(); ++id) {
      const Tensor tensor = tensors_.at(id);
      if (!tensor->formula || anchors_.replaced.contains(id) || tensor->formula->kind == Kind::Reduce) continue;
      VarSet all = 0;
      for (const Index axis : axis_vars(tensor->shape)) all |= axis.vars();
      for (const Value value : reachable({tensor->formula})) {
        const bool reads_costly = value->kind == Kind::Read && costs[value->number];
        const bool is_table = reads_costly && value->vars != all && value->vars != 0;
        if (is_table) anchors_.kept.insert(static_cast<int>(value->number));
        costs[id] = costs[id] || is_costly(value) || (reads_costly && !is_table);
      }
      costs[id] = costs[id] && !anchors_.kept.contains(id);
    }
  }

  Lowered& lowered_;
  Tensors& tensors_;
  int original_count_;
  Anchors anchors_;
  Scores scores_{tensors_, anchors_.kept};
  std::map<int, AttentionFormula> attentions_;  ///< by their second contraction
  std::set<int> images_;                        ///< that convolutions read, whose channels are innermost already
  Layouts layouts_{tensors_};
  std::map<int, LaidOut> successors_;
};

}  // namespace

Anchors recognise(Lowered& lowered, bool finds_attention) { return Recogniser(lowered).run(finds_attention); }

std::vector<int> tensors_read_by(Anchor anchor) {
  std::vector<Value> formulas;
  for (const Value* formula : anchor.formulas()) formulas.push_back(*formula);
  std::vector<int> read = tensors_in(formulas);
  for (const Operand* operand : anchor.operands()) read.push_back(operand->tensor);
  return read;
}

}  // namespace opgraft::compiler
