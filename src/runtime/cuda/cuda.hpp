// NVIDIA GPUs, through a driver that is opened on first use.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "program/program.hpp"
#include "runtime/device.hpp"

namespace opgraft::runtime::cuda {

struct Gpu {
  std::string name;
  int architecture;    ///< 90 for sm_90
  std::size_t memory;  ///< bytes
};

/// 13000 for CUDA 13.0. Empty when no driver is installed.
std::optional<int> driver_version();

/// By ordinal. Empty when there is no driver, or the driver finds no GPU.
std::vector<Gpu> gpus();

/// Empty when that GPU and its driver can run the Program; otherwise the cause and the fix.
std::optional<std::string> why_not_served(const program::Program& program, int ordinal);

/// All callers share one Device for each GPU, and so its loaded code. Throws `Error` when there is no such GPU.
std::shared_ptr<Device> cuda_device(int ordinal);

/// For a host that does not name its GPU: the Device of the calling thread's CUDA context, or GPU 0's if it has none.
std::shared_ptr<Device> current_device();

}  // namespace opgraft::runtime::cuda
