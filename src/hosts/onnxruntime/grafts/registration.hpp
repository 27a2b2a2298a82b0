#pragma once

#include "hosts/onnxruntime/api.hpp"

namespace opgraft::onnxruntime {

/// Adds the op types that `options` asks for, if there is a GPU. For a graft whose op type is not added, the host runs
/// the model's own function.
void register_grafts(const Api& api, OrtSessionOptions& options);

}  // namespace opgraft::onnxruntime
