#include "platform/shared_library.hpp"

#include <dlfcn.h>

#include "opgraft/error.hpp"

namespace opgraft::platform {
namespace {

/// A look-up of ours that may fail leaves no message for the host's next call of `dlerror`.
void* quietly(void* result) {
  if (result == nullptr) dlerror();
  return result;
}

}  // namespace

SharedLibrary::SharedLibrary(const std::filesystem::path& path, Unload unload) {
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | (unload == Unload::Never ? RTLD_NODELETE : 0));
  if (handle == nullptr) throw Error(dlerror());
  handle_.reset(handle, dlclose);
}

std::optional<SharedLibrary> SharedLibrary::unless_null(void* handle) {
  if (quietly(handle) == nullptr) return std::nullopt;
  return SharedLibrary(handle);
}

std::optional<SharedLibrary> SharedLibrary::loaded(const char* file) {
  return unless_null(dlopen(file, RTLD_LAZY | RTLD_LOCAL | RTLD_NOLOAD));
}

std::optional<SharedLibrary> SharedLibrary::of_system(const char* file) { return installed(file); }

std::optional<SharedLibrary> SharedLibrary::installed(const char* file) {
  return unless_null(dlopen(file, RTLD_NOW | RTLD_LOCAL));
}

SharedLibrary SharedLibrary::program() { return SharedLibrary(RTLD_DEFAULT); }

void* SharedLibrary::address_of(const char* name) const { return quietly(dlsym(handle_.get(), name)); }

void* SharedLibrary::require(const char* name) const {
  void* address = dlsym(handle_.get(), name);
  if (address == nullptr) throw Error(dlerror());
  return address;
}

void stay_loaded() {
  Dl_info self{};
  if (dladdr(reinterpret_cast<void*>(&stay_loaded), &self) != 0) {
    quietly(dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_NODELETE));
  }
}

}  // namespace opgraft::platform
