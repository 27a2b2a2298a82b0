#include "hosts/tensorrt/saved_layer.hpp"

#include <fmt/core.h>

#include <bit>
#include <cstring>
#include <optional>

#include "opgraft/error.hpp"

namespace opgraft::tensorrt {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "OGTL";
constexpr std::uint32_t kVersion = 1;

[[noreturn]] void damaged() { throw Error("its data in the engine is damaged. Build the engine again"); }

class Writer {
 public:
  template <typename T>
  void number(auto value) {
    const auto converted = static_cast<T>(value);
    bytes.append(reinterpret_cast<const char*>(&converted), sizeof converted);
  }
  void text(std::string_view value) {
    number<std::uint32_t>(value.size());
    bytes.append(value);
  }

  std::string bytes{kMagic};
};

class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  std::string_view take(std::size_t count) {
    if (count > rest_.size()) damaged();
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }
  template <typename T>
  T number() {
    T value{};
    take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }
  std::string text() { return std::string(take(number<std::uint32_t>())); }

  /// Grows as items arrive, so that a wrong count cannot ask for memory.
  auto list(const auto& read_item) {
    std::vector<decltype(read_item())> items;
    for (auto left = number<std::uint32_t>(); left > 0; --left) items.push_back(read_item());
    return items;
  }

  [[nodiscard]] bool at_end() const { return rest_.empty(); }

 private:
  std::string_view rest_;
};

void write_range(Writer& out, const ShapeRange& range) {
  out.number<std::uint32_t>(range.dtype);
  out.number<std::uint32_t>(range.most.size());
  for (std::size_t axis = 0; axis < range.most.size(); ++axis) {
    out.number<std::int64_t>(range.least[axis]);
    out.number<std::int64_t>(range.most[axis]);
  }
}

ShapeRange read_range(Reader& in) {
  const std::optional<DType> dtype = dtype_from_onnx(in.number<std::uint32_t>());
  if (!dtype) damaged();
  ShapeRange range{*dtype, {}, {}};
  for (auto left = in.number<std::uint32_t>(); left > 0; --left) {
    range.least.push_back(in.number<std::int64_t>());
    range.most.push_back(in.number<std::int64_t>());
  }
  return range;
}

}  // namespace

std::string write_saved_layer(const SavedLayer& layer) {
  Writer out;
  out.number<std::uint32_t>(kVersion);
  out.text(layer.node_name);
  out.number<std::uint32_t>(layer.fields.size());
  for (const Field& field : layer.fields) {
    out.text(field.name);
    out.number<std::uint32_t>(field.type);
    out.text(field.bytes);
  }
  out.number<std::uint32_t>(layer.profiles.size());
  for (const Profile& profile : layer.profiles) {
    out.number<std::uint64_t>(profile.workspace);
    out.number<std::uint32_t>(profile.inputs.size());
    for (const ShapeRange& range : profile.inputs) write_range(out, range);
  }
  return out.bytes;
}

SavedLayer read_saved_layer(std::string_view bytes) {
  Reader in(bytes);
  if (in.take(kMagic.size()) != kMagic) damaged();
  if (const auto version = in.number<std::uint32_t>(); version != kVersion) {
    throw Error(
        fmt::format("the engine holds it in format {}, but opgraft {} reads format {}. Load the library that "
                    "built the engine, or build the engine again",
                    version, OPGRAFT_VERSION, kVersion));
  }
  SavedLayer layer;
  layer.node_name = in.text();
  layer.fields = in.list([&] { return Field{in.text(), in.number<nvinfer1::PluginFieldType>(), in.text()}; });
  layer.profiles = in.list([&] {
    const auto workspace = in.number<std::uint64_t>();
    return Profile{in.list([&] { return read_range(in); }), workspace};
  });
  if (!in.at_end()) damaged();
  return layer;
}

}  // namespace opgraft::tensorrt
