// What an engine file holds for one of our layers. Engines outlive releases, so version 1 never changes:
//
//   "OGTL"  u32 version  text node_name
//   u32 fields    { text name  u32 TensorRT's field type  text bytes }
//   u32 profiles  { u64 workspace  u32 inputs { u32 ONNX's type  u32 rank  { i64 least  i64 most } } }
//
// Numbers are little-endian, and a text is a u32 length and that many bytes.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "hosts/tensorrt/layer.hpp"

namespace opgraft::tensorrt {

/// What TensorRT was told to reserve for some shapes. It does not say at run time how much it did.
struct Profile {
  std::vector<ShapeRange> inputs;
  std::uint64_t workspace;
};

struct SavedLayer {
  std::string node_name;
  std::vector<Field> fields;
  std::vector<Profile> profiles;
};

std::string write_saved_layer(const SavedLayer& layer);

/// Throws `Error` for damage, or a version that this release does not know.
SavedLayer read_saved_layer(std::string_view bytes);

}  // namespace opgraft::tensorrt
