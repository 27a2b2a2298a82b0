// NVIDIA's run-time compiler. It is opened by path, so opgraft builds and starts without any part of CUDA.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace opgraft::toolchain {

/// What users' sources need and generated ones do not.
struct SourceExtras {
  std::map<std::string, std::string> headers{};  ///< by name
  std::vector<std::string> names{};              ///< expressions such as "add<float>", to instantiate and look up
  std::vector<std::string> options{};
  bool specific = false;  ///< sm_90a in the place of sm_90
};

struct DeviceCode {
  std::string cubin;
  std::string ptx;
  std::vector<std::string> symbols{};  ///< for each of `SourceExtras::names`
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
  /// Any driver of the same major version loads a cubin, but PTX needs one that knows its exact version.
  [[nodiscard]] int cubin_driver() const { return 1000 * version_.major; }
  [[nodiscard]] int ptx_driver() const { return cubin_driver() + 10 * version_.minor; }
  /// In rising order: 90 for sm_90.
  [[nodiscard]] std::vector<int> architectures() const;
  /// The options that `compile` passes.
  [[nodiscard]] std::vector<std::string> options(int architecture, const SourceExtras& extras = {}) const;
  /// The error for a source that does not compile carries the compiler's log.
  [[nodiscard]] DeviceCode compile(const std::string& source, int architecture, const SourceExtras& extras = {}) const;

 private:
  struct Api;
  std::shared_ptr<const Api> api_;
  Version version_{};
};

}  // namespace opgraft::toolchain
