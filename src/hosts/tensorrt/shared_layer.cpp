#include "hosts/tensorrt/shared_layer.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace opgraft::tensorrt {
namespace {

/// 64-bit FNV-1a. A collision could only make TensorRT reuse a timing.
std::string digest_of(const std::vector<Field>& fields) {
  std::uint64_t hash = 0xCBF29CE484222325U;
  for (const char byte : write_saved_layer({OPGRAFT_VERSION, fields, {}})) {
    hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001B3U;
  }
  return fmt::format("{:016x}", hash);
}

}  // namespace

SharedLayer::SharedLayer(const LayerType& type, SavedLayer saved)
    : type_(type),
      saved_(std::move(saved)),
      layer_(type.make(saved_.node_name, saved_.fields)),
      digest_(digest_of(saved_.fields)),
      description_(fmt::format("opgraft {} {}", type.name, digest_)) {}

std::size_t SharedLayer::reserve(std::vector<ShapeRange> inputs) {
  const std::scoped_lock lock(mutex_);
  const auto known = std::ranges::find(saved_.profiles, inputs, &Profile::inputs);
  if (known != saved_.profiles.end()) return known->workspace;
  const std::size_t bytes = layer_->max_scratch_bytes(inputs);
  saved_.profiles.push_back({std::move(inputs), bytes});
  return bytes;
}

std::vector<Profile> SharedLayer::profiles() const {
  const std::scoped_lock lock(mutex_);
  return saved_.profiles;
}

std::string SharedLayer::serialise() const {
  const std::scoped_lock lock(mutex_);
  return write_saved_layer(saved_);
}

}  // namespace opgraft::tensorrt
