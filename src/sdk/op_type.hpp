// A library's definitions as hosts use them: grouped by name, checked, and made into operators.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "opgraft/library.hpp"

namespace opgraft::sdk {

enum class Placement : std::uint8_t { Cpu, Cuda };

const Factory& factory_of(const Definition& definition, Placement placement);

Node make_node(const Definition& definition, std::string name, std::span<const std::size_t> ranks,
               Attributes attributes);

/// ONNX's name for the value's type: "INT", "FLOATS", ...
std::string_view type_name(const AttributeValue& value);

/// A node, as a host finds it in a model.
struct Request {
  std::string node_name;
  Placement placement;
  std::vector<DType> types;        ///< of the inputs
  std::vector<std::size_t> ranks;  ///< of the inputs
  Attributes attributes;           ///< those that the node has; unlisted ones are ignored
};

/// The definitions of one name. They differ only in element types and factories. Failures throw `Error`.
struct OpType {
  std::vector<Definition> overloads;

  /// For what all overloads share: domain, name, attributes, the number of inputs and outputs, and exact sizes.
  [[nodiscard]] const Definition& common() const { return overloads.front(); }

  [[nodiscard]] bool runs_on(Placement placement) const;
  [[nodiscard]] const Definition& overload(Placement placement, std::span<const DType> inputs) const;

  /// A node may leave out the last outputs when they are the counts of exact sizes.
  [[nodiscard]] std::size_t required_outputs() const;

  /// Checks a node's attributes and adds the defaults.
  [[nodiscard]] Attributes complete(const Attributes& given) const;

  /// The user's operator, held to its signature. Whatever it throws, here or later, becomes an `Error` that starts
  /// with the node's name.
  [[nodiscard]] std::unique_ptr<const Operator> make_operator(const Request& request) const;
};

/// Throws `Error` for definitions that a host could not register.
std::vector<OpType> group(std::vector<Definition> definitions);

}  // namespace opgraft::sdk
