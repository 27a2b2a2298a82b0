// Everything that libopgraft_onnxruntime exports. docs/onnxruntime.md describes these functions for their callers.
#include <fmt/core.h>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <string_view>

#include "hosts/onnxruntime/api.hpp"
#include "hosts/onnxruntime/faults.hpp"
#include "hosts/onnxruntime/grafts/registration.hpp"
#include "hosts/onnxruntime/node_kernel.hpp"

#define OPGRAFT_EXPORT extern "C" [[gnu::visibility("default")]]

using namespace opgraft::onnxruntime;  // NOLINT(google-build-using-namespace)

OPGRAFT_EXPORT OrtStatus* ORT_API_CALL RegisterCustomOps(OrtSessionOptions* options, const OrtApiBase* host) noexcept {
  const Api oldest{*host->GetApi(1), false};  // every host has this one, and it can make a status
  return oldest.to_status([&] {
    if (host->GetApi(kApiVersion) == nullptr) {
      throw opgraft::Error(fmt::format("opgraft needs ONNX Runtime 1.{} or newer, but this is {}. Upgrade ONNX Runtime",
                                       kApiVersion, host->GetVersionString()));
    }
    register_grafts(api_of(*host), *options);
  });
}

OPGRAFT_EXPORT void opgraft_set_session_tag(std::uint64_t tag) noexcept { set_session_tag(tag); }

OPGRAFT_EXPORT std::size_t opgraft_take_fault(std::uint64_t tag, char* message, std::size_t capacity) noexcept {
  const auto report = [&](std::string_view text) {
    if (capacity > 0) message[text.copy(message, capacity - 1)] = '\0';
    return text.size();
  };
  try {
    return report(take_faults(tag));
  } catch (const std::exception& error) {
    return report(error.what());
  }
}

OPGRAFT_EXPORT std::uint64_t opgraft_launch_count() noexcept { return launch_count(); }
