// The tilings that a product may take, and models of their times that were fitted on an H200.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "compiler/anchors/wgmma_tiling.hpp"

namespace opgraft::compiler {

struct ProductSizes {
  /// What is known of a product in a network with convolutions.
  struct Layer {
    bool gathers = false;
    bool samples = false;            ///< the windows are computed from several pixels each
    bool has_fixed_weights = false;  ///< of a fixed size, and the same for every batch
    int line_channels = 0;           ///< these are from `Product::Lines`, if it has them
    int taps = 1, dilation = 1;
    std::int64_t line_rows = 0;
  };

  std::int64_t batches, rows, depth;
  std::vector<std::int64_t> columns;  ///< of each part
  int streams;
  int interleave;
  int loaded_registers;  ///< that the epilogue's loads take for eight results
  std::optional<Layer> layer{};

  [[nodiscard]] std::int64_t all_rows() const { return batches * rows; }
};

/// They do not depend on the rows.
std::vector<WgmmaTiling> possible_tilings(const ProductSizes& sizes);

/// In microseconds. It is infinite where the tiling cannot take so many rows.
double estimate_time(const WgmmaTiling& tiling, const ProductSizes& sizes);

}  // namespace opgraft::compiler
