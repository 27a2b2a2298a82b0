#include "platform/shared_library.hpp"

#include <windows.h>

#include <sstream>
#include <string>
#include <system_error>

#include "opgraft/error.hpp"
#include "platform/environment.hpp"
#include "platform/windows/text.hpp"

namespace opgraft::platform {
namespace {

/// For an absolute path: what the library itself needs may lie beside it.
constexpr DWORD kWithItsFolder = LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR | LOAD_LIBRARY_SEARCH_DEFAULT_DIRS;

/// Any of the LOAD_LIBRARY_SEARCH flags replaces the standard search, which takes in the current folder.
HMODULE load(const std::filesystem::path& file, DWORD search) {
  DWORD previous_mode = 0;
  SetThreadErrorMode(SEM_FAILCRITICALERRORS, &previous_mode);  // or a damaged file opens a dialog
  const HMODULE module = LoadLibraryExW(file.c_str(), nullptr, search);
  const DWORD error = GetLastError();
  SetThreadErrorMode(previous_mode, nullptr);
  SetLastError(error);
  return module;
}

/// NVIDIA's installers put their folders on the PATH. Its relative entries would lead back to the current folder.
HMODULE load_along_path(const std::wstring& file) {
  std::wistringstream entries(wide(environment_variable("PATH").value_or("")));
  for (std::wstring entry; std::getline(entries, entry, L';');) {
    std::erase(entry, L'"');
    const std::filesystem::path path = (std::filesystem::path(entry) / file).make_preferred();
    // Not `is_absolute`, which in MinGW's library does not know a network share.
    const bool is_absolute = path.native().starts_with(LR"(\\)") || path.native().find(LR"(:\)") == 1;
    if (const HMODULE module = is_absolute ? load(path, kWithItsFolder) : nullptr) return module;
  }
  return nullptr;
}

void pin(const void* address_in_module) {
  HMODULE module = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_PIN | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS,
                     static_cast<const wchar_t*>(address_in_module), &module);
}

}  // namespace

SharedLibrary::SharedLibrary(const std::filesystem::path& path, Unload unload) {
  const HMODULE module = load(std::filesystem::absolute(path).make_preferred(), kWithItsFolder);
  if (module == nullptr) {
    const auto error = static_cast<int>(GetLastError());
    throw Error(utf8(path.native()) + ": " + std::system_category().message(error));
  }
  if (unload == Unload::Never) pin(module);
  handle_.reset(module, FreeLibrary);
}

std::optional<SharedLibrary> SharedLibrary::unless_null(void* handle) {
  if (handle == nullptr) return std::nullopt;
  return SharedLibrary(handle);
}

std::optional<SharedLibrary> SharedLibrary::loaded(const char* file) {
  HMODULE module = nullptr;
  GetModuleHandleExW(0, wide(file).c_str(), &module);
  return unless_null(module);
}

std::optional<SharedLibrary> SharedLibrary::of_system(const char* file) {
  return unless_null(load(wide(file), LOAD_LIBRARY_SEARCH_SYSTEM32));
}

std::optional<SharedLibrary> SharedLibrary::installed(const char* file) {
  const HMODULE module = load(wide(file), LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
  return unless_null(module != nullptr ? module : load_along_path(wide(file)));
}

SharedLibrary SharedLibrary::program() { return SharedLibrary(GetModuleHandleW(nullptr)); }

void* SharedLibrary::address_of(const char* name) const {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(handle_.get()), name));
}

void* SharedLibrary::require(const char* name) const {
  void* address = address_of(name);
  if (address == nullptr) throw Error(std::string("the library does not export ") + name);
  return address;
}

void stay_loaded() { pin(reinterpret_cast<const void*>(&stay_loaded)); }

}  // namespace opgraft::platform
