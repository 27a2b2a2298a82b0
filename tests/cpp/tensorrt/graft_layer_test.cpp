#include <gtest/gtest.h>

#include "heap_bytes.hpp"
#include "hosts/tensorrt/layer.hpp"
#include "program/payload.hpp"

namespace opgraft::tensorrt {
namespace {

using samples::heap_bytes;

TEST(GraftLayer, ManyLayersDoNotHoldTheirCodeDecompressed) {
  if (!heap_bytes()) GTEST_SKIP() << "needs glibc's heap";
  constexpr std::size_t kCodeBytes = std::size_t{8} << 20U;
  const std::string payload = program::write_payload(
      {.outputs = {{"y", DType::Float32, {}}}, .modules = {{std::string(kCodeBytes, '\0'), {}}}, .plans = {{}}});
  const std::vector<Field> fields{{"program", nvinfer1::PluginFieldType::Int8, payload}};
  const LayerType type = layer_types().front();

  const std::size_t before = heap_bytes().value();
  std::vector<std::unique_ptr<const Layer>> layers(16);
  for (auto& layer : layers) layer = type.make("node", fields);
  EXPECT_LT(heap_bytes().value(), before + kCodeBytes);
}

}  // namespace
}  // namespace opgraft::tensorrt
