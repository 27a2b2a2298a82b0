// What the runtime needs from a GPU, or from something that stands in for one.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "opgraft/operator.hpp"
#include "program/program.hpp"

namespace opgraft::runtime {

using opgraft::Stream;

struct LaunchShape {
  std::array<std::uint32_t, 3> grid;
  std::array<std::uint32_t, 3> block;
  std::uint32_t cluster;
  std::uint32_t shared_bytes;
  bool cooperative = false;  ///< all blocks run at once, and may wait for each other
};

class Kernel {
 public:
  virtual ~Kernel() = default;

  /// Of the image that was chosen, which may be older than the device. 0 in the emulator.
  [[nodiscard]] virtual int architecture() const = 0;
  virtual void launch(const LaunchShape& shape, std::span<void*> arguments, Stream stream) const = 0;
};

/// A word that kernels write and the host reads with no copy and no wait.
class SharedWord {
 public:
  virtual ~SharedWord() = default;

  [[nodiscard]] virtual void* device_address() const = 0;
  /// Returns the word and clears it.
  virtual std::uint32_t take() = 0;
};

/// Every method may be called from several threads at once, and reports failure by throwing `Error`.
class Device {
 public:
  virtual ~Device() = default;

  [[nodiscard]] virtual int multiprocessors() const = 0;

  // Before the first run.
  virtual std::shared_ptr<const Kernel> load(const program::Module& module, const std::string& entry) = 0;
  virtual std::unique_ptr<SharedWord> make_shared_word() = 0;

  // During a run: all of these can be captured in a CUDA graph.
  virtual void fill(void* target, std::uint8_t value, std::size_t bytes, Stream stream) = 0;
  virtual void copy(void* target, const void* source, std::size_t bytes, Stream stream) = 0;

  /// For OPGRAFT_DEBUG and our own driver. Does nothing while the stream is being captured.
  virtual void wait(Stream stream) = 0;

  // Memory, for our own driver; inside a host, the host allocates. Transfers have ended when they return.
  virtual std::shared_ptr<void> allocate(std::size_t bytes) = 0;
  virtual void upload(void* target, const void* source, std::size_t bytes) = 0;
  virtual void download(void* target, const void* source, std::size_t bytes) = 0;
};

}  // namespace opgraft::runtime
