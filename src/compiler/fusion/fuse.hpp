// Decides which tensors reach memory, and which share a kernel.
//
// Every formula is inlined into its readers unless that would repeat much work: a reduction is kept only where its
// rows are the kernel's rows, and a tensor that is read at many different places is computed once.
#pragma once

#include <functional>
#include <vector>

#include "compiler/fusion/kernel.hpp"
#include "compiler/lower/lower.hpp"

namespace opgraft::compiler {

struct Fusing {
  bool may_copy = false;  ///< some kernels may only prepare copies: see relayout.hpp
  /// Tells the products that a library computes, which therefore get no epilogue but a bias.
  std::function<bool(const Anchor&)> is_for_library = [](const Anchor&) { return false; };
};

/// In the order in which they must run.
std::vector<AnyKernel> fuse(const Lowered& lowered, const Anchors& anchors, const Fusing& fusing);

}  // namespace opgraft::compiler
