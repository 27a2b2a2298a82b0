// Simplifies scalar functions as they are built.
//
// Arithmetic on sizes has to become an Index here, or a Reshape that is fed by Shape, Gather and Concat would need
// its target read back from the GPU.
#pragma once

#include "compiler/ir/value.hpp"

namespace opgraft::compiler {

/// A simpler value for an Apply node, or none.
Value fold(const ValueNode& node);

/// As `as_size`, but also through a cast to int32 and through floats, such as int(floor(float(n) * 0.5)).
/// `exact` is multiplied by the truth that nothing was rounded or wrapped on the way.
std::optional<Index> as_size_when_exact(Value value, Index& exact);

}  // namespace opgraft::compiler
