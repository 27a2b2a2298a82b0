// A stand-in for TensorRT with one plugin layer. It makes the calls that TensorRT's headers document, in their order.
#pragma once

#include <cstdint>
#include <memory>

#include <string>
#include <utility>
#include <vector>

#include "hosts/tensorrt/api.hpp"
#include "tensorrt/machine.hpp"

namespace opgraft::pretend {

using Shape = std::vector<std::int64_t>;
using Shapes = std::vector<Shape>;  ///< one for each tensor

struct Field {
  std::string name;
  nvinfer1::PluginFieldType type;
  std::int32_t length;
  std::string file;
};

struct Profile {
  Shapes least;
  Shapes typical;
  Shapes most;
};

struct Network {
  std::string op_type;
  std::string name_space;
  std::vector<Field> fields;
  std::vector<nvinfer1::DataType> inputs;
  std::vector<Profile> profiles;
};

/// A row of the table that the plugin fills through the expression builder.
struct Size {
  enum class Kind : std::uint8_t { Constant, Axis, Operation, SizeTensor };
  Kind kind;
  std::int64_t first;   ///< the value, the input, the left row or the count's output
  std::int64_t second;  ///< the axis, the right row or the upper bound's row
  nvinfer1::DimensionOperation operation;
};

/// Plain data, so that another process can run it. `network.fields` are the serialised ones.
struct Engine {
  Network network;
  std::vector<nvinfer1::DataType> outputs;
  std::vector<Size> sizes;
  Shapes output_sizes;  ///< rows of `sizes`
  std::vector<std::uint64_t> workspaces;
  std::string timing_id;
  std::vector<std::int32_t> aliases;  ///< for each output, the input that it may overwrite, or -1
};

std::string read_file(const std::string& path);
void write_file(const std::string& path, const std::string& bytes);

class Library {
 public:
  Library(const std::string& path, const Machine* machine);

  /// The fields' memory is spoilt and freed as soon as the creator returns.
  [[nodiscard]] std::unique_ptr<nvinfer1::IPluginV3> create(const Network& network,
                                                            nvinfer1::TensorRTPhase phase) const;
  [[nodiscard]] std::uint64_t launch_count() const;
  [[nodiscard]] std::string take_fault() const;

 private:
  void* handle_;
};

/// Times the layer on nonsense, as the builder does, unless `machine` is null. Serialised fields go into `folder`.
Engine build(const Library& library, const Network& network, const Machine* machine, const std::string& folder);

/// The tensors of one call.
struct Bindings {
  std::vector<nvinfer1::PluginTensorDesc> input_descs;
  std::vector<nvinfer1::PluginTensorDesc> output_descs;
  std::vector<Memory> inputs;
  std::vector<Memory> outputs;
  std::vector<void*> input_addresses;
  std::vector<void*> output_addresses;
};

class ExecutionContext final : nvinfer1::IPluginResourceContext, nvinfer1::IErrorRecorder {
 public:
  ExecutionContext(const Engine& engine, nvinfer1::IPluginV3& plugin, std::size_t profile, const Machine& machine);
  ~ExecutionContext() override { plugin_.reset(); }

  [[nodiscard]] Stream stream() const { return stream_; }

  /// Allocates for these input shapes, with the upper bound where a size depends on the data.
  [[nodiscard]] Bindings bind(const Shapes& inputs) const;
  /// Changes the shapes and keeps the memory.
  void reshape(Bindings& bindings, const Shapes& inputs) const;

  /// Whether the plugin succeeded. `changed` says that a shape or an address is new.
  bool enqueue(const Bindings& bindings, bool changed = true);

  /// Waits, checks the guard bytes, and returns the outputs' true shapes.
  [[nodiscard]] Shapes finish(const Bindings& bindings) const;

  /// What the error recorder has been told since the last time.
  std::vector<std::string> take_errors() { return std::exchange(errors_, {}); }

 private:
  [[nodiscard]] void* getGpuAllocator() const noexcept override { return nullptr; }
  [[nodiscard]] IErrorRecorder* getErrorRecorder() const noexcept override { return recorder_; }
  [[nodiscard]] nvinfer1::InterfaceInfo getInterfaceInfo() const noexcept override { return {"IErrorRecorder", 1, 0}; }
  [[nodiscard]] std::int32_t getNbErrors() const noexcept override { return static_cast<std::int32_t>(errors_.size()); }
  [[nodiscard]] nvinfer1::ErrorCode getErrorCode(std::int32_t /*index*/) const noexcept override { return {}; }
  [[nodiscard]] const char* getErrorDesc(std::int32_t index) const noexcept override { return errors_[index].c_str(); }
  [[nodiscard]] bool hasOverflowed() const noexcept override { return false; }
  void clear() noexcept override { errors_.clear(); }
  bool reportError(nvinfer1::ErrorCode /*code*/, const char* text) noexcept override {
    errors_.emplace_back(text);
    return false;
  }

  const Engine& engine_;
  const Machine& machine_;
  IErrorRecorder* recorder_ = this;
  std::vector<std::string> errors_;
  Stream stream_;
  Memory workspace_;
  std::unique_ptr<nvinfer1::IPluginV3> plugin_;
  nvinfer1::IPluginV3OneRuntime* runtime_ = nullptr;
};

std::size_t byte_size(nvinfer1::DataType type, const Shape& shape);

}  // namespace opgraft::pretend
