// What the model says about a node.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "hosts/onnxruntime/api.hpp"
#include "opgraft/operator.hpp"

namespace opgraft::onnxruntime {

/// The node's name, or its first output's when it has none.
std::string node_name(const Api& api, const OrtKernelInfo& info);

/// The number of outputs, without the empty names at their end.
std::size_t named_outputs(const Api& api, const OrtKernelInfo& info);

/// The inputs' ranks, with 0 for an unknown one.
std::vector<std::size_t> declared_ranks(const Api& api, const OrtKernelInfo& info);

/// Throws `Error` where the node and the signature disagree. The host allocates outputs by the model's types, so a
/// narrower one would let a kernel write out of range.
void check_node(const Api& api, const OrtKernelInfo& info, const Signature& signature);

std::string type_name(ONNXTensorElementDataType type);

}  // namespace opgraft::onnxruntime
