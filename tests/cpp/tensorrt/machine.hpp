// Where the driver's work runs: a GPU, or the emulator.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "runtime/device.hpp"

namespace opgraft::pretend {

class Machine {
 public:
  /// `kind` is "emulator", "cuda", or "cuda-own-context" for a context that is not the GPU's primary one.
  explicit Machine(const std::string& kind);

  [[nodiscard]] bool is_gpu() const { return is_gpu_; }
  [[nodiscard]] const std::shared_ptr<runtime::Device>& device() const { return device_; }

  /// Makes the CUDA context current on this thread, and returns a stream that does not wait for the default one.
  [[nodiscard]] Stream new_stream() const;

  /// Records what `enqueue` puts on the stream, and returns a function that replays it. The emulator has no graphs, so
  /// there the replay calls `enqueue`.
  [[nodiscard]] std::function<void()> capture(Stream stream, const std::function<void()>& enqueue) const;

  /// A function that launches an empty kernel straight through the driver.
  [[nodiscard]] static std::function<void()> bare_launch(Stream stream);

  [[nodiscard]] std::size_t used_gpu_bytes() const;

  /// Whether this thread is in the `enqueue` of a capture.
  static bool capturing();

 private:
  bool is_gpu_;
  void* context_ = nullptr;
  std::shared_ptr<runtime::Device> device_;
};

/// Device memory that starts as nonsense, with guard bytes after it. Empty memory is null, as in TensorRT.
class Memory {
 public:
  Memory(const Machine& machine, std::size_t bytes, Stream stream);

  [[nodiscard]] std::byte* address() const { return bytes_ == 0 ? nullptr : static_cast<std::byte*>(memory_.get()); }
  [[nodiscard]] std::size_t size() const { return bytes_; }

  /// Repeats `pattern` to the end.
  void fill_with(const std::string& pattern) const;
  [[nodiscard]] std::string read(std::size_t offset, std::size_t bytes) const;
  void check_guard() const;

 private:
  runtime::Device* device_;
  std::size_t bytes_;
  std::shared_ptr<void> memory_;
};

}  // namespace opgraft::pretend
