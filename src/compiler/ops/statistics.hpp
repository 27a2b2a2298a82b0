// Reductions over some axes of a shape, as the building block of Reduce*, Softmax and the normalisations.
#pragma once

#include "compiler/ops/op.hpp"

namespace opgraft::compiler {

class Statistics {
 public:
  Statistics(Op& op, Shape shape, Axes axes);

  /// How many elements go into each result.
  [[nodiscard]] Index extent() const { return count(reduced_); }
  /// The whole shape, with 1 for each reduced axis.
  [[nodiscard]] const Shape& kept_shape() const { return kept_; }
  /// The same without those axes.
  [[nodiscard]] Shape dropped_shape() const;

  // Each of these gives a formula over the whole shape, which is the same all along the reduced axes.
  Tensors::Formula reduce(Function function, const Tensors::Formula& element);
  Tensors::Formula mean(const Tensors::Formula& element);
  /// From centred values, so that a large mean does not cancel it.
  Tensors::Formula variance(const Tensors::Formula& element, const Tensors::Formula& mean);

 private:
  Op& op_;
  Axes axes_;
  Shape kept_;
  Shape reduced_;
};

}  // namespace opgraft::compiler
