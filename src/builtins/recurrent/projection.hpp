// X W^T in float32, for all steps at once, ahead of a kernel that takes the steps on tensor cores or from registers.
#pragma once

#include "builtins/program_builder.hpp"
#include "builtins/recurrent/layer.hpp"
#include "builtins/recurrent/plans.hpp"

namespace opgraft::builtins::recurrent {

/// Adds the step, and returns its result.
program::Buffer add_projection(const Layer& layer, Product product, PlanBuilder& plan, ProgramBuilder& builder);

/// The calls that it can serve.
Expr can_project(const Layer& layer);

}  // namespace opgraft::builtins::recurrent
