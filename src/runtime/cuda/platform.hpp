// All that the runtime needs from the operating system.
#pragma once

namespace opgraft::runtime::cuda {

/// Opens one of NVIDIA's libraries for the life of the process. Null when it is not installed.
void* open_library(const char* name);

/// The same, but null unless the process has already loaded it.
void* loaded_library(const char* name);

/// Null when the library lacks it.
void* find_symbol(void* library, const char* name);

/// Makes unloading the library that holds this code a no-op, so that loading it again finds the same devices.
void stay_loaded();

}  // namespace opgraft::runtime::cuda
