// The tiles of kernels/product/with_wgmma.cuh, and the shared memory that they take.
#pragma once

namespace opgraft::compiler {

/// The fields are those of the kernel's configuration.
struct WgmmaTiling {
  static constexpr int kGroupRows = 64;
  static constexpr int kPatchColumns = 32;

  int rows;
  int width;  ///< the columns of all streams
  int teams;
  int groups;
  int split = 1;
  int box_rows = kGroupRows;
  int depth = 64;  ///< in 16-bit pieces
  int taps = 1;
  int dilation = 1;
  int slots = 0;
  int gatherers = 0;
  int most_kilobytes = 227;

  /// The height of the lowest tile that a block may be handed.
  [[nodiscard]] int unit_rows() const { return kGroupRows * groups; }
  [[nodiscard]] int halo() const { return (taps - 1) * dilation; }
  /// The rows of A that each gathering thread has.
  [[nodiscard]] int passes() const;
  [[nodiscard]] int slot_bytes() const { return taps * width * depth * 2; }
  [[nodiscard]] int box_columns(int streams, int interleave) const;
  [[nodiscard]] int threads() const;
  [[nodiscard]] int stages(int streams) const;
  [[nodiscard]] int shared_bytes(int streams) const;
};

}  // namespace opgraft::compiler
