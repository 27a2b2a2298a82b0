#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <utility>

#include "program/expr_table.hpp"
#include "program/manifest.hpp"

namespace opgraft::program {
namespace {

using Json = nlohmann::json;

/// JSON holds only Unicode and a model's names may be any bytes, so all but printable ASCII is written as %XX.
std::string encode(std::string_view text) {
  std::string encoded;
  for (const char character : text) {
    const auto byte = static_cast<unsigned char>(character);
    if (byte >= 0x20 && byte < 0x7F && character != '%') {
      encoded += character;
    } else {
      encoded += fmt::format("%{:02X}", byte);
    }
  }
  return encoded;
}

class Writer {
 public:
  Content content(const Program& program) {
    Json manifest;
    manifest["inputs"] = write(program.inputs);
    manifest["outputs"] = write(program.outputs);
    manifest["conditions"] = write(program.conditions);
    manifest["modules"] = write(program.modules);
    manifest["plans"] = write(program.plans);
    manifest["faults"] = write(program.faults);
    manifest["usage"] = {{"sizes", write(program.usage.sizes)}, {"inputs", write(program.usage.inputs)}};
    if (!program.occupancies.empty()) manifest["occupancies"] = write(program.occupancies);
    if (!program.nodes.empty()) manifest["nodes"] = write(program.nodes);
    if (!program.works.empty()) manifest["works"] = write(program.works);
    manifest["expressions"] = write(table_.rows());
    check_limits(table_.rows());
    return {manifest.dump(), std::move(blobs_)};
  }

 private:
  template <typename List>
  requires std::ranges::range<List> Json write(const List& items) {
    Json list = Json::array();
    for (const auto& item : items) list.push_back(write(item));
    return list;
  }
  template <typename... Alternatives>
  Json write(const std::variant<Alternatives...>& choice) {
    return std::visit([this](const auto& alternative) { return write(alternative); }, choice);
  }
  template <typename Item>
  Json write(const std::optional<Item>& item) {
    return item ? write(*item) : Json();
  }
  Json write(const Expr& expr) { return table_.add(expr); }
  static Json write(const std::string& text) { return encode(text); }
  static Json write(const Row& row) { return Json::array({name_of(row.op), row.first, row.second}); }

  static Json write(const Input& input) {
    return {{"name", write(input.name)}, {"dtype", static_cast<int>(input.dtype)}, {"shape", input.shape}};
  }
  Json write(const Output& output) {
    Json result{
        {"name", write(output.name)}, {"dtype", static_cast<int>(output.dtype)}, {"shape", write(output.shape)}};
    if (output.exact) result["exact"] = {{"axis", output.exact->axis}, {"count", output.exact->count}};
    return result;
  }
  static Json write(const Occupancy& launch) {
    return {{"module", launch.module},
            {"entry", write(launch.entry)},
            {"threads", launch.threads},
            {"cluster", launch.cluster},
            {"shared_bytes", launch.shared_bytes}};
  }
  static Json write(const CoveredNode& node) {
    return {{"name", write(node.name)}, {"op_type", write(node.op_type)}, {"value", write(node.value)}};
  }
  Json write(const Work& work) {
    return {{"nodes", work.nodes}, {"bytes", write(work.bytes)}, {"operations", write(work.operations)}};
  }
  Json write(const Condition& condition) {
    return {{"holds", write(condition.holds)}, {"message", write(condition.message)}};
  }
  Json write(const Usage::Input& input) {
    return {{"shape", write(input.shape)}, {"index_limit", write(input.index_limit)}};
  }

  std::size_t blob(const std::string& bytes) {
    blobs_ += bytes;
    return bytes.size();
  }
  Json write(const Module& module) {
    Json result{{"source", blob(module.source)}, {"images", write(module.images)}};
    if (module.language != kCudaLanguage) result["language"] = write(module.language);
    if (!module.targets.emulator) result["emulated"] = false;
    return result;
  }
  Json write(const Image& image) {
    Json result{{"kind", kImageKinds.at(static_cast<std::size_t>(image.kind))},
                {"architecture", image.architecture},
                {"min_driver", image.min_driver},
                {"bytes", blob(image.bytes)}};
    if (image.specific) result["specific"] = true;
    return result;
  }

