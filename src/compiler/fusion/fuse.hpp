// Decides which tensors reach memory, and which share a kernel.
//
// Every formula is inlined into its readers unless that would repeat much work: a reduction is kept only where its
// rows are the kernel's rows, and a tensor that is read at many different places is computed once.
#pragma once

#include <vector>

#include "compiler/fusion/kernel.hpp"
#include "compiler/lower/lower.hpp"

namespace opgraft::compiler {

/// In the order in which they must run. With `may_copy`, some only prepare copies: see relayout.hpp.
std::vector<Kernel> fuse(const Lowered& lowered, bool may_copy = false);

}  // namespace opgraft::compiler
