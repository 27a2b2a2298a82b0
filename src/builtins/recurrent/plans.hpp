// The plans of a recurrent layer besides the persistent ones.
#pragma once

#include <optional>

#include "builtins/program_builder.hpp"
#include "builtins/recurrent/layer.hpp"

namespace opgraft::builtins::recurrent {

/// What multiplies X by W.
enum class Product : std::uint8_t { Own, Library };

/// With its own product it serves every layer, size and device. With cuBLASLt's it serves large calls.
program::Plan plain_plan(const Layer& layer, Product product, ProgramBuilder& builder);

/// The calls on which cuDNN is faster than the plain plan, or nothing if there are none.
std::optional<Expr> where_cudnn_wins(const Layer& layer);

/// Empty for a layer that cuDNN cannot express. It serves the calls that are `wanted` and have something to compute.
std::optional<program::Plan> cudnn_plan(const Layer& layer, const Expr& wanted, ProgramBuilder& builder);

}  // namespace opgraft::builtins::recurrent