  Json write(const Plan& plan) {
    Json result{{"label", write(plan.label)},
                {"guard", write(plan.guard)},
                {"scratch", write(plan.scratch)},
                {"steps", write(plan.steps)}};
    if (!plan.scratch_names.empty()) result["scratch_names"] = write(plan.scratch_names);
    if (plan.writes_nans) result["writes_nans"] = true;
    if (!plan.intermediates.empty()) result["intermediates"] = write(plan.intermediates);
    return result;
  }
  Json write(const Intermediate& tensor) {
    return {{"name", write(tensor.name)}, {"scratch", tensor.scratch},     {"bytes", write(tensor.bytes)},
            {"step", tensor.step},        {"unrounded", tensor.unrounded}, {"value", write(tensor.value)}};
  }
  Json write(const Step& step) {
    Json result = write(step.action);
    result["label"] = write(step.label);
    result["when"] = write(step.when);
    if (step.work) result["work"] = *step.work;
    return result;
  }
  Json write(const Launch& launch) {
    Json result{{"kind", "launch"},
                {"module", launch.module},
                {"entry", write(launch.entry)},
                {"grid", write(launch.grid)},
                {"block", write(launch.block)},
                {"cluster", write(launch.cluster)},
                {"shared_bytes", write(launch.shared_bytes)},
                {"arguments", write(launch.arguments)}};
    if (launch.cooperative) result["cooperative"] = true;
    if (launch.overlaps) result["overlaps"] = true;
    return result;
  }
  Json write(const Fill& fill) {
    return {{"kind", "fill"}, {"target", write(fill.target)}, {"bytes", write(fill.bytes)}, {"value", fill.value}};
  }
  Json write(const Copy& copy) {
    return {
        {"kind", "copy"}, {"target", write(copy.target)}, {"source", write(copy.source)}, {"bytes", write(copy.bytes)}};
  }
  Json write(const LibraryCall& call) {
    return {{"kind", "library"},
            {"function", write(call.function)},
            {"buffers", write(call.buffers)},
            {"integers", write(call.integers)}};
  }
  static Json write(const Refusal& /*refusal*/) { return {{"kind", "refusal"}}; }

  static Json write(const Buffer& buffer) {
    return {{"kind", kBufferKinds.at(static_cast<std::size_t>(buffer.kind))}, {"index", buffer.index}};
  }
  Json write(const Integer& integer) {
    return {{"kind", "integer"}, {"value", write(integer.value)}, {"bytes", integer.bytes}};
  }
  Json write(const CheckedInteger& integer) {
    const char* kind = integer.is_signed ? "signed" : "unsigned";
    return {{"kind", kind}, {"value", write(integer.value)}, {"bytes", integer.bytes}};
  }
  static Json write(const Literal& literal) { return {{"kind", "literal"}, {"value", write(literal.bytes)}}; }
  Json write(const Divider& divider) {
    return {{"kind", "divider"}, {"divisor", write(divider.divisor)}, {"bytes", divider.bytes}};
  }
  static Json write(const StatusWord& /*word*/) { return {{"kind", "status_word"}}; }
  Json write(const TensorMap& map) {
    Json result{{"kind", "tensor_map"},
                {"buffer", write(map.buffer)},
                {"offset", write(map.offset)},
                {"element_bytes", map.element_bytes},
                {"sizes", write(map.sizes)},
                {"strides", write(map.strides)},
                {"box", map.box},
                {"swizzle_bytes", map.swizzle_bytes}};
    if (map.rounds_to_tf32) result["rounds_to_tf32"] = true;
    return result;
  }

  ExprTable table_;
  std::string blobs_;
};

}  // namespace

Content write_manifest(const Program& program) { return Writer().content(program); }

}  // namespace opgraft::program
