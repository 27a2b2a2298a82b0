// Just enough of ONNX's wire format to put one graft into a model.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "opgraft/dtype.hpp"

namespace opgraft::samples {

struct GraftModel {
  struct Value {
    std::string name;
    DType dtype;
  };

  std::optional<std::string> payload;
  std::vector<Value> inputs{{"x", DType::Float32}};
  std::vector<Value> outputs{{"y", DType::Float32}};
  std::string node_name = "graft";
  std::string op_type = "Graft0";
  std::string domain = "dev.opgraft";

  /// The numbers are those of onnx.proto's fields.
  [[nodiscard]] std::string serialize() const {
    std::string node = field(3, node_name) + field(4, op_type) + field(7, domain);
    std::string graph = field(2, "graph");
    for (const Value& input : inputs) {
      node += field(1, input.name);
      graph += field(11, value_info(input));
    }
    for (const Value& output : outputs) {
      node += field(2, output.name);
      graph += field(12, value_info(output));
    }
    if (payload) {
      const std::string tensor = field(1, payload->size()) + field(2, code(DType::Int8)) + field(9, *payload);
      node += field(5, field(1, "program") + field(5, tensor) + field(20, 4));
    }
    return field(1, 8) + field(7, graph + field(1, node)) + field(8, field(1, "") + field(2, 18)) +
           field(8, field(1, domain) + field(2, 1));
  }

 private:
  static std::string varint(std::uint64_t value) {
    std::string bytes;
    for (; value >= 0x80; value >>= 7U) bytes += static_cast<char>(value | 0x80U);
    return bytes + static_cast<char>(value);
  }
  static std::string field(unsigned number, std::uint64_t value) { return varint(number << 3U) + varint(value); }
  static std::string field(unsigned number, const std::string& bytes) {
    return varint((number << 3U) | 2U) + varint(bytes.size()) + bytes;
  }
  static std::uint64_t code(DType dtype) { return static_cast<std::uint64_t>(dtype); }
  static std::string value_info(const Value& value) {
    return field(1, value.name) + field(2, field(1, field(1, code(value.dtype))));
  }
};

}  // namespace opgraft::samples
