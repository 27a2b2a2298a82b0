#include "compiler/select/products.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "compiler/ir/attention.hpp"
#include "compiler/ir/quantised.hpp"
#include "compiler/model/work.hpp"

namespace opgraft::compiler {
namespace {

/// The tensor-core kernels move 16 bytes at a time.
constexpr int kVector = 8;
constexpr int kSmallestHead = 16;

bool is_whole_vectors(Index size) { return mod(size, kVector) == 0; }

bool suits_tensor_cores(const AttentionFormula& attention) {
  return std::ranges::all_of(std::array{attention.head_size, attention.shape[kColumnAxis]},
                             [](Index size) { return is_whole_vectors(size) && at_most(kSmallestHead, size) == 1; });
}

bool may_use_tensor_cores(Tensor result, const Options& options) {
  return is_half(result->dtype) || (options.tf32 && result->dtype == DType::Float32);
}

/// Whether the graph has several float32 products, so small that the host takes longer to dispatch them and the grafts
/// between them than they take with no tensor cores. Their weights bound the loss at sizes far above the typical ones.
bool is_bound_by_dispatch(const Model& model) {
  constexpr int kFewestProducts = 4;
  constexpr double kMostTermsEach = 1 << 26;
  constexpr double kMostWeights = 1 << 19;
  int products = 0;
  double terms = 0;
  double weights = 0;
  for (const ModelShapes::NodeFacts& facts : model.shapes.nodes) {
    for (const Contraction& product : facts.contractions) {
      if (product.result->dtype != DType::Float32) continue;
      const Index columns = merge_axes(product.result, {product.columns}).shape[0];
      ++products;
      terms += typical_count(product.result->shape) * typical_count({product.depth});
      weights += typical_count({product.depth, columns});
    }
  }
  return products >= kFewestProducts && terms <= kMostTermsEach * products && weights <= kMostWeights;
}

std::string_view why_left(const Contraction& product, bool is_in_attention, bool takes_float32,
                          const Options& options) {
  if (takes_float32 && product.result->dtype == DType::Float32) return "";
  if (!may_use_tensor_cores(product.result, options))
    return "the host's library is as fast at products that are not in a half type";
  if (is_in_attention) return "";
  const Index columns = merge_axes(product.result, {product.columns}).shape[0];
  if (!is_whole_vectors(product.depth) || !is_whole_vectors(columns))
    return "the host's library is faster at products whose inner size or columns are no multiple of 8";
  return "";
}

/// A graft with such a node has no plan with cuBLASLt, which would store the product before it is scaled.
bool may_overflow_unscaled(const Node& node, const Contraction& product) {
  return node.op_type == "Gemm" && product.result->dtype == DType::Float16 &&
         std::abs(attribute_or(node, "alpha", 1.0)) < 1;
}

bool is_convolution(const Model& model, int at) {
  const Node& node = model.graph.nodes[at];
  return node.domain.empty() && model.shapes.nodes[at].refusal.empty() &&
         (node.op_type == "Conv" || node.op_type == "ConvTranspose" || node.op_type == "DeformConv");
}

Tensor filter_of(const Model& model, int convolution) {
  return model.shapes.tensors.at(model.graph.nodes[convolution].inputs[1]).tensor;
}

void take_stored_order(const Model& model, int anchor, std::vector<ProductRole>& roles) {
  if (const auto from = model.connections.producer(model.graph.nodes[anchor].inputs[1]))
    roles[*from].is_filter = model.graph.nodes[*from].op_type == "Transpose";
}

void take_convolutions(const Model& model, bool takes_float32, std::vector<ProductRole>& roles) {
  for (int at = 0; at < std::ssize(roles); ++at) {
    if (!is_convolution(model, at)) continue;
    const Tensor filter = filter_of(model, at);
    if (!may_use_tensor_cores(filter, model.options) && !(takes_float32 && filter->dtype == DType::Float32)) {
      roles[at] = {"the host's library is faster at convolutions that are not in a half type"};
      continue;
    }
    roles[at] = {.is_anchor = true};
    take_stored_order(model, at, roles);
  }
}

/// The nodes on the paths from `first` to `last`.
std::vector<int> nodes_between(const Model& model, int first, int last) {
  std::set<int> reached{first};
  for (auto at = reached.begin(); at != reached.end() && *at < last; ++at) {
    for (const std::string& name : model.graph.nodes[*at].outputs) {
      for (const int reader : model.connections.consumers(name)) reached.insert(std::min(reader, last));
    }
  }
  return {reached.begin(), reached.end()};
}

}  // namespace

std::vector<ProductRole> find_product_roles(const Model& model, bool is_nested) {
  const bool takes_float32 = is_nested && is_bound_by_dispatch(model);
  const Tensors& tensors = model.shapes.formulas->tensors;
  const AttentionFinder finder(tensors);
  std::vector<ProductRole> roles(model.graph.nodes.size());
  std::map<int, int> node_of;  // by contraction
  std::set<int> attending;
  for (int node = 0; node < std::ssize(roles); ++node) {
    for (const Contraction& product : model.shapes.nodes[node].contractions) {
      node_of.emplace(product.result->id, node);
      const auto attention = may_use_tensor_cores(product.result, model.options) ? finder.find(product) : std::nullopt;
      if (!attention || !suits_tensor_cores(*attention) || !node_of.contains(attention->first_product)) continue;
      attending.insert({attention->first_product, product.result->id});
      for (const int inner : nodes_between(model, node_of.at(attention->first_product), node))
        roles[inner].is_in_attention = true;
    }
  }
  for (int node = 0; node < std::ssize(roles); ++node) {
    for (const Contraction& product : model.shapes.nodes[node].contractions) {
      if (roles[node].why_left.empty() && !is_integer_product(tensors, product))
        roles[node].why_left = why_left(product, attending.contains(product.result->id), takes_float32, model.options);
      if (may_overflow_unscaled(model.graph.nodes[node], product))
        roles[node].why_left = "its product might overflow float16 before alpha scales it down";
      roles[node].is_anchor = roles[node].why_left.empty();
      const bool is_tf32 = model.options.tf32 && product.result->dtype == DType::Float32;
      if (is_tf32 && roles[node].is_anchor && model.graph.nodes[node].op_type == "MatMul")
        take_stored_order(model, node, roles);
    }
  }
  take_convolutions(model, takes_float32, roles);
  return roles;
}

}  // namespace opgraft::compiler
