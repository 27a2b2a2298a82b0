#pragma once

#include <vector>

#include "hosts/tensorrt/api.hpp"
#include "hosts/tensorrt/layer.hpp"

namespace opgraft::tensorrt {

/// Makes plugins of one name: from a node's attributes, or from what an engine holds. It outlives them.
class Creator final : public nvinfer1::IPluginCreatorV3One {
 public:
  explicit Creator(LayerType type);
  Creator(const Creator&) = delete;
  Creator& operator=(const Creator&) = delete;
  ~Creator() override = default;

  nvinfer1::IPluginV3* createPlugin(const char* name, const nvinfer1::PluginFieldCollection* fields,
                                    nvinfer1::TensorRTPhase phase) noexcept override;
  const nvinfer1::PluginFieldCollection* getFieldNames() noexcept override { return &collection_; }
  [[nodiscard]] const char* getPluginName() const noexcept override { return type_.name.c_str(); }
  [[nodiscard]] const char* getPluginVersion() const noexcept override;
  [[nodiscard]] const char* getPluginNamespace() const noexcept override { return type_.name_space.c_str(); }

 private:
  LayerType type_;
  std::vector<nvinfer1::PluginField> attributes_;
  nvinfer1::PluginFieldCollection collection_{};
};

}  // namespace opgraft::tensorrt
