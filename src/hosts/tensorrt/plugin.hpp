#pragma once

#include <memory>

#include "hosts/tensorrt/api.hpp"
#include "hosts/tensorrt/shared_layer.hpp"

namespace opgraft::tensorrt {

inline constexpr const char* kPluginVersion = "1";

/// The one field that a plugin serialises. It holds a `SavedLayer`.
inline constexpr const char* kSavedField = "opgraft";

/// Needs no GPU until the plugin is attached to a context or told its shapes.
std::unique_ptr<nvinfer1::IPluginV3> make_plugin(std::shared_ptr<SharedLayer> shared, nvinfer1::TensorRTPhase phase);

}  // namespace opgraft::tensorrt
