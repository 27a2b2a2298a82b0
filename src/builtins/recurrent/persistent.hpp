// The plans that keep R on chip: one product for all the inputs, and then one kernel for all the steps.
#pragma once

#include <string>
#include <vector>

#include "builtins/program_builder.hpp"
#include "builtins/recurrent/layer.hpp"

namespace opgraft::builtins::recurrent {

/// In order of preference, each with a guard. Their labels start with "block", "cluster" or "grid". If `forced` names
/// one of these, it is offered wherever R fits, and not only where it is the fastest.
std::vector<program::Plan> persistent_plans(const Layer& layer, const std::string& forced, ProgramBuilder& builder);

}  // namespace opgraft::builtins::recurrent
