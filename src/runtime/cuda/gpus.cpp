// Questions about GPUs. None of them creates a context, which would take time and GPU memory.
#include <array>

#include "opgraft/error.hpp"
#include "runtime/cuda/cuda.hpp"
#include "runtime/cuda/driver.hpp"
#include "runtime/cuda/image_choice.hpp"

namespace opgraft::runtime::cuda {

std::optional<int> driver_version() {
  if (driver().version == 0) return std::nullopt;
  return driver().version;
}

std::vector<Gpu> gpus() {
  const Driver& api = driver();
  std::vector<Gpu> found;
  for (int ordinal = 0; ordinal < api.devices; ++ordinal) {
    const int device = api.device(ordinal);
    std::array<char, 256> name{};
    std::size_t memory = 0;
    api.check(api.device_name(name.data(), static_cast<int>(name.size()) - 1, device), "query the GPU");
    api.check(api.device_memory(&memory, device), "query the GPU");
    found.push_back({name.data(), api.architecture(device), memory});
  }
  return found;
}

std::optional<std::string> why_not_served(const program::Program& program, int ordinal) {
  try {
    const int architecture = driver().architecture(driver().device(ordinal));
    require_runnable(program, architecture, driver().version);
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace opgraft::runtime::cuda
