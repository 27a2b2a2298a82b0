// ONNX Runtime's C interface, with its statuses turned into exceptions and back.
#pragma once

#include <onnxruntime_c_api.h>

#include <cstdint>
#include <exception>
#include <memory>
#include <string>

#include "opgraft/error.hpp"

namespace opgraft::onnxruntime {

/// What we ask for and what we claim. The header's own version would lock out older hosts.
inline constexpr std::uint32_t kApiVersion = 18;

using GetSyncStream = OrtStatus*(ORT_API_CALL*)(const OrtKernelContext*, OrtSyncStream**);

struct Api {
  const OrtApi& calls;
  /// From ONNX Runtime 1.24, an input's shape can be read without a heap allocation.
  bool lends_shapes;
  /// KernelContext_GetSyncStream, or null before ONNX Runtime 1.28.
  GetSyncStream get_sync_stream = nullptr;

  const OrtApi* operator->() const { return &calls; }

  /// Throws the status's message as an `Error`.
  void check(OrtStatus* status) const {
    if (status != nullptr) fail(status);
  }
  [[noreturn]] void fail(OrtStatus* status) const;

  /// For the calls that are made twice: `read(null, &size)` for the size, then `read(buffer, &size)`.
  std::string text(const auto& read) const {
    std::size_t size = 0;
    check(read(nullptr, &size));
    std::string result(size, '\0');
    check(read(result.data(), &size));
    if (!result.empty()) result.pop_back();  // the terminator
    return result;
  }

  /// The body of every callback that can fail: no exception may reach the host.
  OrtStatus* to_status(const auto& work) const noexcept {
    try {
      work();
      return nullptr;
    } catch (const std::exception& error) {
      return calls.CreateStatus(ORT_FAIL, error.what());
    } catch (...) {
      return calls.CreateStatus(ORT_FAIL, "opgraft met an unknown exception");
    }
  }
};

/// Throws `Error` for a host that is older than `kApiVersion`.
Api api_of(const OrtApiBase& host);

/// The body of `RegisterCustomOps`.
OrtStatus* with_api(const OrtApiBase& host, const auto& work) noexcept {
  const Api oldest{*host.GetApi(1), false};  // every host has this one, and it can make a status
  return oldest.to_status([&] { work(api_of(host)); });
}

/// An object of the host's, with the host's function for releasing it.
template <typename T>
using Owned = std::unique_ptr<T, void(ORT_API_CALL*)(T*)>;

}  // namespace opgraft::onnxruntime
