// The functions of NVIDIA's libraries that a Program may call. Each library is opened when a Program first needs it.
#pragma once

#include <memory>
#include <span>

#include "runtime/cuda/driver.hpp"
#include "runtime/device.hpp"

namespace opgraft::runtime::cuda {

/// `context` is the device's, and is current. Throws `NoCode` for a library that is not installed or not known.
std::unique_ptr<const LibraryFunction> prepare_library_call(const program::LibraryCall& call, Device& device,
                                                            Handle context);

/// The first of these files that the process has loaded, or else the first that it can load. Throws `NoCode`.
void* open_any_library(std::span<const char* const> files);

}  // namespace opgraft::runtime::cuda
