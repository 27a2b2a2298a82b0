#pragma once

#include <memory>

#include "runtime/device.hpp"

namespace opgraft::tensorrt {

/// Where the calling thread's grafts run. Tests link another definition in place of device.cpp. Throws `Error`.
std::shared_ptr<runtime::Device> graft_device();

}  // namespace opgraft::tensorrt
