// The matrix product of `program/library_calls.hpp`, through cuBLASLt 12 or 13.
#pragma once

#include <memory>

#include "runtime/cuda/driver.hpp"
#include "runtime/device.hpp"

namespace opgraft::runtime::cuda {

std::unique_ptr<const LibraryFunction> prepare_matmul(const program::LibraryCall& call, Handle context);

}  // namespace opgraft::runtime::cuda
