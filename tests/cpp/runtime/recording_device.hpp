#pragma once

#include <cstdlib>
#include <cstring>
#include <functional>
#include <utility>

#include "runtime/device.hpp"

namespace opgraft::samples {

/// Host memory, and kernels that only call `on_launch`.
class RecordingDevice final : public runtime::Device {
 public:
  std::function<void(const runtime::LaunchShape&, std::span<void*>)> on_launch = [](const auto&, auto) {};
  std::function<void()> on_wait = [] {};
  std::function<void(const program::Module&)> on_load = [](const auto&) {};
  std::function<void(const runtime::TiledTensor&)> on_encode = [](const auto&) {};
  int words_made = 0;

  [[nodiscard]] int multiprocessors() const override { return 132; }

  std::shared_ptr<const runtime::Kernel> load(const program::Module& module, const std::string& /*entry*/) override {
    on_load(module);
    return std::make_shared<Kernel>(*this, module.images.at(0).architecture);
  }
  std::unique_ptr<runtime::SharedWord> make_shared_word() override {
    ++words_made;
    return std::make_unique<Word>();
  }

  void fill(void* target, std::uint8_t value, std::size_t bytes, Stream /*stream*/) override {
    std::memset(target, value, bytes);
  }
  void copy(void* target, const void* source, std::size_t bytes, Stream /*stream*/) override {
    std::memcpy(target, source, bytes);
  }
  void encode(const runtime::TiledTensor& tensor, runtime::EncodedTensorMap& map) const override {
    on_encode(tensor);
    map.words.fill(1);
  }
  void wait(Stream /*stream*/) override { on_wait(); }

  std::shared_ptr<void> allocate(std::size_t bytes) override {
    return {std::aligned_alloc(256, (bytes + 255) / 256 * 256), std::free};
  }
  void upload(void* target, const void* source, std::size_t bytes) override { std::memcpy(target, source, bytes); }
  void download(void* target, const void* source, std::size_t bytes) override { std::memcpy(target, source, bytes); }

 private:
  class Kernel final : public runtime::Kernel {
   public:
    Kernel(RecordingDevice& device, int architecture) : device_(device), architecture_(architecture) {}
    [[nodiscard]] int architecture() const override { return architecture_; }
    void launch(const runtime::LaunchShape& shape, std::span<void*> arguments, Stream /*stream*/) const override {
      device_.on_launch(shape, arguments);
    }

   private:
    RecordingDevice& device_;
    int architecture_;
  };

  class Word final : public runtime::SharedWord {
   public:
    [[nodiscard]] void* device_address() const override { return &word_; }
    std::uint32_t take() override { return std::exchange(word_, 0); }

   private:
    mutable std::uint32_t word_ = 0;
  };
};

}  // namespace opgraft::samples
