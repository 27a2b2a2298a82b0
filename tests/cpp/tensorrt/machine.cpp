#include "tensorrt/machine.hpp"

#include <algorithm>
#include <cstdlib>

#include "emulator/emulator.hpp"
#include "opgraft/error.hpp"
#include "platform/nvidia.hpp"
#include "platform/shared_library.hpp"
#include "runtime/cuda/cuda.hpp"
#include "runtime/cuda/driver.hpp"

namespace opgraft::pretend {
namespace {

namespace cuda = runtime::cuda;

/// Repeated, it is a huge number in every type, and so a bad index.
constexpr char kNonsense = 0x7B;
constexpr std::size_t kGuardBytes = 256;

thread_local bool is_capturing = false;

/// For the driver's functions that the product has no use for.
template <typename... Arguments>
void call(const char* name, Arguments... arguments) {
  const platform::SharedLibrary driver(platform::kDriverFile, platform::SharedLibrary::Unload::Never);
  cuda::driver().check(driver.symbol<int(Arguments...)>(name)(arguments...), name);
}

void as_capture(const std::function<void()>& enqueue) {
  is_capturing = true;
  enqueue();
  is_capturing = false;
}

}  // namespace

Machine::Machine(const std::string& kind) : is_gpu_(kind != "emulator") {
  if (!is_gpu_) {
    const char* const cache = std::getenv("OPGRAFT_CACHE");  // NOLINT(concurrency-mt-unsafe): no threads yet
    device_ = emulator::emulator_device("g++", cache == nullptr ? "" : cache);
    return;
  }
  const int gpu = cuda::driver().device(0);
  if (kind == "cuda") {
    call("cuDevicePrimaryCtxRetain", &context_, gpu);
  } else {
    call("cuCtxCreate_v2", &context_, 0U, gpu);
  }
  call("cuCtxSetCurrent", context_);
  device_ = cuda::current_device();
}

Stream Machine::new_stream() const {
  constexpr unsigned kNonBlocking = 1;
  Stream stream = nullptr;
  if (is_gpu_) {
    call("cuCtxSetCurrent", context_);
    call("cuStreamCreate", &stream, kNonBlocking);
  }
  return stream;
}

std::function<void()> Machine::capture(Stream stream, const std::function<void()>& enqueue) const {
  if (!is_gpu_) return [enqueue] { as_capture(enqueue); };
  constexpr int kGlobalMode = 0;  // the strictest: a wait or an allocation on any thread spoils it
  void* graph = nullptr;
  void* executable = nullptr;
  call("cuStreamBeginCapture_v2", stream, kGlobalMode);
  as_capture(enqueue);
  call("cuStreamEndCapture", stream, &graph);
  // A graph with branches allocates here, which must not spoil another thread's capture.
  int mode = cuda::kCaptureModeRelaxed;
  call("cuThreadExchangeStreamCaptureMode", &mode);
  call("cuGraphInstantiateWithFlags", &executable, graph, 0ULL);
  call("cuThreadExchangeStreamCaptureMode", &mode);
  return [=] { call("cuGraphLaunch", executable, stream); };
}

bool Machine::capturing() { return is_capturing; }

std::function<void()> Machine::bare_launch(Stream stream) {
  const cuda::Driver& api = cuda::driver();
  void* module = nullptr;
  void* kernel = nullptr;
  api.check(api.load_module(&module, ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry empty() { ret; }"),
            "load an empty kernel");
  api.check(api.find_function(&kernel, module, "empty"), "load an empty kernel");
  return [=, &api] { api.check(api.launch(kernel, 1, 1, 1, 32, 1, 1, 0, stream, nullptr, nullptr), "launch"); };
}

std::size_t Machine::used_gpu_bytes() const {
  std::size_t free = 0;
  std::size_t total = 0;
  if (is_gpu_) call("cuMemGetInfo_v2", &free, &total);
  return total - free;
}

Memory::Memory(const Machine& machine, std::size_t bytes, Stream stream)
    : device_(machine.device().get()), bytes_(bytes), memory_(device_->allocate(bytes + kGuardBytes)) {
  device_->fill(memory_.get(), kNonsense, bytes + kGuardBytes, stream);
  device_->wait(stream);
}

void Memory::fill_with(const std::string& pattern) const {
  for (std::size_t offset = 0; offset < bytes_; offset += pattern.size()) {
    device_->upload(address() + offset, pattern.data(), std::min(pattern.size(), bytes_ - offset));
  }
}

std::string Memory::read(std::size_t offset, std::size_t bytes) const {
  std::string content(bytes, '\0');
  if (bytes > 0) device_->download(content.data(), static_cast<std::byte*>(memory_.get()) + offset, bytes);
  return content;
}

void Memory::check_guard() const {
  if (read(bytes_, kGuardBytes) != std::string(kGuardBytes, kNonsense))
    throw Error("it wrote past the end of a buffer");
}

}  // namespace opgraft::pretend
