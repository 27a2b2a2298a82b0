#include "hosts/onnxruntime/api.hpp"

#include <fmt/core.h>

#include <charconv>
#include <cstddef>
#include <string_view>

#include "platform/host_abi.hpp"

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

/// Building needs only the header of 1.24, so the function is taken by its place in the table, which never changes.
GetSyncStream find_get_sync_stream(const OrtApiBase& host) {
  if (!platform::kCatchesHostExceptions) return nullptr;  // it is for calling an allocator that throws
  constexpr std::uint32_t kSince = 28;
  constexpr std::size_t kPlace = 423;
#if ORT_API_VERSION >= 28
  static_assert(offsetof(OrtApi, KernelContext_GetSyncStream) == kPlace * sizeof(GetSyncStream));
#endif
  const OrtApi* const table = newest_api_version(host) >= kSince ? host.GetApi(kSince) : nullptr;
  return table == nullptr ? nullptr : reinterpret_cast<const GetSyncStream*>(table)[kPlace];
}

}  // namespace

void Api::fail(OrtStatus* status) const {
  const Owned<OrtStatus> owned(status, calls.ReleaseStatus);
  throw Error(calls.GetErrorMessage(status));
}

Api api_of(const OrtApiBase& host) {
  if (newest_api_version(host) < kApiVersion || host.GetApi(kApiVersion) == nullptr) {
    throw Error(fmt::format("opgraft needs ONNX Runtime 1.{} or newer, but this is {}. Upgrade ONNX Runtime",
                            kApiVersion, host.GetVersionString()));
  }
  constexpr std::uint32_t kLendsShapes = 24;
  const OrtApi* const newer = newest_api_version(host) >= kLendsShapes ? host.GetApi(kLendsShapes) : nullptr;
  return {newer != nullptr ? *newer : *host.GetApi(kApiVersion), newer != nullptr, find_get_sync_stream(host)};
}

}  // namespace opgraft::onnxruntime
