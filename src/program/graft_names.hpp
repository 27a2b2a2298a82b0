// How a graft appears in a model. Hosts tell fallback functions apart by op type alone, and ask for our op types
// before they show us the model, so the op types come from a fixed pool.
#pragma once

#include <string>

namespace opgraft::program {

inline constexpr const char* kGraftDomain = "dev.opgraft";
inline constexpr const char* kProgramAttribute = "program";
inline constexpr int kGraftNames = 256;

/// `index` is below `kGraftNames`.
inline std::string graft_name(int index) { return "Graft" + std::to_string(index); }

}  // namespace opgraft::program
