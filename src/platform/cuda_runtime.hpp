// The copy of the CUDA runtime that a user's SDK library is linked to, if it has one.
#pragma once

#ifndef _WIN32
extern "C" [[gnu::weak, gnu::visibility("default")]] int cudaGetLastError();
extern "C" [[gnu::weak, gnu::visibility("default")]] const char* cudaGetErrorString(int error);
#endif

namespace opgraft::platform {

/// Clears the calling thread's last error, and returns its text. Null when there is no error, or no runtime.
inline const char* take_cuda_runtime_error() {
#ifdef _WIN32
  return nullptr;  // nvcc does not work with MinGW
#else
  const int error = cudaGetLastError != nullptr ? cudaGetLastError() : 0;
  return error != 0 ? cudaGetErrorString(error) : nullptr;
#endif
}

}  // namespace opgraft::platform
