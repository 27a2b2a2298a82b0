// Chooses the tiles of kernels/product/with_wgmma.cuh, from a model of its time that was fitted on an H200.
#pragma once

#include <cstdint>
#include <vector>

namespace opgraft::compiler {

struct ProductSizes {
  std::int64_t batches, rows, depth;
  std::vector<std::int64_t> columns;  ///< of each part
  int streams;
  int interleave;
  int loaded_registers;  ///< that the epilogue's loads take for eight results
  bool gathers = false;  ///< the left operand is the windows of a convolution

  [[nodiscard]] std::int64_t all_rows() const { return batches * rows; }
};

/// The fields are those of the kernel's configuration.
struct WgmmaTiling {
  static constexpr int kDepth = 64;
  static constexpr int kGroupRows = 64;

  int rows;
  int width;  ///< the columns of all streams
  int teams;
  int groups;
  int split = 1;
  int box_rows = kGroupRows;

  /// The height of the lowest tile that a block may be handed.
  [[nodiscard]] int unit_rows() const { return kGroupRows * groups; }
  [[nodiscard]] int box_columns(int streams, int interleave) const;
  [[nodiscard]] int threads() const;
  [[nodiscard]] int stages(int streams) const;
  [[nodiscard]] int shared_bytes(int streams) const;
};

struct TilingClass {
  WgmmaTiling tiling;
  std::int64_t most_rows;  ///< in all batches together; the last class has no limit
};

/// A few tilings, each for a run of the `samples`, which grow.
std::vector<TilingClass> choose_tilings(const std::vector<ProductSizes>& samples);

}  // namespace opgraft::compiler
