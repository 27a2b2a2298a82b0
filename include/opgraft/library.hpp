// Putting operators into a library that ONNX Runtime and TensorRT load. docs/sdk.md is the guide.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "opgraft/operator.hpp"

namespace opgraft {

struct Attribute {
  std::string name;
  AttributeValue value;   ///< the default, which also gives the type
  bool required = false;  ///< then `value` gives only the type
};

template <typename T>
Attribute required(std::string name) {
  return {std::move(name), T{}, true};
}

using Factory = std::function<std::unique_ptr<const Operator>(const Node&)>;

/// The factory for a class with a constructor from `const Node&`.
template <typename T>
std::unique_ptr<const Operator> make(const Node& node) {
  return std::make_unique<const T>(node);
}

/// An op type for one combination of element types. For more combinations, define the same name again.
struct Definition {
  std::string domain;
  std::string name;
  std::vector<DType> inputs;
  std::vector<OutputType> outputs;
  std::vector<Attribute> attributes{};
  Factory cpu{};
  Factory cuda{};
};

/// Every library defines this function. It is called once, and must not need a GPU.
std::vector<Definition> define_operators();

}  // namespace opgraft
