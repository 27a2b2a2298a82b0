// Finds how a convolution's kernel reads its windows from the image, so that they never reach memory.
#pragma once

#include <functional>

#include "compiler/recognise/anchor.hpp"

namespace opgraft::compiler {

inline Tensor windows_of(const Tensors& tensors, const Contraction& convolution) {
  return tensors.at(static_cast<int>(convolution.left->number));
}

/// Gives `product` its left operand, which is `windows` over the axes of `shape`. Windows of one pixel each, side by
/// side, are a matrix in memory like any other.
void place_windows(const Tensors& tensors, Value windows, const Shape& shape, Product& product);

/// `read` is a product's left operand, and `restate` gives a formula in terms of the tensors that kernels compute.
Product::Lines find_lines(const Tensors& tensors, Value read, const std::function<Value(Value)>& restate);

/// Recovered from the positions that its windows read.
std::array<Depthwise::Axis, 3> depthwise_axes(const Tensors& tensors, const Contraction& convolution);

}  // namespace opgraft::compiler
