// The launches that run a network.
#pragma once

#include <cstdint>
#include <vector>

#include "builtins/sparse_conv/products.hpp"

namespace opgraft::builtins::sparse {

/// The input for which the budget of scratch holds.
inline constexpr std::int64_t kTypicalRows = 160'000;

/// `capacities` are the levels' rows. Output k of the Program is `network.results[k]`.
program::Plan plan_for(const Network& network, const std::vector<Expr>& capacities, Product best,
                       const compiler::Options& options, ProgramBuilder& builder);

}  // namespace opgraft::builtins::sparse
