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
#include "runtime/no_code.hpp"

namespace opgraft::runtime {

using opgraft::Stream;

struct LaunchShape {
  std::array<std::uint32_t, 3> grid;
  std::array<std::uint32_t, 3> block;
  std::uint32_t cluster;
  std::uint32_t shared_bytes;
  bool cooperative = false;  ///< all blocks run at once, and may wait for each other
  bool overlaps = false;     ///< as in `program::Launch`
};

/// A `program::TensorMap` at one call's sizes and addresses.
struct TiledTensor {
  const void* address;
  int element_bytes;
  std::span<const std::uint64_t> sizes;
  std::span<const std::uint64_t> strides;
  std::span<const int> box;
  int swizzle_bytes;
  bool rounds_to_tf32;
};

struct alignas(128) EncodedTensorMap {
  std::array<std::uint64_t, 16> words;
};

struct LibraryBuffer {
  void* address;  ///< null when the buffer is absent or empty
  std::size_t bytes;
  bool is_writable;
};

/// A `program::LibraryCall`, ready to run. It checks its arguments against the buffers' sizes.
class LibraryFunction {
 public:
  virtual ~LibraryFunction() = default;

  /// Returns whether there was anything to do. May be called from several threads at once, and under capture.
  /// `is_trial` is as in `Context`.
  virtual bool call(std::span<const LibraryBuffer> buffers, std::span<const std::int64_t> integers, Stream stream,
                    bool is_trial) const = 0;
};

class Kernel {
 public:
  virtual ~Kernel() = default;

  /// Of the image that was chosen, which may be older than the device. 0 in the emulator.
  [[nodiscard]] virtual int architecture() const = 0;
  virtual void launch(const LaunchShape& shape, std::span<void*> arguments, Stream stream) const = 0;
  /// How many blocks of this shape run at once, whatever its grid. By default, one after another.
  [[nodiscard]] virtual std::int64_t occupancy(const LaunchShape& shape) const { return shape.cluster == 1 ? 1 : 0; }
};

/// Launches that are described once, and then put on a stream all together, any number of times.
class Graph {
 public:
  virtual ~Graph() = default;

  /// It follows those added before, as on a stream, and its arguments are copied. It must not be cooperative.
  virtual void add(const Kernel& kernel, const LaunchShape& shape, std::span<void*> arguments) = 0;
  virtual void finish() = 0;
  /// After `finish`, from any thread. Not while the stream is being captured.
  virtual void launch(Stream stream) = 0;
};

/// A word that kernels write and the host reads with no copy and no wait.
class SharedWord {
 public:
  virtual ~SharedWord() = default;

  [[nodiscard]] virtual void* device_address() const = 0;
  /// Returns the word and clears it.
  virtual std::uint32_t take() = 0;
};

/// A place in a stream's work. This one is for devices whose work has ended when it has been handed over.
class Event {
 public:
  virtual ~Event() = default;

  /// Not while the stream is being captured.
  virtual void record(Stream /*stream*/) {}
  /// For the work before the last `record`.
  virtual void wait() {}
};

/// Every method may be called from several threads at once, and reports failure by throwing `Error`.
class Device {
 public:
  virtual ~Device() = default;

  [[nodiscard]] virtual int multiprocessors() const = 0;

  // Before the first run.
  virtual std::shared_ptr<const Kernel> load(const program::Module& module, const std::string& entry) = 0;
  /// Throws `NoCode` when the device lacks the library.
  virtual std::unique_ptr<const LibraryFunction> prepare(const program::LibraryCall& call) {
    throw NoCode(call.function + " runs only on a GPU");
  }

  // During a run: all of these can be captured in a CUDA graph.
  virtual void fill(void* target, std::uint8_t value, std::size_t bytes, Stream stream) = 0;
  virtual void copy(void* target, const void* source, std::size_t bytes, Stream stream) = 0;
  virtual void encode(const TiledTensor& /*tensor*/, EncodedTensorMap& /*map*/) const {
    throw Error("this device has no tensor maps");
  }

  virtual std::unique_ptr<SharedWord> make_shared_word() = 0;
  virtual std::unique_ptr<Event> make_event() { return std::make_unique<Event>(); }
  virtual std::unique_ptr<Graph> make_graph() { throw Error("this device has no graphs"); }
  [[nodiscard]] virtual bool is_capturing(Stream /*stream*/) const { return false; }

  /// For OPGRAFT_DEBUG and our own driver. Does nothing while the stream is being captured.
  virtual void wait(Stream stream) = 0;

  // Memory, for our own driver; inside a host, the host allocates. Transfers have ended when they return.
  virtual std::shared_ptr<void> allocate(std::size_t bytes) = 0;
  virtual void upload(void* target, const void* source, std::size_t bytes) = 0;
  virtual void download(void* target, const void* source, std::size_t bytes) = 0;
};

}  // namespace opgraft::runtime
