// The plans of a recurrent layer besides the persistent ones.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "builtins/program_builder.hpp"
#include "builtins/recurrent/layer.hpp"

namespace opgraft::builtins::recurrent {

/// What multiplies X by W.
enum class Product : std::uint8_t { Own, Library };

/// With its own product it serves every layer, size and device. With cuBLASLt's it serves large calls.
program::Plan plain_plan(const Layer& layer, Product product, ProgramBuilder& builder);

/// For half types and large batches, or for any batch if `forced` names them. There are none for some layers.
std::vector<program::Plan> batched_plans(const Layer& layer, const std::string& forced, ProgramBuilder& builder);

/// The calls on which cuDNN, which has a large product for each step, is faster than those.
Expr where_whole_products_beat_bands(const Layer& layer);

/// The calls on which cuDNN is faster than the plain plan, or nothing if there are none.
std::optional<Expr> where_cudnn_wins(const Layer& layer);

/// Empty for a layer that cuDNN cannot express. It serves the calls that are `wanted` and have something to compute.
std::optional<program::Plan> cudnn_plan(const Layer& layer, const Expr& wanted, ProgramBuilder& builder);

}  // namespace opgraft::builtins::recurrent
