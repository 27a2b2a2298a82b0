// How a layer's R is spread over the registers of a team of blocks. kernels/recurrent/team.cuh is the device's side.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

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
};

/// Every team of that reach that holds R, from the largest, which has the shortest step, to the smallest, of which the
/// GPU holds the most.
std::vector<Placement> placements(const Layer& layer, Reach reach);

inline bool uses_tensor_cores(const Layer& layer) { return layer.tf32 || layer.dtype != DType::Float32; }

}  // namespace opgraft::builtins::recurrent
