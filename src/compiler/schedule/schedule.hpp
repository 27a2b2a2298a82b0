// Gives a kernel's work to threads. No size need be known: there is one schedule for each class of sizes, and the
// thread counts within a class are computed at launch.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "compiler/fusion/kernel.hpp"

namespace opgraft::compiler {

/// The widest access, and so the alignment that vectorised schedules need of their buffers.
inline constexpr int kVectorBytes = 16;
inline constexpr int kWarp = 32;

/// Each version of a kernel takes time to compile, so plans that seldom run get fewer. `FixedBlocks` is `Scalar`
/// with blocks whose shape depends on no size, for sizes that the host does not know (plan/counted.hpp).
enum class Effort : std::uint8_t { Scalar, FewVersions, AllVersions, FixedBlocks };

struct Schedule {
  /// See kernels/tiles.cuh, rows.cuh and patches.cuh. A functor is given its chunks by a hand-tuned kernel.
  enum class Tile : std::uint8_t { Points, Rows, Patches, Functor };

  Tile tile;
  const char* name;
  Kernel kernel;           ///< with kColumn in terms of kChunk and kLane, and kRow counting groups of `row_lanes`
  int lanes = 1;           ///< columns to a chunk
  int row_lanes = 1;       ///< rows that a thread takes together
  int items = 1;           ///< chunks that a thread takes at a time
  bool ragged = false;     ///< rows may start and end inside a chunk
  bool resident = false;   ///< the threads of a row hold all of it at once
  bool has_spans = false;  ///< loads that are no vectors themselves are picked out of vectors: see `Span`
  Index when = 1;
  Index blocks = 1;
  std::array<Index, 3> threads{1, 1, 1};
  int most_threads = 1024;  ///< in a block, at any size
  Index cluster_log2 = 0;
  Index cluster = 1;
  Index parts = 1;     ///< stretches of a row that go to different blocks
  Index span = 0;      ///< chunks to a part
  Index partials = 0;  ///< elements of scratch for each reduction of a row in parts

  [[nodiscard]] std::string label() const;
};

/// For each launch, exactly one of the schedules applies.
std::vector<Schedule> schedule(const Kernel& kernel, Effort effort);

}  // namespace opgraft::compiler
