// ONNX Runtime cannot shrink an output. So an operator with exact sizes writes those outputs and their counts to
// scratch, and we wait for the counts, allocate, and copy.
#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "opgraft/operator.hpp"
#include "runtime/device.hpp"

namespace opgraft::onnxruntime {

/// The host gets the first `outputs` outputs; the rest are counts. `gpu` is null on the CPU.
std::unique_ptr<const Operator> with_exact_sizes(std::unique_ptr<const Operator> op, std::size_t outputs,
                                                 std::shared_ptr<runtime::Device> gpu, std::string node_name);

}  // namespace opgraft::onnxruntime
