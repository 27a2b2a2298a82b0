// The same elements under other coordinates. None of these costs anything once it is fused.
#pragma once

#include "compiler/ops/op.hpp"

namespace opgraft::compiler {

inline Tensor reshaped(Op& op, Tensor x, const Shape& shape) {
  return op.define(x->dtype, shape, [&](const Coords& at) { return x(delinearize(linearize(at, shape), x->shape)); });
}

/// Axis k of the result is axis `order[k]` of `x`.
inline Tensor transposed(Op& op, Tensor x, const Axes& order) {
  Shape shape;
  for (const int axis : order) shape.push_back(x.size(axis));
  return op.define(x->dtype, shape, [&](const Coords& at) {
    Coords source(at.size());
    for (std::size_t axis = 0; axis < at.size(); ++axis) source[order[axis]] = at[axis];
    return x(source);
  });
}

}  // namespace opgraft::compiler
