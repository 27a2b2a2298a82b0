#include "hosts/onnxruntime/grafts/device.hpp"

#include "hosts/onnxruntime/provider_memory.hpp"
#include "runtime/cuda/cuda.hpp"

namespace opgraft::onnxruntime {

std::optional<Provider> graft_provider() {
  if (runtime::cuda::gpus().empty()) return std::nullopt;
  return Provider::Cuda;
}

std::shared_ptr<runtime::Device> graft_device(const Api& api, const OrtKernelInfo& info) {
  return runtime::cuda::cuda_device(ProviderMemory(api, info).device_id());
}

}  // namespace opgraft::onnxruntime
