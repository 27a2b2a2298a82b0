// Keeps channels innermost from one convolution to the next.
//
// A convolution reads and writes [image, position..., channel], and ONNX puts the channel second. Without this, every
// layer would transpose twice. No operator is listed: a tensor that reads an anchor's result, or another such tensor,
// gets as its last axes those that move along the channels of what it reads.
#pragma once

#include <map>
#include <vector>

#include "compiler/ir/tensor.hpp"

namespace opgraft::compiler {

/// A tensor that holds another's elements, perhaps with the axes in another order.
struct LaidOut {
  Tensor tensor;
  std::vector<int> order{};  ///< its axis k is the other's axis `order[k]`. Empty if they are alike

  [[nodiscard]] bool is_permuted() const { return !order.empty(); }
  /// Whether the second axis has become the last, and no other has moved.
  [[nodiscard]] bool has_channels_last() const;
  /// The element at the other's coordinates.
  Value operator()(const Coords& at) const;
};

class Layouts {
 public:
  explicit Layouts(Tensors& tensors) : tensors_(tensors) {}

  /// Has the readers of `tensor` keep its last axis innermost.
  void follow(Tensor tensor);
  /// Defines a tensor with the elements of `model`, which are `formula` over its axes.
  LaidOut define(Tensor model, Value formula, bool keeps_order);

 private:
  /// The channel of the followed tensor that `formula` reads most of.
  [[nodiscard]] Index channel_in(Value formula) const;

  Tensors& tensors_;
  std::map<int, Index> channels_;  ///< of each followed tensor, in terms of its axes
};

}  // namespace opgraft::compiler
