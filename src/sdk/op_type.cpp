#include "sdk/op_type.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "program/limits.hpp"
#include "program/text.hpp"
#include "sdk/guard.hpp"

namespace opgraft::sdk {
namespace {

using program::quote;

std::string types_text(std::span<const DType> types) {
  std::vector<std::string_view> names;
  for (const DType type : types) names.push_back(name_of(type));
  return fmt::format("({})", fmt::join(names, ", "));
}

void check_exact_size(const ExactSize& exact, const std::vector<OutputType>& outputs) {
  if (exact.axis < 0) throw Error("an exact size has a negative axis");
  if (exact.count < 0 || std::cmp_greater_equal(exact.count, outputs.size())) {
    throw Error(fmt::format("an exact size takes its count from output {}, which does not exist", exact.count));
  }
  const OutputType& count = outputs[static_cast<std::size_t>(exact.count)];
  if (count.exact || (count.dtype != DType::Int32 && count.dtype != DType::Int64)) {
    throw Error(fmt::format("output {} is a count, so it must be an int32 or int64 scalar", exact.count));
  }
}

void check_definition(const Definition& definition) {
  if (definition.name.empty()) throw Error("it has no name");
  if (definition.domain.empty() || definition.domain.starts_with("ai.onnx") || definition.domain == "dev.opgraft") {
    throw Error("its domain is empty or reserved. Give it one of your own, such as 'com.example'");
  }
  if (!definition.cpu && !definition.cuda) throw Error("it has neither a `cpu` nor a `cuda` factory");
  if (definition.outputs.empty()) throw Error("it has no outputs");
  for (const OutputType& output : definition.outputs) {
    if (output.exact) check_exact_size(*output.exact, definition.outputs);
  }
  std::set<std::string_view> names;
  for (const Attribute& attribute : definition.attributes) {
    if (!names.insert(attribute.name).second) throw Error("it lists the attribute " + quote(attribute.name) + " twice");
  }
}

void check_overload(const Definition& earlier, const Definition& later) {
  const auto same_attribute = [](const Attribute& a, const Attribute& b) {
    return a.name == b.name && a.value == b.value && a.required == b.required;
  };
  if (earlier.inputs.size() != later.inputs.size() ||
      !std::ranges::equal(earlier.outputs, later.outputs, {}, &OutputType::exact, &OutputType::exact) ||
      !std::ranges::equal(earlier.attributes, later.attributes, same_attribute)) {
    throw Error("definitions of one name may differ only in their element types and factories");
  }
  if (earlier.inputs == later.inputs) {
    throw Error(fmt::format("it is defined twice for inputs {}. Put both factories in one definition",
                            types_text(later.inputs)));
  }
}

Node::Input input_of(std::size_t index, DType dtype, std::size_t rank) {
  if (rank > program::kMaxRank) {
    throw Error(fmt::format("input {} has rank {}, and the limit is {}", index, rank, program::kMaxRank));
  }
  Node::Input input{dtype, {}};
  for (std::size_t axis = 0; axis < rank; ++axis) {
    input.shape.push_back(Expr::axis(static_cast<int>(index), static_cast<int>(axis)));
  }
  return input;
}

}  // namespace

const Factory& factory_of(const Definition& definition, Placement placement) {
  return placement == Placement::Cpu ? definition.cpu : definition.cuda;
}

Node make_node(const Definition& definition, std::string name, std::span<const std::size_t> ranks,
               Attributes attributes) {
  if (ranks.size() != definition.inputs.size()) {
    throw Error(
        fmt::format("it has {} inputs, but {} takes {}", ranks.size(), definition.name, definition.inputs.size()));
  }
  Node node{.name = std::move(name), .outputs = definition.outputs, .attributes = std::move(attributes)};
  for (std::size_t index = 0; index < ranks.size(); ++index) {
    node.inputs.push_back(input_of(index, definition.inputs[index], ranks[index]));
  }
  return node;
}

std::string_view type_name(const AttributeValue& value) {
  constexpr std::array<std::string_view, std::variant_size_v<AttributeValue>> kNames{"INT", "FLOAT", "STRING", "INTS",
                                                                                     "FLOATS"};
  return kNames[value.index()];
}

bool OpType::runs_on(Placement placement) const {
  return std::ranges::any_of(overloads, [&](const Definition& one) { return factory_of(one, placement) != nullptr; });
}

const Definition& OpType::overload(Placement placement, std::span<const DType> inputs) const {
  std::vector<std::string> choices;
  for (const Definition& definition : overloads) {
    if (!factory_of(definition, placement)) continue;
    if (std::ranges::equal(definition.inputs, inputs)) return definition;
    choices.push_back(types_text(definition.inputs));
  }
  const bool on_cpu = placement == Placement::Cpu;
  if (choices.empty()) {
    throw Error(fmt::format("{} runs only on {}. Run the model there, or give its definition a `{}` factory",
                            common().name, on_cpu ? "CUDA" : "the CPU", on_cpu ? "cpu" : "cuda"));
  }
  throw Error(fmt::format("its inputs are {}, but on {} {} takes {}", types_text(inputs), on_cpu ? "the CPU" : "CUDA",
                          common().name, fmt::join(choices, " or ")));
}

std::size_t OpType::required_outputs() const {
  const std::vector<OutputType>& outputs = common().outputs;
  const auto is_count = [&](std::size_t index) {
    return std::ranges::any_of(
        outputs, [&](const OutputType& output) { return output.exact && std::cmp_equal(output.exact->count, index); });
  };
  std::size_t required = outputs.size();
  while (is_count(required - 1)) --required;
  return required;
}

Attributes OpType::complete(const Attributes& given) const {
  Attributes all;
  for (const Attribute& attribute : common().attributes) {
    const auto found = given.find(attribute.name);
    if (found == given.end() && attribute.required) {
      throw Error(fmt::format("it lacks the {} attribute {}, which {} requires", type_name(attribute.value),
                              quote(attribute.name), common().name));
    }
    const AttributeValue& value = found == given.end() ? attribute.value : found->second;
    if (value.index() != attribute.value.index()) {
      throw Error(fmt::format("its attribute {} is {}, but {} takes {}", quote(attribute.name), type_name(value),
                              common().name, type_name(attribute.value)));
    }
    all.emplace(attribute.name, value);
  }
  return all;
}

std::unique_ptr<const Operator> OpType::make_operator(const Request& request) const {
  return blaming_node(request.node_name, [&] {
    const Definition& definition = overload(request.placement, request.types);
    const Node node = make_node(definition, request.node_name, request.ranks, complete(request.attributes));
    return guard(factory_of(definition, request.placement)(node), node);
  });
}

std::vector<OpType> group(std::vector<Definition> definitions) {
  std::vector<OpType> types;
  for (Definition& definition : definitions) {
    auto known = std::ranges::find_if(types, [&](const OpType& type) {
      return type.common().domain == definition.domain && type.common().name == definition.name;
    });
    if (known == types.end()) known = types.emplace(types.end());
    try {
      check_definition(definition);
      for (const Definition& earlier : known->overloads) check_overload(earlier, definition);
    } catch (const Error& error) {
      throw Error(fmt::format("the definition of {} in domain {}: {}", quote(definition.name), quote(definition.domain),
                              error.what()));
    }
    known->overloads.push_back(std::move(definition));
  }
  return types;
}

}  // namespace opgraft::sdk
