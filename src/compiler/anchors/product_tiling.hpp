// Chooses the tiles of kernels/product/with_wgmma.cuh for each class of sizes.
#pragma once

#include <cstdint>
#include <vector>

#include "compiler/anchors/tiling_costs.hpp"

namespace opgraft::compiler {

struct TilingClass {
  WgmmaTiling tiling;
  std::int64_t most_rows;  ///< in all batches together; the last class has no limit
};

/// A few tilings, each for a run of the `samples`, which grow.
std::vector<TilingClass> choose_tilings(const std::vector<ProductSizes>& samples);

}  // namespace opgraft::compiler
