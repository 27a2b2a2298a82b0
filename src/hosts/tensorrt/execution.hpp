#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "hosts/tensorrt/api.hpp"
#include "hosts/tensorrt/shared_layer.hpp"
#include "opgraft/operator.hpp"
#include "runtime/faults.hpp"

namespace opgraft::tensorrt {

/// The arguments of `enqueue`.
struct Enqueue {
  const nvinfer1::PluginTensorDesc* input_descs;
  const nvinfer1::PluginTensorDesc* output_descs;
  const void* const* inputs;
  void* const* outputs;
  void* workspace;
  Stream stream;
};

/// A layer's code, loaded for one execution context. Each has its own operator, so that one context's bad data never
/// fails another's call; the device loads equal code only once.
class Execution {
 public:
  /// `is_trial` is for the builder, which runs layers on meaningless data to time them. Throws `Error`.
  Execution(const SharedLayer& shared, InputTypes inputs, bool is_trial);

  [[nodiscard]] bool takes(std::span<const nvinfer1::PluginTensorDesc> inputs) const;

  /// Throws `Error`, and then no work reaches memory that TensorRT did not reserve.
  void run(const Enqueue& arguments) const;

  /// A complaint that no later call has reported.
  [[nodiscard]] std::optional<std::string> take_fault() const;

 private:
  InputTypes inputs_;
  std::vector<Profile> profiles_;
  bool is_trial_;
  std::unique_ptr<const Operator> operator_;
  runtime::FaultSource fault_source_{[this] { return take_fault(); }};
};

}  // namespace opgraft::tensorrt
