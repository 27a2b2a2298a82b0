// An Operator as one node of an ONNX Runtime session.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "hosts/onnxruntime/api.hpp"
#include "hosts/onnxruntime/faults.hpp"
#include "opgraft/operator.hpp"

namespace opgraft::onnxruntime {

/// The node's name, or its first output's when it has none.
std::string node_name(const Api& api, const OrtKernelInfo& info);

/// Kernels launched by all sessions of this process. Replaying a CUDA graph does not count.
std::uint64_t launch_count();

/// The allocator of the provider that a node was placed on.
class ProviderMemory {
 public:
  ProviderMemory(const Api& api, const OrtKernelInfo& info);

  [[nodiscard]] int device_id() const;

  /// Tied to the call's stream, so that it can be released as soon as the work has been queued.
  void* take_scratch(const OrtKernelContext& context, std::size_t bytes);
  void release(void* scratch) noexcept { allocator_->Free(allocator_.get(), scratch); }

 private:
  Api api_;
  Owned<OrtAllocator> allocator_;
  const OrtMemoryInfo* location_ = nullptr;
  std::atomic<std::size_t> largest_scratch_ = 0;
};

class NodeKernel {
 public:
  /// Throws `Error` where the node and the operator disagree about inputs or outputs.
  NodeKernel(const Api& api, const OrtKernelInfo& info, std::unique_ptr<const Operator> op);

  OrtStatus* compute(OrtKernelContext& context) noexcept;

 private:
  Api api_;
  std::string name_;
  std::unique_ptr<const Operator> operator_;
  ProviderMemory memory_;
  FaultSource fault_source_;
};

}  // namespace opgraft::onnxruntime
