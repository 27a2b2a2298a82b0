// Writes updates into a copy of a tensor.
#pragma once

#include "compiler/ops/op.hpp"

namespace opgraft::compiler {

/// The row-major offset, within the axes that updates do not share with the data, at which update `at` lands.
using Target = std::function<Index(const Coords& at)>;

/// `data` with `updates` in their places. Both end in the same `slice_rank` axes, and `target` is over the axes before
/// those. Where updates meet, the last one stays, as it does in a loop on a CPU.
Tensor placed(Op& op, Tensor data, Tensor updates, const Target& target, int slice_rank = 0);

}  // namespace opgraft::compiler
