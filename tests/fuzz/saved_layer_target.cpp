// What the TensorRT plugin reads from an engine, before it comes to the payload.
#include "fuzz/exercise.hpp"
#include "hosts/tensorrt/saved_layer.hpp"

namespace fuzz {
namespace {

bool run_saved_layer(std::string_view input) {
  opgraft::tensorrt::SavedLayer layer;
  if (!succeeds([&] { layer = opgraft::tensorrt::read_saved_layer(input); })) return false;
  require(write_saved_layer(layer) == input, "a layer is written as it was read");
  return true;
}

std::vector<std::string> saved_layer_seeds() {
  const opgraft::tensorrt::Profile profile{{{opgraft::DType::Float32, {1, 2}, {9, 2}}}, 256};
  return {opgraft::tensorrt::write_saved_layer({"n", {{"program", nvinfer1::PluginFieldType::Int8, "p"}}, {profile}})};
}

}  // namespace

const Target kSavedLayer{"saved_layer", run_saved_layer, saved_layer_seeds, mutate_bytes};

}  // namespace fuzz
