#include "runtime/cuda/platform.hpp"

#include <dlfcn.h>

namespace opgraft::runtime::cuda {

void* open_driver_library() { return dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL); }

void* find_symbol(void* library, const char* name) { return dlsym(library, name); }

void stay_loaded() {
  Dl_info self{};
  if (dladdr(reinterpret_cast<void*>(&stay_loaded), &self) != 0) {
    dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_NODELETE);
  }
}

}  // namespace opgraft::runtime::cuda
