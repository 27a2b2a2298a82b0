#include "runtime/cuda/libraries.hpp"

#include <fmt/core.h>

#include "program/library_calls.hpp"
#include "program/text.hpp"
#include "runtime/cuda/cublaslt.hpp"
#include "runtime/cuda/cudnn_recurrence.hpp"
#include "runtime/cuda/platform.hpp"

namespace opgraft::runtime::cuda {

std::unique_ptr<const LibraryFunction> prepare_library_call(const program::LibraryCall& call, Device& device,
                                                            Handle context) {
  if (call.function == program::matmul::kFunction) return prepare_matmul(call, context);
  if (call.function == program::recurrence::kFunction) return prepare_recurrence(call, device, context);
  throw NoCode(
      fmt::format("this version does not know the function {}. Upgrade opgraft", program::quote(call.function)));
}

void* open_any_library(std::span<const char* const> files) {
  for (const auto open : {loaded_library, open_library}) {
    for (const char* file : files) {
      if (void* const library = open(file)) return library;
    }
  }
  throw NoCode(fmt::format("{} was not found. Install it, and put its folder on the library path", files.front()));
}

}  // namespace opgraft::runtime::cuda
