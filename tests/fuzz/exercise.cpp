#include "fuzz/exercise.hpp"

#include <algorithm>
#include <memory>

#include "hosts/tensorrt/grafts/scratch_bound.hpp"
#include "program/describe.hpp"
#include "program/manifest.hpp"
#include "program/shape_rules.hpp"
#include "program/shapes.hpp"
#include "runtime/program_operator.hpp"
#include "runtime/recording_device.hpp"

namespace fuzz {

using namespace opgraft;           // NOLINT(google-build-using-namespace)
using namespace opgraft::program;  // NOLINT(google-build-using-namespace)

namespace {

/// Lends buffers of exactly the size asked for, so that the sanitizer sees a step that leaves one.
class SmallCall final : public Context {
 public:
  SmallCall(const Program& program, std::span<const Shape> shapes) : program_(program) {
    for (const Shape& shape : shapes) {
      const DType dtype = program.inputs[inputs_.size()].dtype;
      inputs_.push_back({dtype, shape, lend(byte_size(dtype, shape))});
    }
  }

  [[nodiscard]] std::span<const Tensor> inputs() const override { return inputs_; }
  [[nodiscard]] Stream stream() const override { return nullptr; }
  void* output(std::size_t index, std::span<const std::int64_t> shape) override {
    return lend(byte_size(program_.outputs.at(index).dtype, shape));
  }
  void* scratch(std::size_t bytes) override {
    require(bytes <= promised_scratch, "a call takes no more scratch than either host was promised");
    return lend(bytes);
  }

  std::size_t promised_scratch = 0;

 private:
  void* lend(std::optional<std::size_t> bytes) {
    constexpr std::size_t kMostBytes = 4096;
    if (!bytes || *bytes > kMostBytes) throw Error("out of memory");
    return buffers_.emplace_back(*bytes).data();
  }

  const Program& program_;
  std::vector<std::vector<std::byte>> buffers_;
  std::vector<Tensor> inputs_;
};

void read_last_element(const runtime::TiledTensor& tensor) {
  std::uint64_t offset = (tensor.sizes[0] - 1) * static_cast<std::uint64_t>(tensor.element_bytes);
  for (std::size_t axis = 1; axis < tensor.sizes.size(); ++axis) {
    offset += (tensor.sizes[axis] - 1) * tensor.strides[axis - 1];
  }
  [[maybe_unused]] const char last =
      static_cast<const volatile char*>(tensor.address)[offset + tensor.element_bytes - 1];
}

std::unique_ptr<const Operator> load(const Program& program) {
  const auto device = std::make_shared<samples::RecordingDevice>();
  device->on_load = [](const Module& module) {
    if (module.images.empty() || module.images.front().architecture > 120) throw runtime::NoCode("no image");
  };
  device->on_encode = read_last_element;
  return runtime::make_operator(program, device, "node");
}

void call_with(const Program& program, const Operator& loaded, std::int64_t free_size) {
  std::vector<Shape> shapes;
  std::vector<tensorrt::ShapeRange> ranges;
  for (const Input& input : program.inputs) {
    Shape& shape = shapes.emplace_back(input.shape);
    std::ranges::replace(shape, kAnySize, free_size);
    ranges.push_back({input.dtype, shape, shape});
  }
  SmallCall call(program, shapes);
  const std::size_t most = loaded.scratch_bytes(call.inputs());
  call.promised_scratch = most == 0 ? 0 : std::min(most, tensorrt::scratch_bound(program, ranges));
  loaded.run(call);
}

}  // namespace

void exercise(const Program& program) {
  const Content written = write_manifest(program);
  const Program again = read_manifest(written.manifest, written.blobs);
  const Content rewritten = write_manifest(again);
  require(rewritten.manifest == written.manifest && rewritten.blobs == written.blobs, "a Program reads back equal");
  describe(program);

  succeeds([&] { index_limits(program, input_shapes(program, Shape(program.usage.sizes.size(), 3))); });
  succeeds([&] {
    const std::unique_ptr<const Operator> loaded = load(program);
    for (const std::int64_t free_size : {0, 5}) succeeds([&] { call_with(program, *loaded, free_size); });
  });
}

}  // namespace fuzz
