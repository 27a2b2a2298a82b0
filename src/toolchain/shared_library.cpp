#include "toolchain/shared_library.hpp"

#include <dlfcn.h>

#include "opgraft/error.hpp"

namespace opgraft::toolchain {

SharedLibrary::SharedLibrary(const std::filesystem::path& path, Unload unload) {
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | (unload == Unload::Never ? RTLD_NODELETE : 0));
  if (handle == nullptr) throw Error(dlerror());
  handle_.reset(handle, dlclose);
}

void* SharedLibrary::address_of(const char* name) const {
  void* address = dlsym(handle_.get(), name);
  if (address == nullptr) throw Error(dlerror());
  return address;
}

}  // namespace opgraft::toolchain
