#include "hosts/onnxruntime/node_info.hpp"

#include <fmt/core.h>

#include <optional>
#include <string_view>

namespace opgraft::onnxruntime {
namespace {

struct Declared {
  ONNXTensorElementDataType type = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  std::size_t rank = 0;
};

Declared declared(const Api& api, const auto& get_type, const OrtKernelInfo& info, std::size_t index) {
  OrtTypeInfo* type = nullptr;
  api.check(get_type(&info, index, &type));
  const Owned<OrtTypeInfo> owned(type, api->ReleaseTypeInfo);
  const OrtTensorTypeAndShapeInfo* tensor = nullptr;
  api.check(api->CastTypeInfoToTensorInfo(type, &tensor));
  Declared result;
  if (tensor == nullptr) return result;
  api.check(api->GetTensorElementType(tensor, &result.type));
  api.check(api->GetDimensionsCount(tensor, &result.rank));
  return result;
}

std::string output_name(const Api& api, const OrtKernelInfo& info, std::size_t index) {
  return api.text(
      [&](char* text, std::size_t* size) { return api->KernelInfo_GetOutputName(&info, index, text, size); });
}

}  // namespace

std::string node_name(const Api& api, const OrtKernelInfo& info) {
  const std::string name =
      api.text([&](char* text, std::size_t* size) { return api->KernelInfo_GetNodeName(&info, text, size); });
  return name.empty() ? output_name(api, info, 0) : name;
}

std::size_t named_outputs(const Api& api, const OrtKernelInfo& info) {
  std::size_t count = 0;
  api.check(api->KernelInfo_GetOutputCount(&info, &count));
  while (count > 0 && output_name(api, info, count - 1).empty()) --count;
  return count;
}

std::vector<std::size_t> declared_ranks(const Api& api, const OrtKernelInfo& info) {
  std::size_t count = 0;
  api.check(api->KernelInfo_GetInputCount(&info, &count));
  std::vector<std::size_t> ranks;
  for (std::size_t index = 0; index < count; ++index) {
    ranks.push_back(declared(api, api->KernelInfo_GetInputTypeInfo, info, index).rank);
  }
  return ranks;
}

void check_node(const Api& api, const OrtKernelInfo& info, const Signature& signature) {
  constexpr std::string_view kFix = "Build the model again, and make no edits to it afterwards";
  std::size_t inputs = 0;
  api.check(api->KernelInfo_GetInputCount(&info, &inputs));
  const std::size_t outputs = named_outputs(api, info);
  if (inputs != signature.inputs.size() || outputs != signature.outputs.size()) {
    throw Error(fmt::format("it has {} inputs and {} outputs, but its operator has {} and {}. {}", inputs, outputs,
                            signature.inputs.size(), signature.outputs.size(), kFix));
  }
  for (std::size_t index = 0; index < outputs; ++index) {
    const ONNXTensorElementDataType type = declared(api, api->KernelInfo_GetOutputTypeInfo, info, index).type;
    if (dtype_from_onnx(type) != signature.outputs[index].dtype) {
      throw Error(fmt::format("the model declares output {} as {}, but its operator writes {}. {}", index,
                              type_name(type), name_of(signature.outputs[index].dtype), kFix));
    }
  }
}

std::string type_name(ONNXTensorElementDataType type) {
  const std::optional<DType> dtype = dtype_from_onnx(type);
  return dtype ? std::string(name_of(*dtype)) : fmt::format("ONNX type {}", static_cast<int>(type));
}

}  // namespace opgraft::onnxruntime
