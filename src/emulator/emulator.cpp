#include "emulator/emulator.hpp"

#include <fmt/format.h>

#include <atomic>
#include <cstring>
#include <utility>

#include "emulator/emulated_kernel.hpp"
#include "emulator/heap.hpp"
#include "emulator/host_compiler.hpp"
#include "opgraft/error.hpp"

namespace opgraft::emulator {
namespace {

class EmulatedWord final : public runtime::SharedWord {
 public:
  explicit EmulatedWord(Heap& heap) : word_(std::static_pointer_cast<std::uint32_t>(heap.allocate(sizeof *word_))) {
    *word_ = 0;
  }

  [[nodiscard]] void* device_address() const override { return word_.get(); }
  std::uint32_t take() override { return std::atomic_ref(*word_).exchange(0); }

 private:
  std::shared_ptr<std::uint32_t> word_;
};

class Emulator final : public runtime::Device {
 public:
  explicit Emulator(std::shared_ptr<HostCompiler> compiler) : compiler_(std::move(compiler)) {}

  /// Few, so that small tensors already reach the plans that are meant for a full GPU.
  [[nodiscard]] int multiprocessors() const override { return 4; }

  std::shared_ptr<const runtime::Kernel> load(const program::Module& module, const std::string& entry) override {
    if (module.source.empty()) {
      throw Error(fmt::format("kernel '{}' carries no CUDA source, so it can run only on a GPU", entry));
    }
    return std::make_shared<const EmulatedKernel>(module.source, entry, compiler_, heap_);
  }

  std::unique_ptr<runtime::SharedWord> make_shared_word() override { return std::make_unique<EmulatedWord>(*heap_); }

  void fill(void* target, std::uint8_t value, std::size_t bytes, runtime::Stream /*stream*/) override {
    if (bytes == 0) return;
    check_extent("a fill", target, bytes);
    std::memset(target, value, bytes);
  }

  void copy(void* target, const void* source, std::size_t bytes, runtime::Stream /*stream*/) override {
    transfer(target, source, bytes);
  }

  void wait(runtime::Stream /*stream*/) override {}

  std::shared_ptr<void> allocate(std::size_t bytes) override { return heap_->allocate(bytes); }
  void upload(void* target, const void* source, std::size_t bytes) override { transfer(target, source, bytes); }
  void download(void* target, const void* source, std::size_t bytes) override { transfer(target, source, bytes); }

 private:
  void transfer(void* target, const void* source, std::size_t bytes) const {
    if (bytes == 0) return;
    check_extent("a copy's source", source, bytes);
    check_extent("a copy's target", target, bytes);
    std::memmove(target, source, bytes);
  }

  /// Memory that is not ours belongs to the host, and cannot be checked.
  void check_extent(const char* what, const void* pointer, std::size_t bytes) const {
    if (pointer == nullptr) throw Error(fmt::format("{} of {} bytes is at a null pointer", what, bytes));
    const auto address = reinterpret_cast<Address>(pointer);
    if (const auto buffer = heap_->buffer_near(address); buffer && !buffer->holds(address, bytes)) {
      throw Error(fmt::format("{} is out of bounds: {} bytes at offset {} of a buffer that has {}", what, bytes,
                              static_cast<std::intptr_t>(address - buffer->begin), buffer->size));
    }
  }

  std::shared_ptr<HostCompiler> compiler_;
  std::shared_ptr<Heap> heap_ = std::make_shared<Heap>();
};

}  // namespace

std::shared_ptr<runtime::Device> emulator_device(const std::string& compiler,
                                                 const std::filesystem::path& cache_folder) {
  return std::make_shared<Emulator>(std::make_shared<HostCompiler>(compiler, toolchain::Cache(cache_folder)));
}

}  // namespace opgraft::emulator
