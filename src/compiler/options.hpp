// What the user may say about a build, besides which nodes it grafts.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace opgraft::compiler {

struct Options {
  bool tf32 = false;                       ///< float32 products may round their operands to TF32
  std::string plan{};                      ///< grafts keep only the plans whose label starts with this
  std::optional<std::int64_t> capacity{};  ///< the most rows of a sparse tensor
  bool for_tensorrt = false;
};

}  // namespace opgraft::compiler
