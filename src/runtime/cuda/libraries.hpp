// The functions of NVIDIA's libraries that a Program may call. Each library is opened when a Program first needs it.
#pragma once

#include <memory>
#include <span>

#include "platform/shared_library.hpp"
#include "runtime/cuda/driver.hpp"
#include "runtime/device.hpp"

namespace opgraft::runtime::cuda {

/// `context` and `architecture` are the device's, and the context is current. Throws `NoCode` for a library that is not
/// known, not installed, or of no use on this GPU.
std::unique_ptr<const LibraryFunction> prepare_library_call(const program::LibraryCall& call, Device& device,
                                                            Handle context, int architecture);

/// The first of these files that the process has loaded, or else the first that it can load. Throws `NoCode`.
platform::SharedLibrary open_any_library(std::span<const char* const> files);

}  // namespace opgraft::runtime::cuda
