// Has the kernels that compute the pieces of a Concat along the innermost axis store them straight into it.
//
// A piece that is in memory anyway becomes some columns of the Concat's rows, for its other readers too. The Concat's
// own kernel is left with the rest, such as an image that it resizes on the way.
#pragma once

#include <set>
#include <vector>

#include "compiler/fusion/kernel.hpp"
#include "compiler/lower/lower.hpp"

namespace opgraft::compiler {

/// The tensors of `pinned` stay where they are.
void write_into_concats(const Lowered& lowered, const std::set<int>& pinned, std::vector<AnyKernel>& kernels);

}  // namespace opgraft::compiler
