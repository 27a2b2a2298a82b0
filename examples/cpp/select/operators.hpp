#pragma once

#include <opgraft/library.hpp>

/// The elements of a vector that are above `threshold`, in order, and their count.
class Select : public opgraft::Operator {
 public:
  explicit Select(const opgraft::Node& node)
      : Operator(node, {node.inputs[0].shape, {}}),
        threshold(node.attribute<float>("threshold")),
        padded(!node.outputs[0].exact) {
    if (node.inputs[0].shape.size() != 1) throw opgraft::Error("its input must be a vector");
  }

 protected:
  float threshold;
  bool padded;  ///< then the rest of the capacity is part of the output, and gets zeros
};

#ifdef OPGRAFT_WITH_CUDA
opgraft::Factory cuda_select();
#else
inline opgraft::Factory cuda_select() { return {}; }
#endif
