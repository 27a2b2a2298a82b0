// The plans of a recurrent layer besides the persistent ones.
#pragma once

#include <optional>

#include "builtins/program_builder.hpp"
#include "builtins/recurrent/layer.hpp"

namespace opgraft::builtins::recurrent {

/// Serves every layer, size and device.
program::Plan plain_plan(const Layer& layer, ProgramBuilder& builder);

/// The calls on which cuDNN is faster than the plain plan, or nothing if there are none.
std::optional<Expr> where_cudnn_wins(const Layer& layer);

/// Empty for a layer that cuDNN cannot express. It serves the calls that are `wanted` and have something to compute.
std::optional<program::Plan> cudnn_plan(const Layer& layer, const Expr& wanted, ProgramBuilder& builder);

}  // namespace opgraft::builtins::recurrent
