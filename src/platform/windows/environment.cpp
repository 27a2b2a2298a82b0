#include "platform/environment.hpp"

#include <windows.h>

#include "platform/windows/text.hpp"

namespace opgraft::platform {

// `getenv` reads our C runtime's own copy of the environment, and so would miss what the host has set through another.
std::optional<std::string> environment_variable(const char* name) {
  const std::wstring wide_name = wide(name);
  std::wstring value;
  while (true) {
    SetLastError(ERROR_SUCCESS);
    const DWORD size = GetEnvironmentVariableW(wide_name.c_str(), value.data(), static_cast<DWORD>(value.size()));
    if (size == 0 && GetLastError() == ERROR_ENVVAR_NOT_FOUND) return std::nullopt;
    const bool fitted = size == 0 || size < value.size();
    value.resize(size);
    if (fitted) return utf8(value);
  }
}

}  // namespace opgraft::platform
