// Gives a kernel's work to threads. No size need be known: there is one schedule for each class of sizes, and the
// thread counts within a class are computed at launch.
#pragma once

#include <string>
#include <vector>

#include "compiler/fusion/kernel.hpp"

namespace opgraft::compiler {

/// The widest access, and so the alignment that vectorised schedules need of their buffers.
inline constexpr int kVectorBytes = 16;
/// In a block. It is also the launch bound of a kernel whose block size is chosen at launch.
inline constexpr int kMaxThreads = 1024;

struct Schedule {
  /// See kernels/tiles.cuh.
  enum class Tile : std::uint8_t { Points, Rows, Columns };

  Tile tile;
  Kernel kernel;          ///< with kColumn in terms of kChunk and kLane
  int lanes = 1;          ///< columns to a chunk
  int items = 1;          ///< chunks that a thread takes at a time
  bool ragged = false;    ///< rows may start and end inside a chunk
  bool resident = false;  ///< the threads of a row hold all of it at once
  Index when = 1;
  Index blocks = 1;
  Index threads_x = 1;
  Index threads_y = 1;
  Index cluster_log2 = 0;
  Index cluster = 1;

  [[nodiscard]] std::string label() const;
};

/// For each launch, exactly one of the schedules applies.
std::vector<Schedule> schedule(const Kernel& kernel, bool vectorize);

// One for each kind of kernel. The first whose `when` holds applies, and the last always does.
std::vector<Schedule> schedule_points(const Kernel& kernel, bool vectorize);
std::vector<Schedule> schedule_rows(const Kernel& kernel, bool vectorize);

}  // namespace opgraft::compiler
