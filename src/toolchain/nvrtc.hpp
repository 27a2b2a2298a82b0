// NVIDIA's run-time compiler. It is opened by path, so opgraft builds and starts without any part of CUDA.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

namespace opgraft::toolchain {

struct DeviceCode {
  std::string cubin;
  std::string ptx;
};

/// May be used from several threads at once. Failures throw `Error`.
class Nvrtc {
 public:
  struct Version {
    int major;
    int minor;
  };

  explicit Nvrtc(const std::filesystem::path& library);

  [[nodiscard]] Version version() const { return version_; }
  /// In rising order: 90 for sm_90.
  [[nodiscard]] std::vector<int> architectures() const;
  /// The options that `compile` passes.
  [[nodiscard]] std::vector<std::string> options(int architecture) const;
  /// The error for a source that does not compile carries the compiler's log.
  [[nodiscard]] DeviceCode compile(const std::string& source, int architecture) const;

 private:
  struct Api;
  std::shared_ptr<const Api> api_;
  Version version_{};
};

}  // namespace opgraft::toolchain
