// What libopgraft_tensorrt exports besides TensorRT's entry points. They work as those of libopgraft_onnxruntime do.
#include <cstddef>
#include <cstdint>

#include "platform/export.hpp"
#include "runtime/faults.hpp"
#include "runtime/launch_count.hpp"

OPGRAFT_EXPORT std::size_t opgraft_take_fault(std::uint64_t tag, char* message, std::size_t capacity) noexcept {
  return opgraft::runtime::take_faults(tag, message, capacity);
}

OPGRAFT_EXPORT std::uint64_t opgraft_launch_count() noexcept { return opgraft::runtime::launch_count(); }
