// Runs an SDK library's operators outside any host. Only C crosses the boundary, so its compiler need not be ours.
#pragma once

#include <filesystem>
#include <vector>

#include "sdk/op_type.hpp"

namespace opgraft::sdk {

/// The library stays loaded for good. Throws `Error` for a file that is not an SDK library of a version that we know.
std::vector<OpType> load_library(const std::filesystem::path& path);

}  // namespace opgraft::sdk
