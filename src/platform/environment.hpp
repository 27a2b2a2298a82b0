#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace opgraft::platform {

/// Its value now, which on Windows is turned into UTF-8. `nullopt` when it is not set.
std::optional<std::string> environment_variable(const char* name);

/// The same for a variable that names a file or folder.
inline std::optional<std::filesystem::path> environment_path(const char* name) {
  const std::optional<std::string> value = environment_variable(name);
  if (!value) return std::nullopt;
  return std::u8string(value->begin(), value->end());
}

}  // namespace opgraft::platform
