// The launches that run a network.
#pragma once

#include <cstdint>
#include <vector>

#include "builtins/sparse_conv/network.hpp"

namespace opgraft::builtins::sparse {

/// The input for which the budget of scratch holds.
inline constexpr std::int64_t kTypicalRows = 160'000;

/// The best kernel that a plan uses for convolutions.
enum class Product : std::int32_t { Plain, Mma, Wgmma };  ///< `og::sparse::Layout`

/// That of a layer of this type in such a plan.
Product product_for(DType dtype, Product best);

/// `capacities` are the levels' rows. Output k of the Program is `network.results[k]`.
program::Plan plan_for(const Network& network, const std::vector<Expr>& capacities, Product best,
                       const compiler::Options& options, ProgramBuilder& builder);

}  // namespace opgraft::builtins::sparse
