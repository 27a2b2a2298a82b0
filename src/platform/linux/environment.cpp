#include "platform/environment.hpp"

#include <cstdlib>

namespace opgraft::platform {

std::optional<std::string> environment_variable(const char* name) {
  const char* const value = std::getenv(name);
  if (value == nullptr) return std::nullopt;
  return value;
}

}  // namespace opgraft::platform
