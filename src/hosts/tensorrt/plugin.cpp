#include "hosts/tensorrt/plugin.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <forward_list>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "hosts/tensorrt/execution.hpp"
#include "hosts/tensorrt/output_shapes.hpp"
#include "hosts/tensorrt/report.hpp"
#include "hosts/tensorrt/types.hpp"
#include "opgraft/error.hpp"

namespace opgraft::tensorrt {
namespace {

using nvinfer1::DataType;
using nvinfer1::DimsExprs;
using nvinfer1::DynamicPluginTensorDesc;
using nvinfer1::PluginCapabilityType;
using nvinfer1::PluginTensorDesc;
using nvinfer1::TensorRTPhase;

template <typename T>
std::span<T> list(T* items, std::int32_t count) {
  return {items, static_cast<std::size_t>(std::max(count, 0))};
}

std::vector<ShapeRange> ranges_of(std::span<const DynamicPluginTensorDesc> inputs) {
  std::vector<ShapeRange> ranges;
  for (const DynamicPluginTensorDesc& input : inputs) {
    const auto least = shape_of(input.min);
    const auto most = shape_of(input.max);
    if (!std::ranges::equal(least, most, [](std::int64_t low, std::int64_t high) { return 0 <= low && low <= high; })) {
      throw Error(fmt::format("TensorRT has no bounds for input {}. Give it an optimisation profile", ranges.size()));
    }
    ranges.push_back(
        {input_dtype(input.desc.type, ranges.size()), {least.begin(), least.end()}, {most.begin(), most.end()}});
  }
  return ranges;
}

class Plugin final : public nvinfer1::IPluginV3,
                     public nvinfer1::IPluginV3OneCore,
                     public nvinfer1::IPluginV3OneBuildV2,
                     public nvinfer1::IPluginV3OneRuntime {
 public:
  Plugin(std::shared_ptr<SharedLayer> shared, TensorRTPhase phase) : shared_(std::move(shared)), phase_(phase) {}
  Plugin(const Plugin&) = delete;
  Plugin& operator=(const Plugin&) = delete;

  /// No later call is left to report the last one's fault.
  ~Plugin() override {
    reporting(shared_->node_name(), nullptr, [&] {
      if (const auto fault = execution_ ? execution_->take_fault() : std::nullopt) throw Error(*fault);
    });
  }

  nvinfer1::IPluginCapability* getCapabilityInterface(PluginCapabilityType type) noexcept override {
    switch (type) {
      case PluginCapabilityType::Core:
        return static_cast<IPluginV3OneCore*>(this);
      case PluginCapabilityType::Build:
        return static_cast<IPluginV3OneBuild*>(this);
      case PluginCapabilityType::Runtime:
        return static_cast<IPluginV3OneRuntime*>(this);
    }
    return nullptr;
  }

  IPluginV3* clone() noexcept override {
    std::unique_ptr<Plugin> made;
    attempt([&] { made = copy(); });
    return made.release();
  }

  [[nodiscard]] const char* getPluginName() const noexcept override { return shared_->type().name.c_str(); }
  [[nodiscard]] const char* getPluginVersion() const noexcept override { return kPluginVersion; }
  [[nodiscard]] const char* getPluginNamespace() const noexcept override { return shared_->type().name_space.c_str(); }

  // While the engine is built.

  [[nodiscard]] std::int32_t getNbOutputs() const noexcept override {
    return static_cast<std::int32_t>(layer().output_count());
  }

  std::int32_t getOutputDataTypes(DataType* outputs, std::int32_t output_count, const DataType* inputs,
                                  std::int32_t input_count) const noexcept override {
    return attempt([&] {
      check_output_count(output_count);
      std::vector<DType> dtypes;
      for (const DataType input : list(inputs, input_count)) dtypes.push_back(input_dtype(input, dtypes.size()));
      const std::vector<DType> written = layer().output_types(dtypes);
      for (std::size_t index = 0; index < written.size(); ++index) {
        outputs[index] = plugin_type(written[index], "output", index);
      }
      input_dtypes_ = std::move(dtypes);
    });
  }

  std::int32_t getOutputShapes(const DimsExprs* inputs, std::int32_t input_count, const DimsExprs* /*shape_inputs*/,
                               std::int32_t shape_input_count, DimsExprs* outputs, std::int32_t output_count,
                               nvinfer1::IExprBuilder& builder) noexcept override {
    return attempt([&] {
      check_output_count(output_count);
      if (shape_input_count > 0) {
        throw Error("it takes no shape inputs. Remove its attribute 'tensorrt_plugin_shape_input_indices'");
      }
      std::vector<std::size_t> ranks;
      for (const DimsExprs& input : list(inputs, input_count)) ranks.push_back(checked_rank(input.rank));
      state_output_shapes(layer().signature({input_dtypes_, ranks}), list(inputs, input_count),
                          list(outputs, output_count), *builder.implementation);
    });
  }

  bool supportsFormatCombination(std::int32_t position, const DynamicPluginTensorDesc* tensors,
                                 std::int32_t input_count, std::int32_t /*output_count*/) noexcept override {
    bool supported = false;
    attempt([&] {
      std::vector<DType> dtypes;
      for (const DynamicPluginTensorDesc& tensor : list(tensors, position + 1)) {
        const std::optional<DType> dtype = find_dtype(tensor.desc.type);
        if (!dtype || tensor.desc.format != nvinfer1::TensorFormat::Linear) return;
        dtypes.push_back(*dtype);
      }
      const auto inputs = list(dtypes.data(), std::min(position + 1, input_count));
      if (!layer().takes(inputs) || departs_from_model(inputs)) return;
      supported = position < input_count ||
                  layer().output_types(inputs).at(static_cast<std::size_t>(position - input_count)) == dtypes.back();
    });
    return supported;
  }

  /// `getWorkspaceSize` has no way to fail, so whatever it could meet is met here first.
  std::int32_t configurePlugin(const DynamicPluginTensorDesc* inputs, std::int32_t input_count,
                               const DynamicPluginTensorDesc* /*outputs*/,
                               std::int32_t output_count) noexcept override {
    return attempt([&] {
      check_output_count(output_count);
      shared_->reserve(ranges_of(list(inputs, input_count)));
    });
  }

  std::size_t getWorkspaceSize(const DynamicPluginTensorDesc* inputs, std::int32_t input_count,
                               const DynamicPluginTensorDesc* /*outputs*/,
                               std::int32_t /*output_count*/) const noexcept override {
    std::size_t bytes = std::numeric_limits<std::int64_t>::max() / 2;  // fails the build, where 0 would pass
    attempt([&] { bytes = shared_->reserve(ranges_of(list(inputs, input_count))); });
    return bytes;
  }

  std::int32_t getAliasedInput(std::int32_t output) noexcept override {
    return layer().updated_input(output).value_or(-1);
  }

  const char* getTimingCacheID() noexcept override { return shared_->digest().c_str(); }
  const char* getMetadataString() noexcept override { return shared_->description().c_str(); }

  const nvinfer1::PluginFieldCollection* getFieldsToSerialize() noexcept override {
    const std::int32_t status = attempt([&] {
      // TensorRT may still hold what an earlier call returned.
      if (std::string bytes = shared_->serialise(); saved_.empty() || saved_.front() != bytes) {
        if (!std::in_range<std::int32_t>(bytes.size())) throw Error("its attributes are larger than 2 GB");
        saved_.push_front(std::move(bytes));
      }
      const std::string& newest = saved_.front();
      field_ = {kSavedField, newest.data(), nvinfer1::PluginFieldType::Bytes, static_cast<std::int32_t>(newest.size())};
    });
    return status == 0 ? &fields_ : nullptr;
  }

  // While it runs, for the builder's timing too.

  /// Loads the code now, because the context's first call may already be captured.
  IPluginV3* attachToContext(nvinfer1::IPluginResourceContext* context) noexcept override {
    nvinfer1::IErrorRecorder* const recorder = context == nullptr ? nullptr : context->getErrorRecorder();
    std::unique_ptr<Plugin> attached;
    const std::int32_t status = reporting(shared_->node_name(), recorder, [&] {
      attached = copy();
      attached->recorder_ = recorder;
      attached->load_as_configured();
    });
    return status == 0 ? attached.release() : nullptr;
  }

  /// Also called when only an address has changed.
  std::int32_t onShapeChange(const PluginTensorDesc* inputs, std::int32_t input_count,
                             const PluginTensorDesc* /*outputs*/, std::int32_t output_count) noexcept override {
    return attempt([&] {
      check_output_count(output_count);
      if (execution_ && execution_->takes(list(inputs, input_count))) return;
      InputTypes types;
      for (const PluginTensorDesc& input : list(inputs, input_count)) {
        types.dtypes.push_back(input_dtype(input.type, types.dtypes.size()));
        types.ranks.push_back(checked_rank(input.dims.rank));
      }
      load(std::move(types));
    });
  }

  std::int32_t enqueue(const PluginTensorDesc* input_descs, const PluginTensorDesc* output_descs,
                       const void* const* inputs, void* const* outputs, void* workspace,
                       void* stream) noexcept override {
    return attempt([&] {
      if (!execution_) load_as_configured();
      if (!execution_) throw Error("TensorRT ran it before it showed it any shapes");
      execution_->run({input_descs, output_descs, inputs, outputs, workspace, stream});
    });
  }

 private:
  [[nodiscard]] const Layer& layer() const { return shared_->layer(); }

  std::int32_t attempt(const auto& work) const noexcept { return reporting(shared_->node_name(), recorder_, work); }

  [[nodiscard]] std::unique_ptr<Plugin> copy() const {
    auto other = std::make_unique<Plugin>(shared_, phase_);
    other->input_dtypes_ = input_dtypes_;
    return other;
  }

  /// A weakly typed network would be free to run a float32 node's int8 overload, on quantised values.
  [[nodiscard]] bool departs_from_model(std::span<const DType> first_inputs) const {
    return !input_dtypes_.empty() && layer().takes(input_dtypes_) &&
           std::ranges::mismatch(first_inputs, input_dtypes_).in1 != first_inputs.end();
  }

  void check_output_count(std::int32_t count) const {
    if (count != getNbOutputs()) {
      throw Error(fmt::format("it has {} outputs, but its operator has {}", count, getNbOutputs()));
    }
  }

  /// An engine runs plugins that were deserialised, so one that was not can only be running for the builder.
  void load(InputTypes inputs) {
    execution_ = std::make_unique<const Execution>(*shared_, std::move(inputs), phase_ == TensorRTPhase::Build);
  }

  void load_as_configured() {
    const std::vector<Profile> profiles = shared_->profiles();
    if (!profiles.empty()) load(types_of(profiles.back().inputs));
  }

  std::shared_ptr<SharedLayer> shared_;
  TensorRTPhase phase_;
  mutable std::vector<DType> input_dtypes_;  ///< empty until TensorRT has shown them

  std::forward_list<std::string> saved_;
  nvinfer1::PluginField field_{};
  nvinfer1::PluginFieldCollection fields_{1, &field_};

  nvinfer1::IErrorRecorder* recorder_ = nullptr;
  std::unique_ptr<const Execution> execution_;
};

}  // namespace

std::unique_ptr<nvinfer1::IPluginV3> make_plugin(std::shared_ptr<SharedLayer> shared, TensorRTPhase phase) {
  return std::make_unique<Plugin>(std::move(shared), phase);
}

}  // namespace opgraft::tensorrt
