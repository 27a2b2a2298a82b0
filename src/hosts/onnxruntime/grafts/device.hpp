// Where grafts run. Tests link other definitions in place of device.cpp.
#pragma once

#include <memory>
#include <optional>

#include "hosts/onnxruntime/api.hpp"
#include "hosts/onnxruntime/node_kernel.hpp"
#include "runtime/device.hpp"

namespace opgraft::onnxruntime {

/// Empty on a machine that cannot run grafts.
std::optional<Provider> graft_provider();

/// For a node on that provider. Throws `Error`.
std::shared_ptr<runtime::Device> graft_device(const Api& api, const OrtKernelInfo& info);

}  // namespace opgraft::onnxruntime
