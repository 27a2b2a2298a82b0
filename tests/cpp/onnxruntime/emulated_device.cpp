// In the test build of the graft library, the emulator on the CPU provider takes the place of the GPU.
#include "emulator/emulator.hpp"
#include "hosts/onnxruntime/grafts/device.hpp"
#include "platform/environment.hpp"

namespace opgraft::onnxruntime {

std::optional<Provider> graft_provider() { return Provider::Cpu; }

std::shared_ptr<runtime::Device> graft_device(const Api& /*api*/, const OrtKernelInfo& /*info*/) {
  const emulator::Options options;
  options.heap->beside_foreign_memory = true;
  return emulator::emulator_device("g++", platform::environment_path("OPGRAFT_CACHE").value_or(""), options);
}

}  // namespace opgraft::onnxruntime
