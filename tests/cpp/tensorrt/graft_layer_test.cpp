#include <gtest/gtest.h>
#include <malloc.h>

#include "hosts/tensorrt/layer.hpp"
#include "program/payload.hpp"

namespace opgraft::tensorrt {
namespace {

std::size_t heap_bytes() { return mallinfo2().uordblks + mallinfo2().hblkhd; }

TEST(GraftLayer, ManyLayersDoNotHoldTheirCodeDecompressed) {
  constexpr std::size_t kCodeBytes = std::size_t{8} << 20U;
  const std::string payload = program::write_payload(
      {.outputs = {{"y", DType::Float32, {}}}, .modules = {{std::string(kCodeBytes, '\0'), {}}}, .plans = {{}}});
  const std::vector<Field> fields{{"program", nvinfer1::PluginFieldType::Int8, payload}};
  const LayerType type = layer_types().front();

  const std::size_t before = heap_bytes();
  std::vector<std::unique_ptr<const Layer>> layers(16);
  for (auto& layer : layers) layer = type.make("node", fields);
  EXPECT_LT(heap_bytes(), before + kCodeBytes);
}

}  // namespace
}  // namespace opgraft::tensorrt
