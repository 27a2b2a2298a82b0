#include "compiler/recognise/anchor.hpp"

namespace opgraft::compiler {

bool Anchor::is_matrix_product() const {
  const auto* product = std::get_if<Product>(&work);
  return product != nullptr && !product->windows;
}

std::vector<Operand*> Anchor::operands() {
  if (auto* attention = std::get_if<Attention>(&work)) return {&attention->query, &attention->key, &attention->value};
  if (auto* depthwise = std::get_if<Depthwise>(&work)) return {&depthwise->image, &depthwise->filter};
  if (auto* quantised = std::get_if<QuantisedProduct>(&work)) {
    std::vector all{&quantised->left.operand, &quantised->right.operand};
    for (auto* zero : {&quantised->left_zero.stored, &quantised->right_zero.stored}) {
      if (*zero) all.push_back(&(*zero)->operand);
    }
    if (quantised->blocks) all.push_back(&quantised->blocks->scales.operand);
    return all;
  }
  auto& product = std::get<Product>(work);
  return product.windows ? std::vector{&product.right} : std::vector{&product.left, &product.right};
}

std::vector<Value*> Anchor::formulas() {
  std::vector<Value*> all;
  if (auto* attention = std::get_if<Attention>(&work))
    all = {&attention->score, &attention->state, &attention->key_count};
  if (auto* product = std::get_if<Product>(&work)) all = {&product->windows, &product->lines.pixels};
  std::erase_if(all, [](const Value* formula) { return !*formula; });
  return all;
}

}  // namespace opgraft::compiler
