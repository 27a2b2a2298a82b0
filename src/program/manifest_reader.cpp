#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <nlohmann/json.hpp>
#include <span>
#include <utility>

#include "opgraft/error.hpp"
#include "program/expr_table.hpp"
#include "program/limits.hpp"
#include "program/manifest.hpp"
#include "program/text.hpp"

namespace opgraft::program {
namespace {

using Json = nlohmann::json;

constexpr std::size_t kMaxQuotedBytes = 300;  ///< of the manifest in a message: one token may be megabytes

/// Undoes the writer's %XX.
std::string decode(std::string_view encoded) {
  std::string text;
  for (std::size_t at = 0; at < encoded.size(); ++at) {
    if (encoded[at] != '%') {
      text += encoded[at];
      continue;
    }
    const std::string_view digits = encoded.substr(at + 1, 2);
    unsigned char byte = 0;
    if (std::from_chars(digits.data(), digits.data() + digits.size(), byte, 16).ptr - digits.data() != 2) {
      throw Error("a text has a broken escape");
    }
    text += static_cast<char>(byte);
    at += 2;
  }
  return text;
}

[[noreturn]] void refuse_unknown(std::string_view what, std::string_view name) {
  throw Error(fmt::format("it has {} {}, which this version does not know. Upgrade opgraft", what,
                          quote(name.substr(0, kMaxQuotedBytes))));
}

/// Runs before the parser, which would spend a hundred bytes of memory on each level.
void check_nesting(std::string_view json) {
  std::size_t depth = 0;
  bool in_string = false;
  for (std::size_t at = 0; at < json.size(); ++at) {
    const char character = json[at];
    if (character == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (character == '\\') ++at;
    } else if (character == '[' || character == '{') {
      if (++depth > kMaxManifestNesting) throw Error(fmt::format("it is nested over {} deep", kMaxManifestNesting));
    } else if ((character == ']' || character == '}') && depth > 0) {
      --depth;
    }
  }
}

/// The library's own conversions would round fractions and wrap large numbers.
template <typename Int>
Int integer(const Json& json) {
  if (json.is_number_unsigned()) {
    if (const auto number = json.get<std::uint64_t>(); std::in_range<Int>(number)) return static_cast<Int>(number);
  } else if (json.is_number_integer()) {
    if (const auto number = json.get<std::int64_t>(); std::in_range<Int>(number)) return static_cast<Int>(number);
  }
  throw Error("a number is out of range, or is not an integer");
}

const Json& array(const Json& json, std::size_t min_size, std::size_t max_size) {
  if (!json.is_array() || json.size() < min_size || json.size() > max_size) {
    throw Error(fmt::format("a list of {} to {} items was expected", min_size, max_size));
  }
  return json;  // NOLINT(bugprone-return-const-ref-from-parameter): always a part of the manifest
}

/// The library's `value` would copy the list, which can double the memory that reading takes.
const Json& optional_list(const Json& json, const char* key) {
  static const Json kEmpty = Json::array();
  const auto found = json.find(key);
  return found == json.end() ? kEmpty : *found;
}

const std::string& kind_of(const Json& json) { return json.at("kind").get_ref<const std::string&>(); }

template <typename Kind>
Kind kind_among(std::span<const std::string_view> names, const Json& json, std::string_view what) {
  const auto found = std::ranges::find(names, kind_of(json));
  if (found == names.end()) refuse_unknown(what, kind_of(json));
  return static_cast<Kind>(found - names.begin());
}

class Reader {
 public:
  explicit Reader(std::string_view blobs) : blobs_(blobs) {}

  Program program(const Json& json) {
    read_expressions(json.at("expressions"));
    Program program{
        .inputs = list(json.at("inputs"), input),
        .outputs = list(json.at("outputs"), &Reader::output),
        .conditions = list(json.at("conditions"), &Reader::condition),
        .modules = list(json.at("modules"), &Reader::module),
        .plans = list(json.at("plans"), &Reader::plan),
        .faults = list(json.at("faults"), text),
        .usage = {list(json.at("usage").at("sizes"), text), list(json.at("usage").at("inputs"), &Reader::input_usage)},
        .occupancies = list(optional_list(json, "occupancies"), occupancy),
        .nodes = list(optional_list(json, "nodes"), covered_node, kMaxNodes),
        .works = list(optional_list(json, "works"), &Reader::work, kMaxNodes)};
    if (!blobs_.empty()) throw Error("it has bytes that belong to no module");
    return program;
  }

