// The few parts of CUDA C++ that no macro can turn into C++.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace opgraft::emulator {

/// A C++ file that includes the prelude and exports `entry`. Lines keep their numbers.
std::string translate(std::string_view source, const std::string& entry);

/// The most threads that `entry` takes in a block, where its `__launch_bounds__` gives them as a plain number.
std::optional<unsigned> launch_bound(std::string_view source, const std::string& entry);

}  // namespace opgraft::emulator
