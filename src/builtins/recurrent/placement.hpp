// How a layer's R is spread over the registers of a team of blocks. kernels/recurrent/team.cuh is the device's side.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "builtins/recurrent/layer.hpp"

namespace opgraft::builtins::recurrent {

/// How far the state must travel to reach the whole team.
enum class Reach : std::uint8_t { Block, Cluster, Grid };

struct Placement {
  Reach reach;
  bool tensor_cores;
  int units;   ///< of a block
  int blocks;  ///< of a team
  int warps;
  int splits;     ///< of R's columns among the warps
  int groups;     ///< of 64 bytes of a row, in each split
  int registers;  ///< that a thread's weights take
  int sequences;  ///< the most that a team takes at once
  int state_stride;
  int sum_stride;
  int shared_bytes;

  [[nodiscard]] int threads() const { return 32 * warps; }
  /// As `struct Placement`, for the kernel's templates.
  [[nodiscard]] std::string source() const;

  bool operator==(const Placement&) const = default;
};

/// The largest team has the shortest step. The smallest leaves room for the most teams. Both are empty if R does not
/// fit in any team of that reach.
std::optional<Placement> largest_team(const Layer& layer, Reach reach);
std::optional<Placement> smallest_team(const Layer& layer, Reach reach);

inline bool uses_tensor_cores(const Layer& layer) { return layer.tf32 || layer.dtype != DType::Float32; }

}  // namespace opgraft::builtins::recurrent
