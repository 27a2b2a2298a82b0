// The allocator of the provider that a node was placed on.
#pragma once

#include <cstddef>

#include "hosts/onnxruntime/api.hpp"

namespace opgraft::onnxruntime {

class ProviderMemory {
 public:
  ProviderMemory(const Api& api, const OrtKernelInfo& info);

  [[nodiscard]] int device_id() const;

  /// Tied to the call's stream, so that it can be released as soon as the work has been queued. Throws `Error` when
  /// memory runs out.
  [[nodiscard]] void* take_scratch(const OrtKernelContext& context, std::size_t bytes) const;
  void release(void* scratch) const noexcept { allocator_->Free(allocator_.get(), scratch); }

 private:
  [[nodiscard]] void* allocate_on_stream(const OrtKernelContext& context, std::size_t bytes) const;
  [[nodiscard]] void* allocate_after_a_trial(const OrtKernelContext& context, std::size_t bytes) const;

  Api api_;
  Owned<OrtAllocator> allocator_;
  const OrtMemoryInfo* location_ = nullptr;
};

}  // namespace opgraft::onnxruntime
