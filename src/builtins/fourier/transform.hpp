// A DFT or an STFT, as kernels/fourier/ends.cuh sees it.
#pragma once

#include <cstdint>
#include <optional>

#include "builtins/node_reading.hpp"
#include "builtins/program_builder.hpp"

namespace opgraft::builtins::fourier {

/// Its phases and its chirp's length fit 32 bits.
inline constexpr std::int64_t kLongest = std::int64_t{1} << 29;

struct Transform {
  DType dtype;
  int components;  ///< of the input
  bool is_inverse, is_one_sided, is_framed;
  program::Buffer signal;
  std::optional<program::Buffer> window{};
  program::Buffer result{};
  Expr outer = 1, inner = 1, given = 0, hop = 0;
  Expr length = 0;
};

program::Plan plan_of(const Transform& transform, ProgramBuilder& builder);

}  // namespace opgraft::builtins::fourier
