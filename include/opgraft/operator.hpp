// The one interface that hosts know. An operator sees no host type, and owns neither the stream nor any tensor.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "opgraft/dtype.hpp"
#include "opgraft/expr.hpp"
#include "opgraft/node.hpp"
#include "opgraft/tensor.hpp"

namespace opgraft {

/// The host's stream: a `cudaStream_t` on a GPU, null on the CPU. It is borrowed for one call and never destroyed.
using Stream = void*;

/// What the host lends to one call. Its methods throw `Error` when the host cannot comply.
class Context {
 public:
  virtual ~Context() = default;

  [[nodiscard]] virtual std::span<const Tensor> inputs() const = 0;
  [[nodiscard]] virtual Stream stream() const = 0;

  /// Call once for each output, empty ones included, with the shape that the signature gives. `Operator::output`
  /// works that shape out.
  virtual void* output(std::size_t index, std::span<const std::int64_t> shape) = 0;

  /// Memory on a 256-byte boundary, for the work that this call puts on the stream. Call at most once.
  virtual void* scratch(std::size_t bytes) = 0;

  /// True when the host is only timing the call. The inputs then hold nonsense, so do not throw about their values.
  [[nodiscard]] virtual bool is_trial() const { return false; }
};

/// What a host can know before the first call.
struct Signature {
  struct Output {
    DType dtype;
    Dimensions shape;  ///< the capacity, where `exact` is set
    std::optional<ExactSize> exact{};
  };
  std::vector<DType> inputs;
  std::vector<Output> outputs;
};

/// One node on one device. Hosts call it from several threads at once. Methods report failure by throwing.
class Operator {
 public:
  virtual ~Operator() = default;

  [[nodiscard]] const Signature& signature() const { return signature_; }

  /// The most that `run` asks of `Context::scratch` for inputs of these shapes. Their `data` is not read.
  [[nodiscard]] virtual std::size_t scratch_bytes(std::span<const Tensor> /*inputs*/) const { return 0; }

  /// The same for all shapes between two, for hosts that reserve scratch in advance. Override it if some shape in
  /// between can need more than both ends.
  [[nodiscard]] virtual std::size_t max_scratch_bytes(std::span<const Tensor> smallest,
                                                      std::span<const Tensor> largest) const {
    return std::max(scratch_bytes(smallest), scratch_bytes(largest));
  }

  /// Puts the work on the context's stream and returns without waiting for it.
  virtual void run(Context& context) const = 0;

  /// Returns, once, a complaint about the data from work that has finished.
  [[nodiscard]] virtual std::optional<std::string> take_fault() const { return std::nullopt; }

  /// The signature's shape for inputs of these shapes.
  [[nodiscard]] std::vector<std::int64_t> output_shape(std::span<const Tensor> inputs, std::size_t index) const;

 protected:
  explicit Operator(Signature signature) : signature_(std::move(signature)) {}

  /// Takes the types from the node, and a shape for each output.
  Operator(const Node& node, std::vector<Dimensions> output_shapes);

  /// Takes an output from the host. Throws `Error` unless `T` is its element type.
  template <typename T>
  std::span<T> output(Context& context, std::size_t index) const {
    const std::vector<std::int64_t> shape = output_shape(context.inputs(), index);
    const Tensor tensor{signature().outputs[index].dtype, shape, nullptr};
    detail::check_element<T>(tensor.dtype);
    return {static_cast<T*>(context.output(index, shape)), tensor.size()};
  }

 private:
  Signature signature_;
};

}  // namespace opgraft
