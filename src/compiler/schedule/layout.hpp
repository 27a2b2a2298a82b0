// Recovers the axes of a kernel from its addresses, and tells how its loads and stores lie along them.
//
// Fusion leaves a kernel with flat rows and columns. Wherever an address divides them, there is an axis. Axes that no
// address tells apart stay joined, so a transpose of NCHW has three, whatever its rank.
#pragma once

#include <optional>
#include <vector>

#include "compiler/schedule/access.hpp"

namespace opgraft::compiler {

struct Layout {
  Kernel kernel;  ///< over `axis_vars(shape)`
  Shape shape;
  int row_axes;  ///< the others are the columns

  [[nodiscard]] int rank() const { return static_cast<int>(shape.size()); }
  [[nodiscard]] Index var(int axis) const { return Index::var(axis, shape[axis]); }
  [[nodiscard]] Shape rows() const { return {shape.begin(), shape.begin() + row_axes}; }
  [[nodiscard]] Shape columns() const { return {shape.begin() + row_axes, shape.end()}; }

  /// Axis k of the result is axis `order[k]`, and the first `rows` of them are its rows.
  [[nodiscard]] Layout reordered(const std::vector<int>& order, int rows) const;
  [[nodiscard]] Layout with_last_axes_joined() const;
  /// The kernel with each thread on `row_lanes` rows and `lanes` columns, within the last axis of each.
  [[nodiscard]] Kernel chunked(int row_lanes, int lanes) const;

  /// About how many bytes the access touches.
  [[nodiscard]] double weight(const Access& access) const;
  /// Whether the access moves on by one element along `axis`, for at least half a vector.
  [[nodiscard]] bool runs_along(const Access& access, int axis) const;
  /// Whether it has a run of less than two sectors along `axis`, which the next row goes on with.
  [[nodiscard]] bool abuts_next_row(const Access& access, int axis) const;
  /// How many lanes fill a vector of the widest type that lies along `axis`; 1 if none does.
  [[nodiscard]] int natural_lanes(int axis) const;
  /// The same for the widest type that is loaded for each row and column.
  [[nodiscard]] int lanes_of_loads() const;
};

/// There is always an axis of rows, and one of columns.
Layout find_layout(const Kernel& kernel);

/// A size, with a middling guess for each symbol.
double likely(Index size);

}  // namespace opgraft::compiler
