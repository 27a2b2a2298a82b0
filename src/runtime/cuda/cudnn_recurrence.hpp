// One direction of an RNN, GRU or LSTM through cuDNN 9. `program/library_calls.hpp` says what the call takes.
#pragma once

#include <memory>

#include "runtime/cuda/driver.hpp"
#include "runtime/device.hpp"

namespace opgraft::runtime::cuda {

/// `context` is the device's, and is current. Throws `NoCode` without cuDNN 9.
std::unique_ptr<const LibraryFunction> prepare_recurrence(const program::LibraryCall& call, Device& device,
                                                          Handle context);

}  // namespace opgraft::runtime::cuda
