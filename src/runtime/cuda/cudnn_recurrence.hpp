// One direction of an RNN, GRU or LSTM through cuDNN 9. `program/library_calls.hpp` says what the call takes.
#pragma once

#include <memory>

#include "runtime/cuda/cudnn_library.hpp"
#include "runtime/cuda/driver.hpp"
#include "runtime/device.hpp"

namespace opgraft::runtime::cuda {

/// `context` and `handles` are the device's, and the context is current. Throws `NoCode` without cuDNN 9.
std::unique_ptr<const LibraryFunction> prepare_recurrence(const program::LibraryCall& call, Device& device,
                                                          Handle context, cudnn::Handles& handles);

}  // namespace opgraft::runtime::cuda
