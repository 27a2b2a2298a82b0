#include "hosts/tensorrt/grafts/device.hpp"

#include "runtime/cuda/cuda.hpp"

namespace opgraft::tensorrt {

std::shared_ptr<runtime::Device> graft_device() { return runtime::cuda::current_device(); }

}  // namespace opgraft::tensorrt
