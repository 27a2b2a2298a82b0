// Tensors' types and shapes, in TensorRT's terms and in ours.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "hosts/tensorrt/api.hpp"
#include "opgraft/dtype.hpp"

namespace opgraft::tensorrt {

/// Empty for the types that plugins cannot take.
std::optional<DType> find_dtype(nvinfer1::DataType type);

// These throw `Error` for such types. `role` is "input" or "output".
DType input_dtype(nvinfer1::DataType type, std::size_t index);
nvinfer1::DataType plugin_type(DType dtype, std::string_view role, std::size_t index);

/// Throws `Error` for an unknown rank.
std::size_t checked_rank(std::int32_t rank);

inline std::span<const std::int64_t> shape_of(const nvinfer1::Dims& dims) {
  return {dims.sizes.data(), checked_rank(dims.rank)};
}

}  // namespace opgraft::tensorrt
