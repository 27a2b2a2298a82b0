#include "compiler/select/host_fusions.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "compiler/ops/rules.hpp"

namespace opgraft::compiler {
namespace {

using OpTypes = HostFusions::OpTypes;
using Integers = std::vector<std::int64_t>;

/// Stands for a node that a pattern did not find. Every step from it leads to it again.
constexpr int kNone = -1;

constexpr HostFusion kIntoWeights{"the host folds it into a convolution", true};
constexpr HostFusion kIntoProduct{"the host folds it into a matrix product", true};
constexpr HostFusion kQuantised{"it belongs to a quantised part of the model", true};
constexpr HostFusion kActivation{"alone between the host's convolutions, it would save nothing"};
constexpr HostFusion kBias{"the host adds this bias in its matrix product"};
constexpr HostFusion kAttention{"it is part of a block of attention that the host fuses"};

class Finder {
 public:
  Finder(const Model& model, const HostFusions& host, const std::vector<bool>& is_fixed,
         const std::vector<bool>& is_wanted)
      : model_(model), host_(host), is_fixed_(is_fixed), is_wanted_(is_wanted), found_(model.graph.nodes.size()) {}

  std::vector<HostFusion> run(const std::vector<ProductRole>& products) && {
    // Where the integer products are ours, no pattern is left for the host to match.
    bool takes_integers = false;
    for (int at = 0; at < std::ssize(found_); ++at) {
      for (const Contraction& product : model_.shapes.nodes[at].contractions)
        takes_integers = takes_integers || (products[at].is_anchor && product.result->dtype == DType::Int32);
    }
    for (int at = 0; at < std::ssize(found_); ++at) {
      if (host_.quantised && !takes_integers && is_quantised(node(at))) around_quantised(at);
    }
    between_quantised();
    for (int at = 0; at < std::ssize(found_); ++at) {
      if (is(at, {"Conv"}) && !products[at].is_anchor) around_convolution(at);
      if (is(at, {"MatMul", "Gemm"}) && !products[at].is_anchor) around_product(at);
      if (host_.bert_attention && is(at, {"Softmax"}) && !products[at].is_in_attention) around_attention(at);
      // The host joins the sum that ends a block of attention with the normalisation after it.
      const std::vector<int> norm = normalisation_ending_in(at);
      if (const int sum = norm.empty() ? kNone : before(norm.back(), 0, {"Add"}); is_attention(sum))
        mark(norm, kAttention);
    }
    for (int at = 0; at < std::ssize(found_); ++at) {
      if (!products[at].why_left.empty() && found_[at].reason.empty()) release_bias(at);
    }
    return std::move(found_);
  }

 private:
  [[nodiscard]] const Node& node(int at) const { return model_.graph.nodes[at]; }

  [[nodiscard]] bool is(int at, const OpTypes& op_types) const {
    return at != kNone && node(at).domain.empty() && std::ranges::count(op_types, node(at).op_type) > 0;
  }

  [[nodiscard]] bool is_attention(int at) const { return at != kNone && found_[at].reason == kAttention.reason; }

  [[nodiscard]] std::string input(int at, std::size_t position) const {
    return at != kNone && position < node(at).inputs.size() ? node(at).inputs[position] : "";
  }

  [[nodiscard]] int writer(const std::string& tensor) const {
    return model_.connections.producer(tensor).value_or(kNone);
  }

  [[nodiscard]] int before(int at, std::size_t position, const OpTypes& op_types) const {
    const int from = writer(input(at, position));
    return is(from, op_types) ? from : kNone;
  }

  /// The only reader of the node's result.
  [[nodiscard]] int after(int at, const OpTypes& op_types) const {
    if (at == kNone || node(at).outputs.empty() || model_.connections.is_graph_output(node(at).outputs[0]))
      return kNone;
    const std::vector<int>& readers = model_.connections.consumers(node(at).outputs[0]);
    return readers.size() == 1 && is(readers[0], op_types) ? readers[0] : kNone;
  }

  /// The input of `at` that `from` does not write.
  [[nodiscard]] std::string other_input(int at, int from) const {
    return input(at, writer(input(at, 0)) == from ? 1 : 0);
  }

  [[nodiscard]] bool is_weight(const std::string& tensor) const {
    return model_.graph.constants.contains(tensor) || (writer(tensor) != kNone && is_fixed_[writer(tensor)]);
  }

