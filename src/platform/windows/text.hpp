// Our strings are UTF-8. Windows' narrow functions would read them in the user's code page, so only the wide ones
// serve.
#pragma once

#include <windows.h>

#include <string>
#include <string_view>

namespace opgraft::platform {

inline std::wstring wide(std::string_view text) {
  const auto convert = [&](wchar_t* target, std::size_t room) {
    return MultiByteToWideChar(CP_UTF8, 0, text.data(), static_cast<int>(text.size()), target, static_cast<int>(room));
  };
  std::wstring result(convert(nullptr, 0), L'\0');
  convert(result.data(), result.size());
  return result;
}

inline std::string utf8(std::wstring_view text) {
  const auto convert = [&](char* target, std::size_t room) {
    return WideCharToMultiByte(CP_UTF8, 0, text.data(), static_cast<int>(text.size()), target, static_cast<int>(room),
                               nullptr, nullptr);
  };
  std::string result(convert(nullptr, 0), '\0');
  convert(result.data(), result.size());
  return result;
}

}  // namespace opgraft::platform
