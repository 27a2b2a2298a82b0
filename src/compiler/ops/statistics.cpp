#include "compiler/ops/statistics.hpp"

#include <algorithm>
#include <utility>

namespace opgraft::compiler {

Statistics::Statistics(Op& op, Shape shape, Axes axes) : op_(op), axes_(std::move(axes)), kept_(std::move(shape)) {
  std::ranges::sort(axes_);
  for (const int axis : axes_) reduced_.push_back(std::exchange(kept_[axis], 1));
}

Shape Statistics::dropped_shape() const {
  Shape shape = kept_;
  for (auto axis = axes_.rbegin(); axis != axes_.rend(); ++axis) shape.erase(shape.begin() + *axis);
  return shape;
}

Tensors::Formula Statistics::reduce(Function function, const Tensors::Formula& element) {
  Coords at = axis_vars(kept_);
  const Coords along = delinearize(Index::var(kColumn, extent()), reduced_);
  for (std::size_t k = 0; k < axes_.size(); ++k) at[axes_[k]] = along[k];
  const Value total = compiler::reduce(function, extent(), element(at));
  const Tensor result = op_.define(total->dtype, kept_, [&](const Coords&) { return total; });
  return [result, axes = axes_](Coords coords) {
    for (const int axis : axes) coords[axis] = 0;
    return result(coords);
  };
}

Tensors::Formula Statistics::mean(const Tensors::Formula& element) {
  return [sum = reduce("add", element), length = position(extent())](const Coords& at) {
    return sum(at) / cast(length, sum(at)->dtype);
  };
}

Tensors::Formula Statistics::variance(const Tensors::Formula& element, const Tensors::Formula& mean) {
  return this->mean([&](const Coords& at) {
    const Value centred = element(at) - mean(at);
    return centred * centred;
  });
}

}  // namespace opgraft::compiler
