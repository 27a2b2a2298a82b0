// What the CPU and the CUDA operators share: their shapes and their checks.
#pragma once

#include <algorithm>
#include <opgraft/library.hpp>

class Elementwise : public opgraft::Operator {
 public:
  explicit Elementwise(const opgraft::Node& node) : Operator(node, {node.inputs[0].shape}) {}

 protected:
  static std::span<const float> input(const opgraft::Context& context, std::size_t index) {
    const opgraft::Tensor& tensor = context.inputs()[index];
    if (!std::ranges::equal(tensor.shape, context.inputs()[0].shape)) {
      throw opgraft::Error("its inputs must have the same shape");
    }
    return tensor.as<float>();
  }
};

/// Both are empty in a build without CUDA.
struct CudaFactories {
  opgraft::Factory add;
  opgraft::Factory round;
};

#ifdef OPGRAFT_WITH_CUDA
CudaFactories cuda_factories();
#else
inline CudaFactories cuda_factories() { return {}; }
#endif
