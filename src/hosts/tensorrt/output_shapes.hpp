#pragma once

#include <span>

#include "hosts/tensorrt/api.hpp"
#include "opgraft/operator.hpp"

namespace opgraft::tensorrt {

/// Restates the signature's shapes in TensorRT's expressions; an exact size becomes a size tensor. The inputs have the
/// signature's ranks, and there is room for each output. Throws `Error` for a shape that TensorRT cannot state.
void state_output_shapes(const Signature& signature, std::span<const nvinfer1::DimsExprs> inputs,
                         std::span<nvinfer1::DimsExprs> outputs, nvinfer1::VExprBuilder& builder);

}  // namespace opgraft::tensorrt
