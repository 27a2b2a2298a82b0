// What the operators that look at a neighbourhood of each position share.
#pragma once

#include "compiler/ops/rules.hpp"

namespace opgraft::compiler {

/// A kernel that slides over the axes from 2 on: the attributes of convolutions, pools and their inverses.
class Windows {
 public:
  Windows(Op& op, Shape kernel);

  [[nodiscard]] int rank() const { return static_cast<int>(kernel_.size()); }
  [[nodiscard]] const Shape& kernel() const { return kernel_; }
  [[nodiscard]] bool keeps_size() const { return auto_pad_.starts_with("SAME"); }
  [[nodiscard]] Index stride(int axis) const { return strides_.at(axis); }
  [[nodiscard]] Index dilation(int axis) const { return dilations_.at(axis); }
  [[nodiscard]] Index reach(int axis) const { return (kernel_.at(axis) - 1) * dilation(axis) + 1; }
  /// Whether the odd element of padding that follows from a size goes to the end.
  [[nodiscard]] bool pads_end_more() const { return auto_pad_ == "SAME_UPPER"; }
  /// The padding on each side of an axis of `size`.
  [[nodiscard]] Index before(int axis, Index size) const;
  [[nodiscard]] Index after(int axis, Index size) const { return padding(axis, size) - before(axis, size); }
  /// The window's reach, less the padding that is given for both sides.
  [[nodiscard]] Index overhang(int axis) const { return reach(axis) - pads_.at(axis) - pads_.at(axis + rank()); }
  /// How many windows there are along an axis of `size`.
  [[nodiscard]] Index steps(int axis, Index size) const;
  /// Whether a host, or ONNX's shape inference, may count them differently.
  [[nodiscard]] bool is_disputed(int axis, Index size) const;

 private:
  [[nodiscard]] Index padding(int axis, Index size) const;

  Shape kernel_;
  Shape strides_;
  Shape dilations_;
  Shape pads_;
  std::string auto_pad_;
  bool rounds_up_;
};

using Tap = std::function<Value(const Coords& at, Index tap)>;

/// For each position of `shape`, `function` over `taps` elements. A few are written out, which needs no reduction.
Tensor combine_taps(Op& op, Function function, const Shape& shape, Index taps, const Tap& element);

void add_convolution_rules(Rules& rules);

}  // namespace opgraft::compiler
