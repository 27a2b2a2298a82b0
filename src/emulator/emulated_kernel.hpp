#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "emulator/heap.hpp"
#include "emulator/host_compiler.hpp"
#include "platform/shared_library.hpp"
#include "runtime/device.hpp"

namespace opgraft::emulator {

/// Compiled at its first launch, because most of a Program's kernels serve sizes that never come.
class EmulatedKernel final : public runtime::Kernel {
 public:
  EmulatedKernel(std::string source, std::string entry, std::shared_ptr<HostCompiler> compiler,
                 std::shared_ptr<const Heap> heap, bool find_races);

  [[nodiscard]] int architecture() const override { return 0; }
  void launch(const runtime::LaunchShape& shape, std::span<void*> arguments, runtime::Stream stream) const override;

 private:
  void check_limits(const runtime::LaunchShape& shape) const;

  std::string source_;
  std::string entry_;
  std::shared_ptr<HostCompiler> compiler_;
  std::shared_ptr<const Heap> heap_;
  bool find_races_;

  mutable std::mutex running_;  ///< launches share the library's variables
  mutable std::optional<platform::SharedLibrary> library_;
};

}  // namespace opgraft::emulator
