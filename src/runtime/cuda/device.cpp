#include "runtime/device.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "opgraft/error.hpp"
#include "program/limits.hpp"
#include "runtime/cuda/cuda.hpp"
#include "runtime/cuda/driver.hpp"
#include "runtime/cuda/graph.hpp"
#include "runtime/cuda/image_choice.hpp"
#include "runtime/cuda/kernels.hpp"
#include "runtime/cuda/libraries.hpp"
#include "runtime/cuda/scopes.hpp"
#include "runtime/cuda/word_pool.hpp"

namespace opgraft::runtime::cuda {
namespace {

/// The GPU's context that the CUDA runtime, and so nearly every host, uses. It is kept for good.
Handle primary_context(int device) {
  Handle context = nullptr;
  driver().check(driver().retain_primary_context(&context, device), "start CUDA on the GPU");
  return context;
}

class CudaEvent final : public Event {
 public:
  explicit CudaEvent(Handle context) : context_(context) {
    const SetUpScope scope(api_, context_);
    api_.check(api_.create_event(&event_, kEventWithoutTiming), "make an event");
  }
  CudaEvent(const CudaEvent&) = delete;
  CudaEvent& operator=(const CudaEvent&) = delete;
  ~CudaEvent() override {
    const SetUpScope scope(api_, context_);
    api_.destroy_event(event_);  // fails harmlessly once the driver has shut down
  }

  void record(Stream stream) override {
    const ContextScope scope(api_, context_);
    api_.check(api_.record_event(event_, stream), "record an event");
  }

  void wait() override {
    const SetUpScope scope(api_, context_);
    api_.check(api_.wait_for_event(event_), "finish the GPU's work");
  }

 private:
  const Driver& api_ = driver();
  Handle context_;
  Handle event_ = nullptr;
};

class CudaDevice final : public Device {
 public:
  CudaDevice(int device, Handle context)
      : architecture_(api_.architecture(device)),
        multiprocessors_(api_.attribute(device, kDeviceMultiprocessors)),
        context_(context),
        kernels_(context, api_.attribute(device, kDeviceMaxSharedBytes), multiprocessors_),
        words_(context),
        cudnn_(context) {}

  [[nodiscard]] Handle context() const { return context_; }

  [[nodiscard]] int multiprocessors() const override { return multiprocessors_; }

  std::shared_ptr<const Kernel> load(const program::Module& module, const std::string& entry) override {
    return kernels_.load(choose_image(module, architecture_, api_.version), entry);
  }

  std::unique_ptr<SharedWord> make_shared_word() override { return words_.take(); }
  std::unique_ptr<Event> make_event() override { return std::make_unique<CudaEvent>(context_); }
  std::unique_ptr<Graph> make_graph() override { return cuda::make_graph(context_); }

  [[nodiscard]] bool is_capturing(Stream stream) const override {
    const ContextScope scope(api_, context_);
    int status = kCaptureStatusNone;
    api_.check(api_.capture_status(stream, &status), "query the host's stream");
    return status != kCaptureStatusNone;
  }

  std::unique_ptr<const LibraryFunction> prepare(const program::LibraryCall& call) override {
    const SetUpScope scope(api_, context_);
    return prepare_library_call(call, *this, context_, architecture_, cudnn_);
  }

  void encode(const TiledTensor& tensor, EncodedTensorMap& map) const override {
    if (api_.encode_tensor_map == nullptr) throw Error("this driver has no tensor maps. Update it");
    // CUDA's codes for TF32, for the unsigned type of each size, and for each swizzle.
    constexpr int kTf32 = 11;
    const int bits = tensor.element_bytes == 8 ? 4 : tensor.element_bytes / 2;
    const int type = tensor.rounds_to_tf32 ? kTf32 : bits;
    const int swizzle = std::min(tensor.swizzle_bytes / 32, 3);
    std::array<unsigned, program::kMaxTensorMapRank> box{};
    std::ranges::copy(tensor.box, box.begin());
    constexpr std::array<unsigned, program::kMaxTensorMapRank> kSteps{1, 1, 1, 1, 1};
    const ContextScope scope(api_, context_);
    api_.check(api_.encode_tensor_map(&map, type, static_cast<unsigned>(tensor.sizes.size()), tensor.address,
                                      tensor.sizes.data(), tensor.strides.data(), box.data(), kSteps.data(), 0, swizzle,
                                      kTensorMapFetch128Bytes, 0),
               "describe a tensor to the copy engine");
  }

