#include "hosts/tensorrt/execution.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

#include "hosts/tensorrt/types.hpp"
#include "opgraft/error.hpp"
#include "program/evaluation.hpp"
#include "program/small_buffer.hpp"
#include "program/text.hpp"
#include "runtime/launch_count.hpp"
#include "runtime/reporting_context.hpp"

namespace opgraft::tensorrt {
namespace {

bool holds(const ShapeRange& range, const Tensor& tensor) {
  if (range.dtype != tensor.dtype || range.most.size() != tensor.shape.size()) return false;
  for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    if (tensor.shape[axis] < range.least[axis] || tensor.shape[axis] > range.most[axis]) return false;
  }
  return true;
}

/// The size along an exact axis is not known yet, whatever TensorRT puts there.
bool agree(const Signature::Output& output, std::span<const std::int64_t> ours, std::span<const std::int64_t> theirs) {
  if (ours.size() != theirs.size()) return false;
  for (std::size_t axis = 0; axis < ours.size(); ++axis) {
    if (ours[axis] != theirs[axis] && !(output.exact && std::cmp_equal(output.exact->axis, axis))) return false;
  }
  return true;
}

class Call final : public runtime::ReportingContext {
 public:
  Call(const Enqueue& arguments, const Signature& signature, std::span<const Profile> profiles, bool is_trial)
      : arguments_(arguments),
        signature_(signature),
        profiles_(profiles),
        is_trial_(is_trial),
        inputs_(signature.inputs.size()) {
    for (std::size_t index = 0; index < signature.inputs.size(); ++index) {
      const nvinfer1::PluginTensorDesc& input = arguments.input_descs[index];
      inputs_[index] = {input_dtype(input.type, index), shape_of(input.dims), arguments.inputs[index]};
    }
  }

  [[nodiscard]] std::span<const Tensor> inputs() const override { return inputs_.span(); }
  [[nodiscard]] Stream stream() const override { return arguments_.stream; }
  [[nodiscard]] bool is_trial() const override { return is_trial_; }

  void* output(std::size_t index, std::span<const std::int64_t> shape) override {
    const Signature::Output& stated = signature_.outputs.at(index);
    const nvinfer1::PluginTensorDesc& reserved = arguments_.output_descs[index];
    if (find_dtype(reserved.type) != stated.dtype || !agree(stated, shape, shape_of(reserved.dims))) {
      throw Error(fmt::format(
          "it writes output {} as {} {}, but TensorRT reserved another type or shape, {}. Build "
          "the engine again with this library",
          index, name_of(stated.dtype), program::shape_text(shape), program::shape_text(shape_of(reserved.dims))));
    }
    return arguments_.outputs[index];
  }

  void* scratch(std::size_t bytes) override {
    // Any profile that holds these shapes may be the one in use.
    for (const Profile& profile : profiles_) {
      if (bytes > profile.workspace && std::ranges::equal(profile.inputs, inputs(), holds)) {
        throw Error(
            fmt::format("it needs {} bytes of scratch, but the engine reserved {}. Build the engine again with "
                        "this library. An SDK operator whose need is not greatest at the largest or smallest "
                        "shapes must override max_scratch_bytes()",
                        bytes, profile.workspace));
      }
    }
    const auto address = std::bit_cast<std::uintptr_t>(arguments_.workspace);
    if (bytes > 0 && (address == 0 || address % program::kMaxAlignment != 0)) {
      throw Error(
          fmt::format("it needs {} bytes of scratch, but TensorRT's workspace is missing or not on a {}-byte "
                      "boundary. Check the memory given to the execution context",
                      bytes, program::kMaxAlignment));
    }
    return arguments_.workspace;
  }

  void ran_step(std::string_view /*label*/, bool launched_kernel) override {
    if (launched_kernel) runtime::count_launch();
  }

 private:
  static constexpr std::size_t kUsualInputs = 32;

  const Enqueue& arguments_;
  const Signature& signature_;
  std::span<const Profile> profiles_;
  bool is_trial_;
  program::SmallBuffer<Tensor, kUsualInputs> inputs_;
};

}  // namespace

Execution::Execution(const SharedLayer& shared, InputTypes inputs, bool is_trial)
    : inputs_(std::move(inputs)),
      profiles_(shared.profiles()),
      is_trial_(is_trial),
      operator_(shared.layer().load(inputs_)) {}

bool Execution::takes(std::span<const nvinfer1::PluginTensorDesc> inputs) const {
  using Desc = nvinfer1::PluginTensorDesc;
  const auto has_dtype = [](const Desc& input, DType dtype) { return find_dtype(input.type) == dtype; };
  const auto has_rank = [](const Desc& input, std::size_t rank) { return std::cmp_equal(input.dims.rank, rank); };
  return std::ranges::equal(inputs, inputs_.dtypes, has_dtype) && std::ranges::equal(inputs, inputs_.ranks, has_rank);
}

void Execution::run(const Enqueue& arguments) const {
  Call call(arguments, operator_->signature(), profiles_, is_trial_);
  operator_->run(call);
}

std::optional<std::string> Execution::take_fault() const { return is_trial_ ? std::nullopt : operator_->take_fault(); }

}  // namespace opgraft::tensorrt
