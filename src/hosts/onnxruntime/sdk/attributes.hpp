#pragma once

#include <vector>

#include "hosts/onnxruntime/api.hpp"
#include "opgraft/library.hpp"

namespace opgraft::onnxruntime {

/// Those of `listed` that the node has, each with the type that it has there.
Attributes read_attributes(const Api& api, const OrtKernelInfo& info, const std::vector<Attribute>& listed);

}  // namespace opgraft::onnxruntime
