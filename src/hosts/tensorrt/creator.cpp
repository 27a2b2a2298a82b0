#include "hosts/tensorrt/creator.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <memory>
#include <span>
#include <utility>

#include "hosts/tensorrt/plugin.hpp"
#include "hosts/tensorrt/report.hpp"
#include "opgraft/error.hpp"
#include "program/text.hpp"

namespace opgraft::tensorrt {
namespace {

using nvinfer1::PluginField;
using nvinfer1::PluginFieldType;

std::size_t element_bytes(const PluginField& field) {
  switch (field.type) {
    case PluginFieldType::Int8:
    case PluginFieldType::Char:
    case PluginFieldType::Bytes:
      return 1;
    case PluginFieldType::Float32:
    case PluginFieldType::Int32:
      return 4;
    case PluginFieldType::Float64:
    case PluginFieldType::Int64:
      return 8;
  }
  throw Error(fmt::format("its attribute {} has TensorRT's field type {}, which opgraft does not read",
                          program::quote(field.name), static_cast<int>(field.type)));
}

/// TensorRT only lends their memory.
std::vector<Field> copy_fields(const nvinfer1::PluginFieldCollection* collection) {
  std::vector<Field> fields;
  if (collection == nullptr || collection->fields == nullptr || collection->count < 0) return fields;
  for (const PluginField& field : std::span(collection->fields, static_cast<std::size_t>(collection->count))) {
    if (field.name == nullptr) continue;
    if (field.length < 0 || (field.length > 0 && field.data == nullptr)) {
      throw Error(fmt::format("its attribute {} has no data", program::quote(field.name)));
    }
    const std::string_view bytes(static_cast<const char*>(field.data),
                                 static_cast<std::size_t>(field.length) * element_bytes(field));
    fields.push_back({field.name, field.type, std::string(bytes)});
  }
  return fields;
}

}  // namespace

Creator::Creator(LayerType type) : type_(std::move(type)) {
  for (const LayerType::Attribute& attribute : type_.attributes) {
    attributes_.push_back({attribute.name.c_str(), nullptr, attribute.type, 0});
  }
  collection_ = {static_cast<std::int32_t>(attributes_.size()), attributes_.data()};
}

nvinfer1::IPluginV3* Creator::createPlugin(const char* name, const nvinfer1::PluginFieldCollection* fields,
                                           nvinfer1::TensorRTPhase phase) noexcept {
  const std::string_view node_name = name == nullptr || *name == '\0' ? getPluginName() : name;
  std::unique_ptr<nvinfer1::IPluginV3> plugin;
  reporting(node_name, nullptr, [&] {
    SavedLayer saved{std::string(node_name), copy_fields(fields), {}};
    const auto serialised = std::ranges::find(saved.fields, std::string_view(kSavedField), &Field::name);
    if (serialised != saved.fields.end()) saved = read_saved_layer(serialised->bytes);
    plugin = make_plugin(std::make_shared<SharedLayer>(type_, std::move(saved)), phase);
  });
  return plugin.release();
}

const char* Creator::getPluginVersion() const noexcept { return kPluginVersion; }

}  // namespace opgraft::tensorrt
