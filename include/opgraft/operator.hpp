// The one interface that hosts know. An operator sees no host type, and owns neither the stream nor any tensor.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "opgraft/dtype.hpp"
#include "opgraft/expr.hpp"

namespace opgraft {

/// The host's stream (a `cudaStream_t` on a GPU). It is borrowed for one call and never destroyed.
using Stream = void*;

/// A dense row-major input. `data` is the device's memory, and may be null when the tensor is empty.
struct Tensor {
  DType dtype;
  std::span<const std::int64_t> shape;
  const void* data;
};

/// What the host lends to one call. Its methods throw `Error` when the host cannot comply.
class Context {
 public:
  virtual ~Context() = default;

  [[nodiscard]] virtual std::span<const Tensor> inputs() const = 0;
  [[nodiscard]] virtual Stream stream() const = 0;

  /// Call once for each output, empty ones included.
  virtual void* output(std::size_t index, std::span<const std::int64_t> shape) = 0;

  /// Memory on a 256-byte boundary, for the work that this call puts on the stream. Call at most once.
  virtual void* scratch(std::size_t bytes) = 0;

  // What the operator did, for hosts that report it.
  virtual void chose_plan(std::string_view /*label*/) {}
  virtual void ran_step(std::string_view /*label*/, bool /*launched_kernel*/) {}
};

/// What a host can know before the first call.
struct Signature {
  struct Output {
    DType dtype;
    std::vector<Expr> shape;  ///< over the inputs' axes
  };
  std::vector<DType> inputs;
  std::vector<Output> outputs;
};

/// One node on one device. Hosts call it from several threads at once. Methods report failure by throwing `Error`.
class Operator {
 public:
  virtual ~Operator() = default;

  [[nodiscard]] virtual const Signature& signature() const = 0;

  /// The most that `run` asks of `Context::scratch` for inputs of these shapes. Their `data` is not read.
  [[nodiscard]] virtual std::size_t scratch_bytes(std::span<const Tensor> /*inputs*/) const { return 0; }

  /// Puts the work on the context's stream and returns without waiting for it.
  virtual void run(Context& context) const = 0;

  /// Returns, once, a complaint about the data from work that has finished.
  [[nodiscard]] virtual std::optional<std::string> take_fault() const { return std::nullopt; }
};

}  // namespace opgraft
