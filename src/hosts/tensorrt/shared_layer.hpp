#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "hosts/tensorrt/layer.hpp"
#include "hosts/tensorrt/saved_layer.hpp"

namespace opgraft::tensorrt {

/// What all clones of one plugin have in common. TensorRT may ask one clone for the workspace and serialise another.
class SharedLayer {
 public:
  /// `type` lives for good. Throws `Error`.
  SharedLayer(const LayerType& type, SavedLayer saved);

  [[nodiscard]] const LayerType& type() const { return type_; }
  [[nodiscard]] const Layer& layer() const { return *layer_; }
  [[nodiscard]] const std::string& node_name() const { return saved_.node_name; }

  /// A hash of the attributes and of our version.
  [[nodiscard]] const std::string& digest() const { return digest_; }
  [[nodiscard]] const std::string& description() const { return description_; }

  /// The workspace for these shapes, which is remembered.
  std::size_t reserve(std::vector<ShapeRange> inputs);

  [[nodiscard]] std::vector<Profile> profiles() const;
  [[nodiscard]] std::string serialise() const;

 private:
  const LayerType& type_;
  mutable std::mutex mutex_;  ///< for the profiles, since nothing else changes
  SavedLayer saved_;
  std::unique_ptr<const Layer> layer_;
  std::string digest_;
  std::string description_;
};

}  // namespace opgraft::tensorrt
