// Writes a schedule as CUDA source. The hard parts are the headers in kernels/; only what varies is generated.
// No name from the model reaches the source, so equal layers give equal text and are compiled once.
#pragma once

#include <string>
#include <vector>

#include "compiler/emit/parameters.hpp"
#include "compiler/schedule/schedule.hpp"

namespace opgraft::compiler {

struct Emitted {
  std::string source;
  std::vector<program::Step> steps;  ///< launches, with all but their module
};

Emitted emit(const Schedule& schedule, int index_bytes, const Buffers& buffers, HostExprs& host);

}  // namespace opgraft::compiler
