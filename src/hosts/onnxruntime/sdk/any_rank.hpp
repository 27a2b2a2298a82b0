// An operator is made for fixed ranks, but ONNX Runtime often learns them only when it runs, and lets them change.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <vector>

#include "opgraft/operator.hpp"

namespace opgraft::onnxruntime {

using Ranks = std::vector<std::size_t>;
using RankedFactory = std::function<std::unique_ptr<const Operator>(const Ranks&)>;

/// Makes an operator on the first call with each combination of ranks. The one for `declared` is made now, unless that
/// has a 0, which is how the host also reports an unknown rank. The result's signature is `types`, which has no shapes.
std::unique_ptr<const Operator> for_any_rank(Signature types, const Ranks& declared, RankedFactory make);

}  // namespace opgraft::onnxruntime
