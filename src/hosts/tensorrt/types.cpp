#include "hosts/tensorrt/types.hpp"

#include <fmt/core.h>

#include <array>
#include <string>
#include <utility>

#include "opgraft/error.hpp"

namespace opgraft::tensorrt {
namespace {

using nvinfer1::DataType;

constexpr std::array<std::pair<DataType, DType>, 6> kPluginTypes{{
    {DataType::Float, DType::Float32},
    {DataType::Half, DType::Float16},
    {DataType::BFloat16, DType::BFloat16},
    {DataType::Int8, DType::Int8},
    {DataType::Int32, DType::Int32},
    {DataType::Int64, DType::Int64},
}};

[[noreturn]] void refuse(std::string_view role, std::size_t index, std::string_view type) {
  throw Error(
      fmt::format("{} {} is {}, which TensorRT's plugins cannot take. Cast it in the model, as `opgraft build "
                  "--host tensorrt` does for bool and uint8",
                  role, index, type));
}

}  // namespace

std::optional<DType> find_dtype(DataType type) {
  for (const auto& [theirs, ours] : kPluginTypes) {
    if (theirs == type) return ours;
  }
  return std::nullopt;
}

DType input_dtype(DataType type, std::size_t index) {
  if (const std::optional<DType> dtype = find_dtype(type)) return *dtype;
  if (type == DataType::Bool) refuse("input", index, name_of(DType::Bool));
  if (type == DataType::UInt8) refuse("input", index, name_of(DType::UInt8));
  refuse("input", index, fmt::format("of TensorRT's type {}", static_cast<int>(type)));
}

DataType plugin_type(DType dtype, std::string_view role, std::size_t index) {
  for (const auto& [theirs, ours] : kPluginTypes) {
    if (ours == dtype) return theirs;
  }
  refuse(role, index, name_of(dtype));
}

std::size_t checked_rank(std::int32_t rank) {
  if (rank < 0 || rank > nvinfer1::kMaxDims) throw Error("TensorRT does not know the rank of one of its tensors");
  return static_cast<std::size_t>(rank);
}

}  // namespace opgraft::tensorrt
