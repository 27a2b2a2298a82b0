#include "hosts/onnxruntime/sdk/attributes.hpp"

#include <optional>

#include "program/text.hpp"

namespace opgraft::onnxruntime {
namespace {

/// The host has a call for each type, and fails alike for another type and for no attribute. So we try them all, or an
/// attribute of the wrong type would pass for the default.
class AttributeReader {
 public:
  AttributeReader(const Api& api, const OrtKernelInfo& info, const char* name) : api_(api), info_(&info), name_(name) {}

  [[nodiscard]] std::optional<AttributeValue> read(const AttributeValue& expected) const {
    if (std::int64_t value = 0; works(api_->KernelInfoGetAttribute_int64(info_, name_, &value))) return value;
    if (float value = 0; works(api_->KernelInfoGetAttribute_float(info_, name_, &value))) return value;
    if (std::size_t size = 0; works(api_->KernelInfoGetAttribute_string(info_, name_, nullptr, &size))) {
      return api_.text(
          [&](char* text, std::size_t* room) { return api_->KernelInfoGetAttribute_string(info_, name_, text, room); });
    }
    const auto ints = list<std::int64_t>(api_->KernelInfoGetAttributeArray_int64);
    const auto floats = list<float>(api_->KernelInfoGetAttributeArray_float);
    if (ints && !ints->empty()) return *ints;
    if (floats && !floats->empty()) return *floats;
    // Some hosts give an empty list for an attribute of any other type.
    if (ints && std::holds_alternative<std::vector<std::int64_t>>(expected)) return *ints;
    if (floats && std::holds_alternative<std::vector<float>>(expected)) return *floats;
    if (ints || floats || is_tensor()) {
      throw Error("its attribute " + program::quote(name_) + " does not have the type that its definition lists");
    }
    return std::nullopt;
  }

 private:
  [[nodiscard]] bool works(OrtStatus* status) const { return !Owned<OrtStatus>(status, api_->ReleaseStatus); }

  template <typename T>
  [[nodiscard]] std::optional<std::vector<T>> list(const auto& get) const {
    std::size_t size = 0;
    if (!works(get(info_, name_, nullptr, &size))) return std::nullopt;
    std::vector<T> values(size);
    if (size > 0) api_.check(get(info_, name_, values.data(), &size));
    return values;
  }

  [[nodiscard]] bool is_tensor() const {
    OrtAllocator* allocator = nullptr;
    api_.check(api_->GetAllocatorWithDefaultOptions(&allocator));
    OrtValue* value = nullptr;
    const bool found = works(api_->KernelInfoGetAttribute_tensor(info_, name_, allocator, &value));
    api_->ReleaseValue(value);
    return found;
  }

  const Api& api_;
  const OrtKernelInfo* info_;
  const char* name_;
};

}  // namespace

Attributes read_attributes(const Api& api, const OrtKernelInfo& info, const std::vector<Attribute>& listed) {
  Attributes found;
  for (const Attribute& attribute : listed) {
    if (auto value = AttributeReader(api, info, attribute.name.c_str()).read(attribute.value)) {
      found.emplace(attribute.name, std::move(*value));
    }
  }
  return found;
}

}  // namespace opgraft::onnxruntime