  [[nodiscard]] std::optional<Shape> shape_of(const std::string& tensor) const {
    const auto found = model_.shapes.tensors.find(tensor);
    return found == model_.shapes.tensors.end() ? std::nullopt : std::optional(found->second.tensor->shape);
  }

  void mark(const std::vector<int>& nodes, const HostFusion& fusion) {
    for (const int at : nodes) {
      if (at != kNone && !found_[at].is_free) found_[at] = fusion;
    }
  }

  /// Marks the nodes that apply weights to the result of `at`, one after another, and returns the last.
  int mark_weighting(int at, const HostFusion& fusion) {
    for (;;) {
      const int next = after(at, host_.into_weights);
      if (next == kNone || !is_weight(other_input(next, at))) return at;
      mark({at = next}, fusion);
    }
  }

  [[nodiscard]] int activation_after(int at) const { return after(at, host_.activations); }

  static bool is_quantised(const Node& node) {
    const std::string& type = node.op_type;
    return type.ends_with("uantizeLinear") || type.starts_with("QLinear") || type.ends_with("Integer");
  }

  void around_quantised(int at) {
    mark({at, is(at, {"QuantizeLinear"}) ? writer(input(at, 0)) : kNone}, kQuantised);
    for (const std::string& tensor : node(at).outputs) {
      for (const int reader : model_.connections.consumers(tensor)) {
        const int scaling = is(reader, {"Cast"}) ? after(reader, {"Mul"}) : kNone;
        mark({reader, scaling}, kQuantised);
        if (scaling != kNone || is(reader, {"Conv", "Gemm", "MatMul"}))
          mark({activation_after(mark_weighting(scaling != kNone ? scaling : reader, kQuantised))}, kQuantised);
      }
    }
  }

  /// Hosts match whole patterns from one quantised tensor to the next.
  void between_quantised() {
    const auto could_graft = [&](int at) { return model_.shapes.nodes[at].refusal.empty(); };
    const auto is_marked = [&](int at) { return at != kNone && found_[at].reason == kQuantised.reason; };
    std::vector<bool> follows(found_.size());
    for (int at = 0; at < std::ssize(found_); ++at) {
      follows[at] = could_graft(at) && std::ranges::any_of(node(at).inputs, [&](const std::string& tensor) {
                      return is_marked(writer(tensor)) || (writer(tensor) != kNone && follows[writer(tensor)]);
                    });
    }
    for (int at = static_cast<int>(found_.size()) - 1; at >= 0; --at) {
      for (const std::string& tensor : node(at).inputs) {
        const int from = writer(tensor);
        if (is_marked(at) && could_graft(at) && from != kNone && follows[from]) mark({from}, kQuantised);
      }
    }
  }

  void around_convolution(int conv) {
    const int pad = host_.padding ? before(conv, 0, {"Pad"}) : kNone;
    if (after(pad, {"Conv"}) == conv && (node(pad).inputs.size() == 1 || is_weight(input(pad, 1)))) {
      if (attribute_or<std::string>(node(pad), "mode", "constant") == "constant") mark({pad}, kIntoWeights);
    }
    const int activation = activation_after(mark_weighting(conv, kIntoWeights));
    if (after(activation, {"Conv"}) != kNone) mark({activation}, kActivation);
  }

  void around_product(int product) {
    const int bias = host_.biases ? bias_after(product) : kNone;
    mark({bias}, kBias);
    const bool is_gemm = bias != kNone || is(product, {"Gemm"});
    if (const int scale = after(product, host_.product_scales); !is_gemm && scaled_input(scale))
      mark({scale}, kIntoProduct);
    for (const std::size_t position : {0, 1}) {
      int from = writer(input(product, position));
      if (after(from, {"Gemm", "MatMul"}) != product) continue;
      if (const auto scaled = is_gemm ? std::nullopt : scaled_input(from)) {
        const int scale = std::exchange(from, writer(*scaled));
        const bool swaps = after(from, host_.product_scales) == scale && swaps_last_axes(from, false);
        // After arithmetic of ours it is just as free, and may be the end of a formula such as GELU.
        if (swaps || !is(from, {"Add", "Div", "Mul", "Sub"}) || !found_[from].reason.empty())
          mark({scale}, kIntoProduct);
        if (!swaps) continue;
      }
      if (swaps_last_axes(from, is_gemm)) mark({from}, kIntoProduct);
    }
  }

