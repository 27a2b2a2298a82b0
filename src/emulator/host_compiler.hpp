// Turns a kernel's CUDA source into a library in this process, with every access to memory checked.
#pragma once

#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "platform/shared_library.hpp"
#include "toolchain/cache.hpp"

namespace opgraft::emulator {

/// May be used from several threads at once. Failures throw `Error`.
class HostCompiler {
 public:
  HostCompiler(std::string command, toolchain::Cache cache) : command_(std::move(command)), cache_(std::move(cache)) {}

  /// Each call gives a copy with its own variables, which exports `opgraft_link`.
  [[nodiscard]] platform::SharedLibrary load(std::string_view source, const std::string& entry);

 private:
  void prepare();
  /// The compiler's output for `file`, from the cache if possible. `object` is linked in unless it is empty.
  [[nodiscard]] std::string compile(std::string_view file, const std::vector<std::string>& flags,
                                    std::string_view object) const;

  std::string command_;
  toolchain::Cache cache_;

  std::mutex preparing_;
  std::string version_;
  std::string support_object_;
};

}  // namespace opgraft::emulator