  void fill(void* target, std::uint8_t value, std::size_t bytes, Stream stream) override {
    const ContextScope scope(api_, context_);
    api_.check(api_.fill(target, value, bytes, stream), "fill GPU memory");
  }

  void copy(void* target, const void* source, std::size_t bytes, Stream stream) override {
    const ContextScope scope(api_, context_);
    api_.check(api_.copy(target, source, bytes, stream), "copy GPU memory");
  }

  void wait(Stream stream) override {
    const SetUpScope scope(api_, context_);
    if (!is_capturing(stream)) api_.check(api_.wait(stream), "finish the GPU's work");
  }

  std::shared_ptr<void> allocate(std::size_t bytes) override {
    if (bytes == 0) return nullptr;
    const SetUpScope scope(api_, context_);
    Address address = nullptr;
    if (const Result result = api_.allocate(&address, bytes); result != kSuccess) {
      api_.fail(result, fmt::format("allocate {} bytes on the GPU", bytes).c_str());
    }
    return {address, [context = context_](Address allocated) {
              const SetUpScope release_scope(driver(), context);
              driver().release(allocated);
            }};
  }

  void upload(void* target, const void* source, std::size_t bytes) override {
    const SetUpScope scope(api_, context_);
    api_.check(api_.upload(target, source, bytes), "copy to the GPU");
    api_.check(api_.wait(nullptr), "copy to the GPU");  // the copy returns as soon as the source is staged
  }

  void download(void* target, const void* source, std::size_t bytes) override {
    const SetUpScope scope(api_, context_);
    api_.check(api_.download(target, source, bytes), "copy from the GPU");
  }

 private:
  const Driver& api_ = driver();
  int architecture_;
  int multiprocessors_;
  Handle context_;
  KernelLoader kernels_;
  WordPool words_;
  cudnn::Handles cudnn_;
};

class Devices {
 public:
  std::shared_ptr<CudaDevice> primary(int gpu) {
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<CudaDevice>& device = primary_[gpu];
    if (!device) device = std::make_shared<CudaDevice>(gpu, primary_context(gpu));
    return device;
  }

  /// A context of the application's own may be destroyed, so its Device lives only while it is used.
  std::shared_ptr<CudaDevice> in_context(int gpu, Handle context) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(others_, [](const auto& entry) { return entry.second.expired(); });
    std::shared_ptr<CudaDevice> device = others_[context].lock();
    if (!device) others_[context] = device = std::make_shared<CudaDevice>(gpu, context);
    return device;
  }

 private:
  std::mutex mutex_;
  std::map<int, std::shared_ptr<CudaDevice>> primary_;
  std::map<Handle, std::weak_ptr<CudaDevice>> others_;
};

Devices& devices() {
  static auto& instance = *new Devices;  // never destroyed: sessions may outlive static objects, and the driver may not
  return instance;
}

}  // namespace

std::shared_ptr<Device> cuda_device(int ordinal) { return devices().primary(driver().device(ordinal)); }

std::shared_ptr<Device> current_device() {
  const Driver& api = driver();
  Handle context = nullptr;
  if (api.devices > 0) api.current_context(&context);
  if (context == nullptr) return cuda_device(0);

  int gpu = 0;
  api.check(api.context_device(&gpu), "find the current GPU");
  if (std::shared_ptr<CudaDevice> primary = devices().primary(gpu); primary->context() == context) return primary;
  return devices().in_context(gpu, context);  // such as PyCUDA's, whose streams the primary context cannot use
}

}  // namespace opgraft::runtime::cuda
