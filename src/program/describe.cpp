#include "program/describe.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "program/expr_table.hpp"
#include "program/manifest.hpp"
#include "program/payload.hpp"
#include "program/text.hpp"
#include "program/validate.hpp"

namespace opgraft::program {
namespace {

using Json = nlohmann::json;
using Op = Expr::Op;

/// Prints a bounded number of an expression's nodes and "..." for the rest, since shared nodes print once per use.
class ExprPrinter {
 public:
  ExprPrinter(const Program& program, std::size_t total_bytes) : program_(program), bytes_left_(total_bytes) {}

  std::string operator()(const Expr& expr) {
    nodes_left_ = bytes_left_ == 0 ? 0 : kMaxNodes;
    std::string text = print(expr.node(), Binding::Comparison);
    bytes_left_ -= std::min(bytes_left_, text.size());
    return text;
  }

 private:
  static constexpr int kMaxNodes = 96;  // which also bounds the recursion
  static constexpr std::size_t kMaxNameBytes = 128;

  enum class Binding : std::uint8_t { Comparison, Sum, Product };

  // NOLINTBEGIN(misc-no-recursion)
  std::string print(const Expr::Node& node, Binding context) {
    if (--nodes_left_ < 0) return "...";
    switch (node.op) {
      case Op::Constant:
        return std::to_string(node.first);
      case Op::Axis:
        return fmt::format("{}[{}]", name(program_.inputs, node.first), node.second);
      case Op::InputAlignment:
        return fmt::format("alignment({})", name(program_.inputs, node.first));
      case Op::OutputAlignment:
        return fmt::format("alignment({})", name(program_.outputs, node.first));
      case Op::SameAddress:
        return fmt::format("same_address({}, {})", name(program_.inputs, node.first),
                           name(program_.outputs, node.second));
      case Op::Occupancy:
        return fmt::format("occupancy({})",
                           shortened(program_.occupancies[static_cast<std::size_t>(node.first)].entry));
      case Op::Architecture:
      case Op::Multiprocessors:
        return std::string(name_of(node.op));
      case Op::Add:
        return infix(node, "+", Binding::Sum, Binding::Sum, context);
      case Op::Subtract:
        return infix(node, "-", Binding::Sum, Binding::Product, context);
      case Op::Multiply:
        return infix(node, "*", Binding::Product, Binding::Product, context);
      case Op::Equal:
        return infix(node, "==", Binding::Comparison, Binding::Sum, context);
      case Op::Less:
        return infix(node, "<", Binding::Comparison, Binding::Sum, context);
      default:
        const std::string left = print(*node.left, Binding::Comparison);
        return fmt::format("{}({}, {})", name_of(node.op), left, print(*node.right, Binding::Comparison));
    }
  }

  std::string infix(const Expr::Node& node, std::string_view sign, Binding own, Binding right, Binding context) {
    const std::string left = print(*node.left, std::max(own, Binding::Sum));
    const std::string text = fmt::format("{} {} {}", left, sign, print(*node.right, right));
    return own < context ? fmt::format("({})", text) : text;
  }
  // NOLINTEND(misc-no-recursion)

  static std::string shortened(std::string_view name) { return printable(name.substr(0, kMaxNameBytes)); }
  static std::string name(const auto& tensors, std::int64_t index) {
    return shortened(tensors[static_cast<std::size_t>(index)].name);
  }

  const Program& program_;
  std::size_t bytes_left_;
  int nodes_left_ = 0;
};

Json list(const auto& items, auto&& describe_item) {
  Json result = Json::array();
  for (const auto& item : items) result.push_back(describe_item(item));
  return result;
}

Json describe_input(const Input& input) {
  const auto size = [](std::int64_t fixed) { return fixed == kAnySize ? Json() : Json(fixed); };
  return {{"name", printable(input.name)}, {"dtype", name_of(input.dtype)}, {"shape", list(input.shape, size)}};
}

Json describe_condition(const Condition& condition, ExprPrinter& print) {
  std::string message;
  for (const auto& part : condition.message) {
    const auto* text = std::get_if<std::string>(&part);
    message += text != nullptr ? printable(*text) : fmt::format("{{{}}}", print(std::get<Expr>(part)));
  }
  return {{"holds", print(condition.holds)}, {"message", message}};
}

/// For each argument, the buffer whose address it is, or null.
Json describe_buffers(const Launch& launch) {
  return list(launch.arguments, [](const Argument& argument) -> Json {
    const auto* buffer = std::get_if<Buffer>(&argument);
    if (buffer == nullptr) return nullptr;
    return {{"kind", kBufferKinds.at(static_cast<std::size_t>(buffer->kind))}, {"index", buffer->index}};
  });
}

Json describe_plan(const Plan& plan, ExprPrinter& print) {
  const auto describe_step = [&](const Step& step) -> Json {
    const auto* launch = std::get_if<Launch>(&step.action);
    Json result{{"label", printable(step.label)},
                {"when", print(step.when)},
                {"module", launch != nullptr ? Json(launch->module) : Json()},
                {"arguments", launch != nullptr ? describe_buffers(*launch) : Json()}};
    if (launch != nullptr) result["entry"] = launch->entry;
    if (launch != nullptr && launch->shared_bytes.node().op == Expr::Op::Constant)
      result["shared_bytes"] = launch->shared_bytes.node().first;
    if (const auto* call = std::get_if<LibraryCall>(&step.action)) result["function"] = call->function;
    if (step.work) result["work"] = *step.work;
    return result;
  };
  return {{"label", printable(plan.label)},       {"guard", plan.guard ? Json(print(*plan.guard)) : Json()},
          {"scratch", list(plan.scratch, print)}, {"scratch_names", list(plan.scratch_names, printable)},
          {"writes_nans", plan.writes_nans},      {"steps", list(plan.steps, describe_step)}};
}

Json describe_node(const CoveredNode& node) {
  return {{"name", printable(node.name)}, {"op_type", printable(node.op_type)}, {"value", printable(node.value)}};
}

Json describe_module(const Module& module) {
  const auto describe_image = [](const Image& image) -> Json {
    return {{"kind", kImageKinds.at(static_cast<std::size_t>(image.kind))},
            {"architecture", image.architecture},
            {"specific", image.specific},
            {"min_driver", image.min_driver},
            {"bytes", image.bytes.size()}};
  };
  return {{"language", printable(module.language)},
          {"source_bytes", module.source.size()},
          {"images", list(module.images, describe_image)}};
}

}  // namespace

std::string describe(const Program& program, std::size_t formula_text) {
  validate(program);
  ExprPrinter print(program, formula_text);
  const auto describe_output = [&](const Output& output) -> Json {
    Json result{
        {"name", printable(output.name)}, {"dtype", name_of(output.dtype)}, {"shape", list(output.shape, print)}};
    if (output.exact) result["exact"] = {{"axis", output.exact->axis}, {"count", output.exact->count}};
    return result;
  };
  const Json description{
      {"format_version", format_version(program)},
      {"inputs", list(program.inputs, describe_input)},
      {"outputs", list(program.outputs, describe_output)},
      {"conditions", list(program.conditions, [&](const Condition& item) { return describe_condition(item, print); })},
      {"plans", list(program.plans, [&](const Plan& plan) { return describe_plan(plan, print); })},
      {"modules", list(program.modules, describe_module)},
      {"faults", list(program.faults, printable)},
      {"nodes", list(program.nodes, describe_node)},
      {"works", list(program.works, [](const Work& work) {
         return Json::object({{"nodes", work.nodes}});
       })}};
  return description.dump();
}

}  // namespace opgraft::program
