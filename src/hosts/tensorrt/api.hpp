// The part of TensorRT's plugin interface that we implement or call, declared here so that building needs no SDK and
// one binary serves TensorRT 10 and 11. tests/cpp/tensorrt/nvidia_headers_test.cpp compares it with NVIDIA's headers.
//
// The order of virtual methods is the binary interface. Classes have TensorRT's own names and namespaces because
// `dynamic_cast` compares those. The logger is left out: its layout differs between the two versions.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace nvinfer1 {

inline constexpr std::int32_t kMaxDims = 8;

enum class DataType : std::int32_t {
  Float = 0,
  Half = 1,
  Int8 = 2,
  Int32 = 3,
  Bool = 4,
  UInt8 = 5,
  BFloat16 = 7,
  Int64 = 8,
};
enum class TensorFormat : std::int32_t { Linear = 0 };
enum class DimensionOperation : std::int32_t { Sum, Product, Max, Min, Subtract, Equal, Less, FloorDiv, CeilDiv };
enum class PluginFieldType : std::int32_t {
  Float32 = 1,
  Float64 = 2,
  Int8 = 3,
  Int32 = 5,
  Char = 6,
  Bytes = 8,
  Int64 = 10,
};
enum class PluginCapabilityType : std::int32_t { Core, Build, Runtime };
enum class TensorRTPhase : std::int32_t { Build, Runtime };
enum class APILanguage : std::int32_t { Cpp = 0 };
enum class ErrorCode : std::int32_t { FailedExecution = 7 };

struct Dims {
  std::int32_t rank;
  std::array<std::int64_t, kMaxDims> sizes;
};

struct PluginTensorDesc {
  Dims dims;
  DataType type;
  TensorFormat format;
  float scale;
};

/// A tensor over one optimisation profile. `desc` has -1 for the axes that vary.
struct DynamicPluginTensorDesc {
  PluginTensorDesc desc;
  Dims min;
  Dims max;
  Dims opt;
};

struct PluginField {
  const char* name;
  const void* data;
  PluginFieldType type;
  std::int32_t length;  ///< in elements
};

struct PluginFieldCollection {
  std::int32_t count;
  const PluginField* fields;
};

struct InterfaceInfo {
  const char* kind;
  std::int32_t major;
  std::int32_t minor;
};

/// Only ever handed back to the builder that made it.
class IDimensionExpr;

struct DimsExprs {
  std::int32_t rank;
  std::array<const IDimensionExpr*, kMaxDims> sizes;
};

class VExprBuilder {
 public:
  virtual ~VExprBuilder() = default;
  virtual const IDimensionExpr* constant(std::int64_t value) = 0;
  virtual const IDimensionExpr* operation(DimensionOperation op, const IDimensionExpr& left,
                                          const IDimensionExpr& right) = 0;
  virtual const IDimensionExpr* declareSizeTensor(std::int32_t output, const IDimensionExpr& typical,
                                                  const IDimensionExpr& most) = 0;
};

struct IExprBuilder {
  const void* virtual_table;
  VExprBuilder* implementation;
};

class IVersionedInterface {
 public:
  [[nodiscard]] virtual APILanguage getAPILanguage() const noexcept { return APILanguage::Cpp; }
  [[nodiscard]] virtual InterfaceInfo getInterfaceInfo() const noexcept = 0;
  virtual ~IVersionedInterface() = default;
};

inline namespace v_1_0 {

class IErrorRecorder : public IVersionedInterface {
 public:
  static constexpr std::size_t kMaxLength = 127;

  [[nodiscard]] virtual std::int32_t getNbErrors() const noexcept = 0;
  [[nodiscard]] virtual ErrorCode getErrorCode(std::int32_t index) const noexcept = 0;
  [[nodiscard]] virtual const char* getErrorDesc(std::int32_t index) const noexcept = 0;
  [[nodiscard]] virtual bool hasOverflowed() const noexcept = 0;
  virtual void clear() noexcept = 0;
  virtual bool reportError(ErrorCode code, const char* text) noexcept = 0;
};

}  // namespace v_1_0

class IPluginResourceContext {
 public:
  [[nodiscard]] virtual void* getGpuAllocator() const noexcept = 0;
  [[nodiscard]] virtual IErrorRecorder* getErrorRecorder() const noexcept = 0;
  virtual ~IPluginResourceContext() = default;
};

