// Launches CUDA source in the emulator, on typed buffers.
#pragma once

#include <gmock/gmock.h>

#include <memory>
#include <string>
#include <vector>

#include "emulator/emulator.hpp"
#include "opgraft/error.hpp"

namespace opgraft::emulator::testing {

inline runtime::Device& device() {
  static const auto shared = emulator_device("g++", "");
  return *shared;
}

template <typename T>
class Buffer {
 public:
  explicit Buffer(const std::vector<T>& values)
      : count_(values.size()), memory_(device().allocate(count_ * sizeof(T))) {
    device().upload(get(), values.data(), count_ * sizeof(T));
  }
  explicit Buffer(std::size_t count) : Buffer(std::vector<T>(count)) {}

  [[nodiscard]] T* get() const { return static_cast<T*>(memory_.get()); }
  [[nodiscard]] std::vector<T> values() const {
    std::vector<T> values(count_);
    device().download(values.data(), get(), count_ * sizeof(T));
    return values;
  }

 private:
  std::size_t count_;
  std::shared_ptr<void> memory_;
};

/// 0, 1, 2, ...
template <typename T>
std::vector<T> ramp(std::size_t count) {
  std::vector<T> values;
  while (values.size() < count) values.push_back(static_cast<T>(values.size()));
  return values;
}

inline runtime::LaunchShape line_of(std::uint32_t blocks, std::uint32_t threads, std::uint32_t shared_bytes = 0) {
  return {.grid = {blocks, 1, 1}, .block = {threads, 1, 1}, .cluster = 1, .shared_bytes = shared_bytes};
}

/// A source whose entry is named `k`. `KERNEL` stands for the words before the name.
class TestKernel {
 public:
  explicit TestKernel(const std::string& source)
      : kernel_(device().load({.source = "#define KERNEL extern \"C\" __global__ void\n" + source}, "k")) {}

  template <typename... Arguments>
  void operator()(const runtime::LaunchShape& shape, Arguments... arguments) const {
    std::vector<void*> addresses{&arguments...};
    kernel_->launch(shape, addresses, nullptr);
  }

  /// The message of the launch's error, or nothing when it works.
  template <typename... Arguments>
  std::string error(const runtime::LaunchShape& shape, Arguments... arguments) const {
    try {
      (*this)(shape, arguments...);
      return "";
    } catch (const Error& failure) {
      return failure.what();
    }
  }

 private:
  std::shared_ptr<const runtime::Kernel> kernel_;
};

}  // namespace opgraft::emulator::testing