 private:
  template <typename Item>
  static std::vector<Item> list(const Json& json, Item (*read)(const Json&), std::size_t limit = kMaxListLength) {
    std::vector<Item> items;
    for (const Json& item : array(json, 0, limit)) items.push_back(read(item));
    return items;
  }
  template <typename Method, typename Item = std::invoke_result_t<Method, Reader*, const Json&>>
  std::vector<Item> list(const Json& json, Method read, std::size_t limit = kMaxListLength) {
    std::vector<Item> items;
    for (const Json& item : array(json, 0, limit)) items.push_back((this->*read)(item));
    return items;
  }

  void read_expressions(const Json& json) {
    std::vector<Row> rows;
    for (const Json& item : array(json, 0, kMaxExpressions)) {
      const auto& name = array(item, 3, 3)[0].get_ref<const std::string&>();
      const std::optional<Expr::Op> op = op_named(name);
      if (!op) refuse_unknown("the operation", name);
      const Row row{*op, integer<std::int64_t>(item[1]), integer<std::int64_t>(item[2])};
      if (is_binary(row.op) &&
          (std::min(row.first, row.second) < 0 || std::max(row.first, row.second) >= std::ssize(rows))) {
        throw Error(fmt::format("expression {} has an operand that does not come before it", rows.size()));
      }
      rows.push_back(row);
    }
    check_limits(rows);  // before there is a chain of nodes to destroy
    for (const Row& row : rows) {
      expressions_.push_back(is_binary(row.op)
                                 ? Expr::binary(row.op, expressions_[row.left()], expressions_[row.right()])
                                 : Expr::leaf(row.op, row.first, row.second));
    }
  }

  [[nodiscard]] Expr expr(const Json& json) const {
    const auto slot = integer<std::size_t>(json);
    if (slot >= expressions_.size()) throw Error(fmt::format("there is no expression {}", slot));
    return expressions_[slot];
  }
  [[nodiscard]] std::optional<Expr> optional_expr(const Json& json) const {
    return json.is_null() ? std::nullopt : std::optional(expr(json));
  }
  [[nodiscard]] std::array<Expr, 3> extent(const Json& json) const {
    array(json, 3, 3);
    return {expr(json[0]), expr(json[1]), expr(json[2])};
  }
  static std::string text(const Json& json) { return decode(json.get_ref<const std::string&>()); }
  static DType dtype(const Json& json) { return static_cast<DType>(integer<std::uint8_t>(json)); }

  static Input input(const Json& json) {
    return {text(json.at("name")), dtype(json.at("dtype")), list(json.at("shape"), integer<std::int64_t>)};
  }
  Output output(const Json& json) {
    Output result{text(json.at("name")), dtype(json.at("dtype")), list(json.at("shape"), &Reader::expr)};
    if (const auto exact = json.find("exact"); exact != json.end()) {
      result.exact = ExactSize{integer<int>(exact->at("axis")), integer<int>(exact->at("count"))};
    }
    return result;
  }
  static Occupancy occupancy(const Json& json) {
    return {integer<int>(json.at("module")), text(json.at("entry")), integer<int>(json.at("threads")),
            integer<int>(json.at("cluster")), integer<int>(json.at("shared_bytes"))};
  }
  static CoveredNode covered_node(const Json& json) {
    return {text(json.at("name")), text(json.at("op_type")), text(json.at("value"))};
  }
  Work work(const Json& json) {
    return {list(json.at("nodes"), integer<int>, kMaxNodes), expr(json.at("bytes")), expr(json.at("operations"))};
  }
  Condition condition(const Json& json) {
    return {expr(json.at("holds")), list(json.at("message"), &Reader::message_part)};
  }
  [[nodiscard]] std::variant<std::string, Expr> message_part(const Json& json) const {
    if (json.is_string()) return text(json);
    return expr(json);
  }
  Usage::Input input_usage(const Json& json) {
    return {list(json.at("shape"), &Reader::expr), optional_expr(json.at("index_limit"))};
  }

  std::string blob(const Json& json) {
    const auto size = integer<std::size_t>(json);
    if (size > blobs_.size()) throw Error("a module runs past the end");
    std::string bytes(blobs_.substr(0, size));
    blobs_.remove_prefix(size);
    return bytes;
  }
  Module module(const Json& json) {
    return {blob(json.at("source")),
            list(json.at("images"), &Reader::image),
            decode(json.value("language", kCudaLanguage)),
            {.emulator = json.value("emulated", true)}};
  }
  Image image(const Json& json) {
    return {kind_among<Image::Kind>(kImageKinds, json, "an image of kind"), integer<int>(json.at("architecture")),
            integer<int>(json.at("min_driver")), blob(json.at("bytes")), json.value("specific", false)};
  }

