#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace opgraft {

/// Element types, numbered as in ONNX's TensorProto.
enum class DType : std::uint8_t {
  Float32 = 1,
  UInt8 = 2,
  Int8 = 3,
  UInt16 = 4,
  Int16 = 5,
  Int32 = 6,
  Int64 = 7,
  Bool = 9,
  Float16 = 10,
  Float64 = 11,
  UInt32 = 12,
  UInt64 = 13,
  BFloat16 = 16,
};

namespace detail {

struct DTypeInfo {
  DType dtype;
  std::string_view name;
  int bytes;
};

inline constexpr std::array<DTypeInfo, 13> kDTypes{{
    {DType::Float32, "float32", 4},
    {DType::UInt8, "uint8", 1},
    {DType::Int8, "int8", 1},
    {DType::UInt16, "uint16", 2},
    {DType::Int16, "int16", 2},
    {DType::Int32, "int32", 4},
    {DType::Int64, "int64", 8},
    {DType::Bool, "bool", 1},
    {DType::Float16, "float16", 2},
    {DType::Float64, "float64", 8},
    {DType::UInt32, "uint32", 4},
    {DType::UInt64, "uint64", 8},
    {DType::BFloat16, "bfloat16", 2},
}};

constexpr DTypeInfo info(DType dtype) {
  for (const DTypeInfo& entry : kDTypes) {
    if (entry.dtype == dtype) return entry;
  }
  return {dtype, "unknown", 0};
}

}  // namespace detail

constexpr int size_of(DType dtype) { return detail::info(dtype).bytes; }

/// NumPy's name for the type.
constexpr std::string_view name_of(DType dtype) { return detail::info(dtype).name; }

/// Empty for the ONNX types that opgraft has no kernels for (strings, complex numbers, 8-bit floats, ...).
constexpr std::optional<DType> dtype_from_onnx(std::int64_t code) {
  for (const detail::DTypeInfo& entry : detail::kDTypes) {
    if (static_cast<std::int64_t>(entry.dtype) == code) return entry.dtype;
  }
  return std::nullopt;
}

}  // namespace opgraft
