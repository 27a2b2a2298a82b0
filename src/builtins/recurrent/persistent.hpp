// The plans that keep R on chip: one product for all the inputs, and then one kernel for all the steps.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "builtins/program_builder.hpp"
#include "builtins/recurrent/layer.hpp"

namespace opgraft::builtins::recurrent {

/// In order of preference, each with a guard. Their labels start with "block", "cluster" or "grid". If `forced` names
/// one of these, it is offered wherever R fits, and not only where it is the fastest.
std::vector<program::Plan> persistent_plans(const Layer& layer, const std::string& forced, ProgramBuilder& builder);

/// The calls with so much arithmetic in each step that a library's product for every step beats these plans, launches
/// and all. Empty if there are none.
std::optional<Expr> where_whole_products_win(const Layer& layer);

}  // namespace opgraft::builtins::recurrent
