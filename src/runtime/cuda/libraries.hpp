// The functions of NVIDIA's libraries that a Program may call. Each library is opened when a Program first needs it.
#pragma once

#include <memory>

#include "runtime/cuda/cudnn_library.hpp"
#include "runtime/cuda/driver.hpp"
#include "runtime/device.hpp"

namespace opgraft::runtime::cuda {

/// `context`, `architecture` and `handles` are the device's, and the context is current. Throws `NoCode` for a library
/// that is not known, not installed, or of no use on this GPU.
std::unique_ptr<const LibraryFunction> prepare_library_call(const program::LibraryCall& call, Device& device,
                                                            Handle context, int architecture, cudnn::Handles& handles);

}  // namespace opgraft::runtime::cuda