  Plan plan(const Json& json) {
    return {text(json.at("label")),
            optional_expr(json.at("guard")),
            list(json.at("scratch"), &Reader::expr),
            list(json.at("steps"), &Reader::step),
            list(optional_list(json, "scratch_names"), text),
            json.value("writes_nans", false),
            list(optional_list(json, "intermediates"), &Reader::intermediate)};
  }
  Intermediate intermediate(const Json& json) {
    return {text(json.at("name")),         integer<int>(json.at("scratch")), expr(json.at("bytes")),
            integer<int>(json.at("step")), json.at("unrounded").get<bool>(), text(json.at("value"))};
  }
  Step step(const Json& json) {
    auto step_action = action(json);
    Step result{text(json.at("label")), expr(json.at("when")), std::move(step_action)};
    if (const auto found = json.find("work"); found != json.end()) result.work = integer<int>(*found);
    return result;
  }
  Action action(const Json& json) {
    const std::string& kind = kind_of(json);
    if (kind == "launch") {
      return Launch{.module = integer<int>(json.at("module")),
                    .entry = text(json.at("entry")),
                    .grid = extent(json.at("grid")),
                    .block = extent(json.at("block")),
                    .cluster = expr(json.at("cluster")),
                    .shared_bytes = expr(json.at("shared_bytes")),
                    .arguments = list(json.at("arguments"), &Reader::argument),
                    .cooperative = json.value("cooperative", false),
                    .overlaps = json.value("overlaps", false)};
    }
    if (kind == "fill") {
      return Fill{buffer(json.at("target")), expr(json.at("bytes")), integer<std::uint8_t>(json.at("value"))};
    }
    if (kind == "copy") return Copy{buffer(json.at("target")), buffer(json.at("source")), expr(json.at("bytes"))};
    if (kind == "library") {
      return LibraryCall{text(json.at("function")), list(json.at("buffers"), optional_buffer),
                         list(json.at("integers"), &Reader::expr)};
    }
    if (kind == "refusal") return Refusal{};
    refuse_unknown("a step of kind", kind);
  }

  static Buffer buffer(const Json& json) {
    return {kind_among<Buffer::Kind>(kBufferKinds, json, "an argument of kind"), integer<int>(json.at("index"))};
  }
  static std::optional<Buffer> optional_buffer(const Json& json) {
    return json.is_null() ? std::nullopt : std::optional(buffer(json));
  }
  Argument argument(const Json& json) {
    const std::string& kind = kind_of(json);
    if (kind == "integer") return Integer{expr(json.at("value")), integer<int>(json.at("bytes"))};
    if (kind == "signed" || kind == "unsigned") {
      return CheckedInteger{expr(json.at("value")), integer<int>(json.at("bytes")), kind == "signed"};
    }
    if (kind == "literal") return Literal{text(json.at("value"))};
    if (kind == "divider") return Divider{expr(json.at("divisor")), integer<int>(json.at("bytes"))};
    if (kind == "status_word") return StatusWord{};
    if (kind == "tensor_map") {
      return TensorMap{.buffer = buffer(json.at("buffer")),
                       .offset = expr(json.at("offset")),
                       .element_bytes = integer<int>(json.at("element_bytes")),
                       .sizes = list(json.at("sizes"), &Reader::expr),
                       .strides = list(json.at("strides"), &Reader::expr),
                       .box = list(json.at("box"), integer<int>),
                       .swizzle_bytes = integer<int>(json.at("swizzle_bytes")),
                       .rounds_to_tf32 = json.value("rounds_to_tf32", false)};
    }
    return buffer(json);
  }

  std::string_view blobs_;
  std::vector<Expr> expressions_;
};

}  // namespace

Program read_manifest(std::string_view manifest, std::string_view blobs) {
  const auto unreadable = [](std::string_view cause) {
    return Error(fmt::format("the Program cannot be read: {}", printable(cause)));
  };
  try {
    check_nesting(manifest);
    return Reader(blobs).program(Json::parse(manifest));
  } catch (const Json::exception& error) {
    throw unreadable(std::string_view(error.what()).substr(0, kMaxQuotedBytes));
  } catch (const Error& error) {
    throw unreadable(error.what());
  }
}

}  // namespace opgraft::program