// Methods that return an `int32_t` status return 0 for success.
inline namespace v_1_0 {

class IPluginCapability : public IVersionedInterface {};

class IPluginV3 : public IVersionedInterface {
 public:
  [[nodiscard]] InterfaceInfo getInterfaceInfo() const noexcept override { return {"PLUGIN", 1, 0}; }
  virtual IPluginCapability* getCapabilityInterface(PluginCapabilityType type) noexcept = 0;
  virtual IPluginV3* clone() noexcept = 0;
};

class IPluginV3OneCore : public IPluginCapability {
 public:
  [[nodiscard]] InterfaceInfo getInterfaceInfo() const noexcept override { return {"PLUGIN_V3ONE_CORE", 1, 0}; }
  [[nodiscard]] virtual const char* getPluginName() const noexcept = 0;
  [[nodiscard]] virtual const char* getPluginVersion() const noexcept = 0;
  [[nodiscard]] virtual const char* getPluginNamespace() const noexcept = 0;
};

class IPluginV3OneBuild : public IPluginCapability {
 public:
  [[nodiscard]] InterfaceInfo getInterfaceInfo() const noexcept override { return {"PLUGIN_V3ONE_BUILD", 1, 0}; }
  virtual std::int32_t configurePlugin(const DynamicPluginTensorDesc* inputs, std::int32_t input_count,
                                       const DynamicPluginTensorDesc* outputs, std::int32_t output_count) noexcept = 0;
  virtual std::int32_t getOutputDataTypes(DataType* outputs, std::int32_t output_count, const DataType* inputs,
                                          std::int32_t input_count) const noexcept = 0;
  virtual std::int32_t getOutputShapes(const DimsExprs* inputs, std::int32_t input_count, const DimsExprs* shape_inputs,
                                       std::int32_t shape_input_count, DimsExprs* outputs, std::int32_t output_count,
                                       IExprBuilder& builder) noexcept = 0;
  /// `tensors` holds the inputs and then the outputs, and is valid up to `position`.
  virtual bool supportsFormatCombination(std::int32_t position, const DynamicPluginTensorDesc* tensors,
                                         std::int32_t input_count, std::int32_t output_count) noexcept = 0;
  [[nodiscard]] virtual std::int32_t getNbOutputs() const noexcept = 0;
  virtual std::size_t getWorkspaceSize(const DynamicPluginTensorDesc* inputs, std::int32_t input_count,
                                       const DynamicPluginTensorDesc* outputs,
                                       std::int32_t output_count) const noexcept = 0;
  virtual std::int32_t getValidTactics(std::int32_t* /*tactics*/, std::int32_t /*count*/) noexcept { return 0; }
  virtual std::int32_t getNbTactics() noexcept { return 0; }
  virtual const char* getTimingCacheID() noexcept = 0;
  virtual std::int32_t getFormatCombinationLimit() noexcept { return 100; }
  virtual const char* getMetadataString() noexcept = 0;
};

class IPluginV3OneRuntime : public IPluginCapability {
 public:
  [[nodiscard]] InterfaceInfo getInterfaceInfo() const noexcept override { return {"PLUGIN_V3ONE_RUNTIME", 1, 0}; }
  virtual std::int32_t setTactic(std::int32_t /*tactic*/) noexcept { return 0; }
  virtual std::int32_t onShapeChange(const PluginTensorDesc* inputs, std::int32_t input_count,
                                     const PluginTensorDesc* outputs, std::int32_t output_count) noexcept = 0;
  virtual std::int32_t enqueue(const PluginTensorDesc* input_descs, const PluginTensorDesc* output_descs,
                               const void* const* inputs, void* const* outputs, void* workspace,
                               void* stream) noexcept = 0;
  /// Returns a clone, which the execution context owns.
  virtual IPluginV3* attachToContext(IPluginResourceContext* context) noexcept = 0;
  virtual const PluginFieldCollection* getFieldsToSerialize() noexcept = 0;
};

class IPluginCreatorInterface : public IVersionedInterface {};

class IPluginCreatorV3One : public IPluginCreatorInterface {
 public:
  [[nodiscard]] InterfaceInfo getInterfaceInfo() const noexcept override { return {"PLUGIN CREATOR_V3ONE", 1, 0}; }
  virtual IPluginV3* createPlugin(const char* name, const PluginFieldCollection* fields,
                                  TensorRTPhase phase) noexcept = 0;
  virtual const PluginFieldCollection* getFieldNames() noexcept = 0;
  [[nodiscard]] virtual const char* getPluginName() const noexcept = 0;
  [[nodiscard]] virtual const char* getPluginVersion() const noexcept = 0;
  [[nodiscard]] virtual const char* getPluginNamespace() const noexcept = 0;
};

}  // namespace v_1_0

// Under NVIDIA's own name, so that a dynamic_cast in TensorRT finds it.
namespace v_2_0 {

class IPluginV3OneBuild : public v_1_0::IPluginV3OneBuild {
 public:
  [[nodiscard]] InterfaceInfo getInterfaceInfo() const noexcept override { return {"PLUGIN_V3ONE_BUILD", 2, 0}; }
  /// -1 for none. TensorRT asks only when its preview feature for aliased plugin tensors is on.
  virtual std::int32_t getAliasedInput(std::int32_t output) noexcept = 0;
};

}  // namespace v_2_0

using IPluginV3OneBuildV2 = v_2_0::IPluginV3OneBuild;

/// Positions in the registry's virtual table. They moved when TensorRT 11 dropped the methods for older plugins.
struct RegistrySlots {
  std::int32_t major_version;
  std::size_t register_creator;    ///< bool (creator&, const char* namespace)
  std::size_t get_creator;         ///< creator* (const char* name, const char* version, const char* namespace)
  std::size_t deregister_creator;  ///< bool (const creator&)
};

inline constexpr std::array<RegistrySlots, 2> kRegistrySlots{{{10, 12, 14, 15}, {11, 8, 10, 11}}};

}  // namespace nvinfer1
