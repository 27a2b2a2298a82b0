#include "hosts/onnxruntime/api.hpp"

#include <fmt/core.h>

#include <charconv>
#include <string_view>

namespace opgraft::onnxruntime {
namespace {

/// 24 for ONNX Runtime 1.24.2. Simply asking for an interface that is too new would make the host print a complaint.
std::uint32_t newest_api_version(const OrtApiBase& host) {
  constexpr std::string_view kMajor = "1.";
  const std::string_view version = host.GetVersionString();
  std::uint32_t minor = kApiVersion;
  if (version.starts_with(kMajor)) {
    std::from_chars(version.data() + kMajor.size(), version.data() + version.size(), minor);
  }
  return minor;
}

}  // namespace

void Api::fail(OrtStatus* status) const {
  const Owned<OrtStatus> owned(status, calls.ReleaseStatus);
  throw Error(calls.GetErrorMessage(status));
}

Api api_of(const OrtApiBase& host) {
  if (host.GetApi(kApiVersion) == nullptr) {
    throw Error(fmt::format("opgraft needs ONNX Runtime 1.{} or newer, but this is {}. Upgrade ONNX Runtime",
                            kApiVersion, host.GetVersionString()));
  }
  constexpr std::uint32_t kLendsShapes = 24;
  const OrtApi* const newer = newest_api_version(host) >= kLendsShapes ? host.GetApi(kLendsShapes) : nullptr;
  return {newer != nullptr ? *newer : *host.GetApi(kApiVersion), newer != nullptr};
}

}  // namespace opgraft::onnxruntime
