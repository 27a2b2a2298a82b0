// TensorRT reserves one workspace for a whole optimisation profile. The largest shapes need not take the most scratch:
// a plan may split few rows over many blocks, and many rows over none.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "hosts/tensorrt/layer.hpp"
#include "program/program.hpp"

namespace opgraft::tensorrt {

/// An engine may run on another GPU than the one that built it, so the bound holds for all up to this size.
inline constexpr std::int64_t kMostMultiprocessors = 256;

/// No plan takes more than this for any shapes in range, at any alignment. `inputs` have the Program's ranks. Throws
/// `Error` when there is no bound in 62 bits.
std::size_t scratch_bound(const program::Program& program, std::span<const ShapeRange> inputs);

}  // namespace opgraft::tensorrt