  /// The host makes a Gemm of the two, for which the product must be a matrix, or have fixed sizes to reshape by.
  [[nodiscard]] int bias_after(int product) const {
    const int sum = is(product, {"MatMul"}) ? after(product, {"Add"}) : kNone;
    const auto rows = shape_of(input(product, 0));
    const auto matrix = shape_of(input(product, 1));
    const auto bias = shape_of(other_input(sum, product));
    if (!rows || !matrix || !bias || matrix->size() != 2) return kNone;
    const bool is_matrix = rows->size() == 2;
    const bool is_bias = *bias == Shape{matrix->back()} || (is_matrix && *bias == Shape{1, matrix->back()});
    const bool is_static = std::ranges::all_of(*rows, [](Index size) { return size.constant().has_value(); });
    return is_bias && (is_matrix || is_static) ? sum : kNone;
  }

  /// Where the host would launch a kernel for the bias of `product`, and a graft can follow, that gets the bias and the
  /// nodes that the host would have made part of it. In a half type the sum would be rounded once more.
  void release_bias(int product) {
    const bool is_matmul = is(product, {"MatMul"});
    if (!is(product, host_.separate_biases) && !(is_matmul && std::ranges::count(host_.separate_biases, "Gemm") > 0))
      return;
    if (model_.shapes.tensors.at(node(product).outputs[0]).tensor->dtype != DType::Float32) return;
    const bool has_bias = !input(product, 2).empty();
    if (has_bias && !is_detachable(product)) return;

    std::vector<int> released;
    int last = product;
    for (int next = kNone; (next = after(last, host_.into_weights)) != kNone && is_wanted_[next]; last = next) {
      if (found_[next].reason != kIntoWeights.reason && found_[next].reason != kBias.reason) break;
      released.push_back(next);
    }
    const auto shifts = [&](int at) { return !is(at, {"Mul"}); };
    if (!has_bias && std::ranges::none_of(released, shifts)) return;
    const int reader = first_to_compute(last);
    if (reader == kNone || !(found_[reader].reason.empty() || found_[reader].reason == kActivation.reason)) return;
    released.push_back(reader);
    for (const int at : released) found_[at] = {};
    found_[product].yields_bias = has_bias;
  }

  /// Whether an Add of the third input is the same at all sizes, and refuses no fewer.
  [[nodiscard]] bool is_detachable(int product) const {
    constexpr int kGemmNeedsNoBias = 11;
    const auto& constants = model_.graph.constants;
    const auto bias = constants.find(input(product, 2));
    if (bias == constants.end() || bias->second.shape.size() != 1 || !constants.contains(input(product, 1)))
      return false;
    return !is(product, {"Gemm"}) ||
           (model_.graph.opset >= kGemmNeedsNoBias && attribute_or(node(product), "beta", 1.0) == 1);
  }

  /// The first node that needs the elements of the node's result, past any views, if all of those are wanted.
  [[nodiscard]] int first_to_compute(int at) const {
    do {
      const std::vector<int>& readers = model_.connections.consumers(node(at).outputs[0]);
      const auto first = std::ranges::find_if(readers, [&](int reader) { return !is(reader, {"Shape", "Size"}); });
      if (first == readers.end() || !is_wanted_[*first]) return kNone;
      at = *first;
    } while (is_view(node(at)) && found_[at].reason.empty());
    return at;
  }

  /// The tensor that the node multiplies or divides by one fixed number, if it does.
  [[nodiscard]] std::optional<std::string> scaled_input(int at) const {
    const auto is_number = [&](const std::string& tensor) {
      const auto shape = shape_of(tensor);
      return is_weight(tensor) && shape && (shape->empty() || *shape == Shape{1});
    };
    if (!is(at, host_.product_scales)) return std::nullopt;
    if (is_number(input(at, 1))) return input(at, 0);
    if (is(at, {"Mul"}) && is_number(input(at, 0))) return input(at, 1);
    return std::nullopt;
  }

