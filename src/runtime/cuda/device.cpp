#include "runtime/device.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <unordered_map>
#include <utility>
#include <vector>

#include "opgraft/error.hpp"
#include "program/limits.hpp"
#include "runtime/cuda/cuda.hpp"
#include "runtime/cuda/driver.hpp"
#include "runtime/cuda/image_choice.hpp"
#include "runtime/cuda/libraries.hpp"
#include "runtime/cuda/scopes.hpp"

namespace opgraft::runtime::cuda {
namespace {

// What a kernel may use without asking.
constexpr std::uint32_t kDefaultSharedBytes = 48 * 1024;
constexpr std::uint32_t kPortableCluster = 8;
constexpr int kHopper = 90;

class LoadedModule {
 public:
  LoadedModule(Handle context, const std::string& image) : context_(context) {
    const SetUpScope scope(driver(), context_);
    driver().check(driver().load_module(&handle_, image.c_str()), "load the graft's code");
  }
  LoadedModule(const LoadedModule&) = delete;
  LoadedModule& operator=(const LoadedModule&) = delete;
  ~LoadedModule() {
    const SetUpScope scope(driver(), context_);
    driver().unload_module(handle_);  // fails harmlessly once the driver has shut down
  }

  [[nodiscard]] Handle context() const { return context_; }
  [[nodiscard]] Handle handle() const { return handle_; }

 private:
  Handle context_;
  Handle handle_ = nullptr;
};

class CudaKernel final : public Kernel {
 public:
  CudaKernel(std::shared_ptr<const LoadedModule> module, const std::string& entry, int architecture,
             int max_shared_bytes, int multiprocessors)
      : module_(std::move(module)), architecture_(architecture), multiprocessors_(multiprocessors) {
    const SetUpScope scope(api_, module_->context());
    if (const Result result = api_.find_function(&function_, module_->handle(), entry.c_str()); result != kSuccess) {
      api_.fail(result, fmt::format("load kernel '{}'", entry).c_str());
    }
    int static_bytes = 0;
    api_.check(api_.function_attribute(&static_bytes, kFunctionStaticSharedBytes, function_), "query a kernel");
    default_shared_bytes_ = kDefaultSharedBytes - static_cast<std::uint32_t>(static_bytes);
    max_shared_bytes_ = max_shared_bytes - static_bytes;
  }

  [[nodiscard]] int architecture() const override { return architecture_; }

  void launch(const LaunchShape& shape, std::span<void*> arguments, Stream stream) const override {
    const ContextScope scope(api_, module_->context());
    if (std::cmp_greater(shape.shared_bytes, max_shared_bytes_)) {
      throw Error(fmt::format("the kernel needs {} bytes of shared memory, but this GPU gives it at most {}",
                              shape.shared_bytes, max_shared_bytes_));
    }
    raise_limits(shape);
    // Older code has no instruction to wait with.
    const bool overlaps = shape.overlaps && architecture_ >= kHopper;
    if (shape.cluster == 1 && !shape.cooperative && !overlaps) {
      api_.check(api_.launch(function_, shape.grid[0], shape.grid[1], shape.grid[2], shape.block[0], shape.block[1],
                             shape.block[2], shape.shared_bytes, stream, arguments.data(), nullptr),
                 "launch the kernel");
      return;
    }
    std::array<LaunchAttribute, 3> attributes{};
    unsigned count = 0;
    if (shape.cluster != 1) attributes[count++] = {kLaunchClusterShape, {shape.cluster, 1, 1}};
    if (shape.cooperative) attributes[count++] = {kLaunchCooperative, {1}};
    if (overlaps) attributes[count++] = {kLaunchOverlaps, {1}};
    const LaunchConfig config{shape.grid, shape.block, shape.shared_bytes, stream, attributes.data(), count};
    api_.check(api_.launch_with_attributes(&config, function_, arguments.data(), nullptr),
               shape.cooperative    ? "launch the kernel with all its blocks at once"
               : shape.cluster != 1 ? "launch the kernel in clusters"
                                    : "launch the kernel");
  }

  [[nodiscard]] std::int64_t occupancy(const LaunchShape& shape) const override {
    if (std::cmp_greater(shape.shared_bytes, max_shared_bytes_) || api_.resident_blocks == nullptr) return 0;
    if (shape.cluster != 1 && (architecture_ < kHopper || api_.resident_clusters == nullptr)) return 0;
    const SetUpScope scope(api_, module_->context());
    raise_limits(shape);
    int count = 0;
    if (shape.cluster == 1) {
      const Result result =
          api_.resident_blocks(&count, function_, static_cast<int>(shape.block[0]), shape.shared_bytes);
      return result == kSuccess ? std::int64_t{count} * multiprocessors_ : 0;
    }
    LaunchAttribute cluster{kLaunchClusterShape, {shape.cluster, 1, 1}};
    const LaunchConfig config{shape.grid, shape.block, shape.shared_bytes, nullptr, &cluster, 1};
    return api_.resident_clusters(&count, function_, &config) == kSuccess ? std::int64_t{count} * shape.cluster : 0;
  }

 private:
  void raise_limits(const LaunchShape& shape) const {
    if (shape.shared_bytes > default_shared_bytes_)
      opt_in(large_shared_memory_, kFunctionMaxDynamicSharedBytes, max_shared_bytes_);
    if (shape.cluster > kPortableCluster) opt_in(large_clusters_, kFunctionAllowLargeClusters, 1);
  }

