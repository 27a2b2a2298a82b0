// Changes the layout of what a kernel samples at places that data decides.
//
// Sampling an NCHW image at scattered points uses 4 bytes of each sector that it fetches. All channels are sampled at
// the same points, so a copy with the channels innermost turns those loads into whole vectors.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "compiler/fusion/inliner.hpp"
#include "compiler/fusion/kernel.hpp"

namespace opgraft::compiler {

/// Makes the kernel again, with its loads redirected.
using Rebuild = std::function<std::optional<Kernel>(const Inliner::Redirect&)>;

/// `kernel` alone; or also a copy and a kernel that reads it, for the sizes at which those pay.
std::vector<Kernel> with_relayout(const Lowered& lowered, const Kernel& kernel, const Rebuild& rebuild);

}  // namespace opgraft::compiler