  [[nodiscard]] bool swaps_last_axes(int at, bool only_matrices) const {
    const auto shape = host_.transposes && is(at, {"Transpose"}) ? shape_of(input(at, 0)) : std::nullopt;
    if (!shape || shape->size() < 2 || (only_matrices && shape->size() > 2)) return false;
    if (!node(at).attributes.contains("perm")) return shape->size() == 2;
    Integers swapped(shape->size());
    std::iota(swapped.begin(), swapped.end(), 0);
    std::swap(swapped[swapped.size() - 2], swapped.back());
    return attribute_or(node(at), "perm", Integers()) == swapped;
  }

  /// The nodes of a layer normalisation, spelled out or not. The last of them reads its input first.
  [[nodiscard]] std::vector<int> normalisation_ending_in(int at) const {
    if (is(at, {"LayerNormalization"})) return {at};
    const int gain = is(at, {"Add"}) ? before(at, 0, {"Mul"}) : kNone;
    const int quotient = before(gain, 0, {"Div"});
    const int root = before(quotient, 1, {"Sqrt"});
    const int padded = before(root, 0, {"Add"});
    const int variance = before(padded, 0, {"ReduceMean"});
    const int square = before(variance, 0, {"Pow"});
    const int centred = before(square, 0, {"Sub"});
    const int mean = before(centred, 1, {"ReduceMean"});
    if (mean == kNone) return {};
    return {at, gain, quotient, before(quotient, 0, {"Sub"}), root, padded, variance, square, centred, mean};
  }

  /// The nodes from a Transpose back to the product that makes queries, keys or values.
  [[nodiscard]] std::vector<int> projection(int transpose) const {
    const int heads = before(transpose, 0, {"Reshape"});
    const int bias = before(heads, 0, {"Add"});
    return {transpose, heads, bias, before(bias, 0, {"MatMul"})};
  }

  /// The block of BERT or DistilBERT. The host is strict about the order of each node's inputs, and so is this.
  void around_attention(int softmax) {
    std::vector<int> block{softmax};
    const auto take = [&](int at) { return block.emplace_back(at); };
    int scores = kNone;
    int queries = kNone;
    if (const int masked = before(softmax, 0, {"Add"}); masked != kNone) {
      scores = before(take(before(take(masked), 0, {"Div"})), 0, {"MatMul"});
      queries = before(scores, 0, {"Transpose"});
      int mask = take(before(take(before(masked, 1, {"Mul"})), 0, {"Sub"}));
      const int cast = before(mask, 1, {"Cast"});
      mask = cast == kNone ? before(mask, 1, {"Unsqueeze"}) : before(take(cast), 0, {"Unsqueeze"});
      take(before(take(mask), 0, {"Unsqueeze"}));
    } else {
      const int where = take(before(softmax, 0, {"Where"}));
      scores = before(where, 2, {"MatMul"});
      queries = before(take(before(scores, 0, {"Div"})), 0, {"Transpose"});
      take(before(take(before(take(before(where, 0, {"Expand"})), 0, {"Reshape"})), 0, {"Equal"}));
    }
    const int context = after(softmax, {"MatMul"});
    const int output = after(take(after(take(after(context, {"Transpose"})), {"Reshape"})), {"MatMul"});
    const int bias = take(after(output, {"Add"}));
    const int residual = take(after(bias, {"Add"}));
    const std::string source = input(projection(queries).back(), 0);
    for (const int transpose : {queries, before(scores, 1, {"Transpose"}), before(context, 1, {"Transpose"})}) {
      const std::vector<int> nodes = projection(transpose);
      if (input(nodes.back(), 0) != source) return;
      block.insert(block.end(), nodes.begin(), nodes.end());
    }
    const std::vector<int> norm = normalisation_ending_in(writer(source));
    if (std::ranges::count(block, kNone) > 0 || norm.empty()) return;
    if (before(bias, 0, {"MatMul"}) != output || input(residual, 1) != source) return;
    mark(block, kAttention);
    mark(norm, kAttention);
    mark({before(norm.back(), 0, {"Add"})}, kAttention);
  }

  const Model& model_;
  const HostFusions& host_;
  const std::vector<bool>& is_fixed_;
  const std::vector<bool>& is_wanted_;
  std::vector<HostFusion> found_;
};

}  // namespace

std::vector<HostFusion> find_host_fusions(const Model& model, const HostFusions& host,
                                          const std::vector<bool>& is_fixed, const std::vector<bool>& is_wanted,
                                          const std::vector<ProductRole>& products) {
  return Finder(model, host, is_fixed, is_wanted).run(products);
}

}  // namespace opgraft::compiler