  /// Every caller sets the same value, so racing is harmless; and setting it is allowed during capture.
  void opt_in(std::atomic<bool>& done, int attribute, int value) const {
    if (done.load(std::memory_order_acquire)) return;
    api_.check(api_.set_function_attribute(function_, attribute, value), "raise a kernel's limits");
    done.store(true, std::memory_order_release);
  }

  const Driver& api_ = driver();
  std::shared_ptr<const LoadedModule> module_;
  Handle function_ = nullptr;
  int architecture_;
  int multiprocessors_;
  std::uint32_t default_shared_bytes_ = 0;
  int max_shared_bytes_ = 0;
  mutable std::atomic<bool> large_shared_memory_ = false;
  mutable std::atomic<bool> large_clusters_ = false;
};

/// Words of page-locked host memory that the GPU can write. Pages are reused and never freed, because freeing one waits
/// for all work on the GPU.
class WordPool {
 public:
  struct Word {
    std::uint32_t* host;
    void* device;
  };

  Word take(Handle context) {
    const std::scoped_lock lock(mutex_);
    if (free_.empty()) add_page(context);
    const Word word = free_.back();
    free_.pop_back();
    *word.host = 0;
    return word;
  }

  void give_back(Word word) {
    const std::scoped_lock lock(mutex_);
    free_.push_back(word);
  }

 private:
  static constexpr std::size_t kWordsInPage = 1024;

  void add_page(Handle context) {
    const Driver& api = driver();
    const SetUpScope scope(api, context);
    void* host = nullptr;
    Address device = nullptr;
    api.check(api.allocate_host(&host, kWordsInPage * sizeof(std::uint32_t), kHostMemoryMapped),
              "allocate a status word");
    api.check(api.map_host(&device, host, 0), "map a status word");
    free_.reserve(free_.capacity() + kWordsInPage);  // so that giving back cannot fail
    for (std::size_t index = 0; index < kWordsInPage; ++index) {
      free_.push_back({static_cast<std::uint32_t*>(host) + index, static_cast<std::uint32_t*>(device) + index});
    }
  }

  std::mutex mutex_;
  std::vector<Word> free_;
};

class CudaWord final : public SharedWord {
 public:
  CudaWord(WordPool& pool, Handle context) : pool_(pool), word_(pool.take(context)) {}
  CudaWord(const CudaWord&) = delete;
  CudaWord& operator=(const CudaWord&) = delete;
  ~CudaWord() override { pool_.give_back(word_); }

  [[nodiscard]] void* device_address() const override { return word_.device; }

  std::uint32_t take() override {
    const std::atomic_ref<std::uint32_t> word(*word_.host);
    return word.load(std::memory_order_relaxed) == 0 ? 0 : word.exchange(0, std::memory_order_relaxed);
  }

 private:
  WordPool& pool_;
  WordPool::Word word_;
};

/// The GPU's context that the CUDA runtime, and so nearly every host, uses. It is kept for good.
Handle primary_context(int device) {
  Handle context = nullptr;
  driver().check(driver().retain_primary_context(&context, device), "start CUDA on the GPU");
  return context;
}

class CudaDevice final : public Device {
 public:
  CudaDevice(int device, Handle context)
      : architecture_(api_.architecture(device)),
        multiprocessors_(api_.attribute(device, kDeviceMultiprocessors)),
        max_shared_bytes_(api_.attribute(device, kDeviceMaxSharedBytes)),
        context_(context) {}

  [[nodiscard]] Handle context() const { return context_; }

  [[nodiscard]] int multiprocessors() const override { return multiprocessors_; }

  std::shared_ptr<const Kernel> load(const program::Module& module, const std::string& entry) override {
    const program::Image& image = choose_image(module, architecture_, api_.version);
    return std::make_shared<CudaKernel>(loaded(image.bytes), entry, image.architecture, max_shared_bytes_,
                                        multiprocessors_);
  }

  std::unique_ptr<SharedWord> make_shared_word() override { return std::make_unique<CudaWord>(words_, context_); }

  std::unique_ptr<const LibraryFunction> prepare(const program::LibraryCall& call) override {
    const SetUpScope scope(api_, context_);
    return prepare_library_call(call, *this, context_, architecture_);
  }

  void encode(const TiledTensor& tensor, EncodedTensorMap& map) const override {
    if (api_.encode_tensor_map == nullptr) throw Error("this driver has no tensor maps. Update it");
    // CUDA's codes for the unsigned type of each size, and for each swizzle.
    const int type = tensor.element_bytes == 8 ? 4 : tensor.element_bytes / 2;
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
    int status = kCaptureStatusNone;
    api_.check(api_.capture_status(stream, &status), "finish the GPU's work");
    if (status == kCaptureStatusNone) api_.check(api_.wait(stream), "finish the GPU's work");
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
  /// A model's layers carry the same code many times over. It is loaded once, and lives as long as a kernel uses it.
  std::shared_ptr<const LoadedModule> loaded(const std::string& image) {
    const std::scoped_lock lock(modules_mutex_);
    std::erase_if(modules_, [](const auto& entry) { return entry.second.expired(); });
    std::weak_ptr<const LoadedModule>& known = modules_[image];
    std::shared_ptr<const LoadedModule> module = known.lock();
    if (!module) {
      module = std::make_shared<const LoadedModule>(context_, image);
      known = module;
    }
    return module;
  }

  const Driver& api_ = driver();
  int architecture_;
  int multiprocessors_;
  int max_shared_bytes_;
  Handle context_;
  WordPool words_;
  std::mutex modules_mutex_;
  std::unordered_map<std::string, std::weak_ptr<const LoadedModule>> modules_;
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
