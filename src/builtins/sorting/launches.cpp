#include "builtins/sorting/launches.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <bit>
#include <utility>

#include "builtins/expressions.hpp"
#include "compiler/plan/relocation.hpp"

namespace opgraft::builtins::sorting {
namespace {

Expr simplified(const Expr& expr) { return compiler::LeafReplacer(std::identity{})(expr); }
Expr parity(const Expr& number) { return number - (floor_div(number, 2) * 2); }

/// The text that initialises a struct from parameters, to whose list it adds.
std::string initialiser(const std::vector<Field>& fields, const std::string& prefix,
                        std::vector<std::string>& parameters, std::vector<program::Argument>& arguments) {
  std::vector<std::string> texts;
  for (const Field& field : fields) {
    const std::string name = prefix + (field.name.empty() ? std::to_string(texts.size()) : field.name);
    std::string& text = texts.emplace_back(field.name.empty() ? "" : fmt::format(".{} = ", field.name));
    if (field.type.empty()) {
      text += initialiser(field.fields, name + "_", parameters, arguments);
      continue;
    }
    text += fmt::format("og::sorting::Parameter<{}>{{{}}}", field.type, name);
    parameters.push_back(fmt::format("{} {}", field.type, name));
    arguments.push_back(field.argument);
  }
  return fmt::format("{{{}}}", fmt::join(texts, ",\n      "));
}

}  // namespace

Field::Field(std::string name, const Expr& integer)
    : name(std::move(name)), type("og::int64"), argument(program::Integer{simplified(integer), 8}) {}

Field::Field(std::string name, const std::optional<Buffer>& buffer)
    : name(std::move(name)), type("void*"), argument(program::Literal{std::string(8, '\0')}) {
  if (buffer) argument = *buffer;
}

Field Field::real(std::string name, float number) {
  Field field(std::move(name), std::nullopt);
  const auto bytes = std::bit_cast<std::array<char, sizeof number>>(number);
  field.type = "float";
  field.argument = program::Literal{std::string(bytes.begin(), bytes.end())};
  return field;
}

Field Field::status_word(bool is_needed) {
  Field field("status", std::nullopt);
  if (is_needed) field.argument = program::StatusWord{};
  return field;
}

Field Field::group(std::string name, std::vector<Field> fields) {
  Field field(std::move(name), std::nullopt);
  field.type.clear();
  field.fields = std::move(fields);
  return field;
}

Axis::Axis(Buffer buffer, DType dtype, const std::vector<Expr>& shape, int axis)
    : buffer(buffer),
      dtype(dtype),
      outer(product_of({shape.begin(), shape.begin() + axis})),
      length(shape.at(axis)),
      inner(product_of({shape.begin() + axis + 1, shape.end()})) {}

Field Axis::field() const {
  return Field::group("axis", {{"data", buffer}, {"outer", outer}, {"length", length}, {"inner", inner}});
}

std::string Axis::order(bool by_slice) const {
  return by_slice ? fmt::format("og::sorting::BySlice<{}>", type_name(dtype))
                  : fmt::format("og::sorting::ByKey<{}>", item_bytes() / 4);
}

Buffer Steps::scratch(const std::string& name, const Expr& bytes) { return plan_.scratch(name, simplified(bytes)); }

void Steps::clear(Buffer buffer, const Expr& words, const Expr& when) {
  launch({.entry = "clear_words", .header = "sorting/compact.cuh", .blocks = blocks_for(words), .when = when},
         {{"words", buffer}, {"length", words}});
}

void Steps::launch(const Kernel& kernel, const std::vector<Field>& fields) {
  const Expr when = simplified(kernel.when);
  if (compiler::is_constant(when, 0)) return;
  program::Launch launch{.module = 0,
                         .entry = kernel.entry,
                         .grid = {simplified(kernel.blocks), 1, 1},
                         .block = {simplified(kernel.threads), 1, 1},
                         .shared_bytes = simplified(kernel.shared_bytes),
                         .arguments = {},
                         .overlaps = true};
  std::vector<std::string> parameters;
  const std::string argument = initialiser(fields, "", parameters, launch.arguments);
  // A module for each kernel, so that none is compiled for a type that it does not depend on.
  launch.module = builder_.module(
      {"overlap.cuh", kernel.header},
      fmt::format(
          "extern \"C\" __global__ void __launch_bounds__({0}) {1}(\n    {2}) {{\n"
          "  og::let_next_kernel_start();\n  og::wait_for_previous_kernel();\n  og::{3}::{1}{4}({5});\n}}\n",
          kernel.resident == 1 ? std::to_string(kMostThreads) : fmt::format("{}, {}", kMostThreads, kernel.resident),
          kernel.entry, fmt::join(parameters, ",\n    "), kernel.header.substr(0, kernel.header.find('/')),
          kernel.template_arguments.empty() ? "" : "<" + kernel.template_arguments + ">", argument));
  std::string label = kernel.entry;
  std::ranges::replace(label, '_', ' ');
  plan_.then({label, when, std::move(launch)});
}

void Steps::finish() && { builder_.add(std::move(plan_).finish("plain")); }

Buffer Steps::sort(const Axis& axis, const Sorting& how) {
  const Expr rows = how.by_slice ? 1 : axis.outer * axis.inner;
  const Expr total = rows * axis.length;
  // A merge costs about half as much as a pass by digits, and rows of this length take three.
  const std::int64_t longest = how.by_slice ? kMostPositions : 8 * kTile;
  const Expr merges = how.when * at_most(axis.length, longest);
  Expr passes = 0;
  for (std::int64_t width = kTile; width < longest; width *= 2) passes = passes + less(width, axis.length);
  // Passes go back and forth between its halves, and the last ends in the first.
  const Buffer items = scratch("sorted items", how.when * total * axis.item_bytes() * (1 + less(kTile, axis.length)));
  launch({.entry = "sort_tiles",
          .header = "sorting/sort.cuh",
          .template_arguments = type_name(axis.dtype) + ", " + axis.order(how.by_slice),
          .blocks = rows * ceil_div(axis.length, kTile),
          .threads = kMostThreads,
          .shared_bytes = kTile * axis.item_bytes(),
          .when = merges},
         {axis.field(), {"descends", how.descends ? 1 : 0}, {"items", items}, {"first", parity(passes) * total}});
  for (std::int64_t width = kTile, pass = 0; width < longest; width *= 2, ++pass) {
    launch({.entry = "merge_runs",
            .header = "sorting/sort.cuh",
            .template_arguments = axis.order(how.by_slice),
            .blocks = rows * ceil_div(axis.length, kEach * kUsualThreads),
            .shared_bytes = kEach * kUsualThreads * axis.item_bytes(),
            .when = merges * less(width, axis.length)},
           {axis.field(),
            {"items", items},
            {"from", parity(passes + (pass % 2)) * total},
            {"to", parity(passes + ((pass + 1) % 2)) * total},
            {"width", width},
            {"kept", how.kept.value_or(axis.length)}});
  }
  if (!how.by_slice) sort_by_digits(axis, how.descends, items, how.when * less(longest, axis.length));
  return items;
}

void Steps::sort_by_digits(const Axis& axis, bool descends, Buffer items, const Expr& when) {
  // As in kernels/sorting/radix.cuh.
  constexpr int kDigits = 256, kRadixTile = 8 * kMostThreads, kSpansInGroup = 16;
  const int passes = axis.item_bytes() - 4;
  const Expr rows = axis.outer * axis.inner;
  const Expr spans = max(min(ceil_div(axis.length, kRadixTile), floor_div(multiprocessors() * 2, max(rows, 1))), 1);
  const Expr cleared = rows * (1 + (ceil_div(spans, kSpansInGroup) * passes * kDigits));
  const Buffer of_spans = scratch("digits in each span", when * rows * spans * 4 * kDigits);
  const Buffer totals = scratch("digits in each group", when * cleared * 4);
  clear(totals, cleared, when);
  for (int pass = 0; pass < passes; ++pass) {
    const std::vector<Field> fields{axis.field(),     {"descends", descends ? 1 : 0}, {"items", items},  {"pass", pass},
                                    {"spans", spans}, {"of_spans", of_spans},         {"totals", totals}};
    Kernel kernel{.entry = "count_digits",
                  .header = "sorting/radix.cuh",
                  .template_arguments = type_name(axis.dtype),
                  .blocks = rows * spans,
                  .threads = kMostThreads,
                  .when = when};
    launch(kernel, fields);
    kernel.entry = "move_by_digit";
    kernel.shared_bytes = (kRadixTile * axis.item_bytes()) + (kDigits * (8 + (2 * kMostThreads / 32)));
    kernel.resident = 2;
    launch(kernel, fields);
  }
}

void Steps::add_up(Buffer counts, const Expr& length, Buffer total) {
  launch({.entry = "add_up_counts", .header = "sorting/compact.cuh", .blocks = 1, .threads = threads_for(length)},
         {{"counts", counts}, {"length", length}, {"total", total}});
}

Buffer Steps::list_flags(Buffer flags, DType dtype, const Expr& length, Buffer count, std::optional<Buffer> ranks) {
  constexpr int kRounds = 16;  // as in kernels/sorting/compact.cuh
  const Expr tiles = ceil_div(length, kRounds * kUsualThreads);
  const Buffer counts = scratch("flags in each tile", 4 * (tiles + 1));
  const Buffer positions = scratch("positions", 4 * length);
  const std::uint64_t all = ~std::uint64_t{0};
  const auto mask = static_cast<std::int64_t>(compiler::is_float(dtype) ? all >> (65 - (8 * size_of(dtype))) : all);
  const auto pass = [&](const std::optional<Buffer>& listed) {
    launch(
        {.entry = "list_flags", .header = "sorting/compact.cuh", .template_arguments = bits_of(dtype), .blocks = tiles},
        {{"flags", flags},
         {"mask", mask},
         {"length", length},
         {"counts", counts},
         {"positions", listed},
         {"ranks", listed ? ranks : std::nullopt}});
  };
  pass(std::nullopt);
  add_up(counts, tiles, count);
  pass(positions);
  return positions;
}

Steps::Runs Steps::find_runs(const Axis& axis, bool by_slice, bool by_position, bool skips_last_key, Buffer count) {
  const Expr total = by_slice ? axis.length : axis.outer * axis.length;
  const Buffer items = sort(axis, {.by_slice = by_slice});
  const Buffer flags = scratch("starts of runs", 4 * total);
  const Buffer ranks = scratch("ranks", 4 * total);
  launch({.entry = "flag_runs",
          .header = "sorting/compact.cuh",
          .template_arguments = axis.order(by_slice),
          .blocks = blocks_for(total)},
         {axis.field(),
          {"items", items},
          {"total", total},
          {"by_position", by_position ? 1 : 0},
          {"skips_last_key", skips_last_key ? 1 : 0},
          {"flags", flags}});
  return {items, flags, list_flags(flags, DType::UInt32, total, count, ranks), ranks};
}

Expr product_of(const std::vector<Expr>& sizes) {
  Expr product = 1;
  for (const Expr& size : sizes) product = compiler::folded(Expr::Op::Multiply, product, size);
  return product;
}

Expr threads_for(const Expr& wanted) {
  Expr threads = 32;
  for (int fewer = 32; fewer < kMostThreads; fewer *= 2) threads = threads + (less(fewer, wanted) * fewer);
  return threads;
}

Expr blocks_for(const Expr& elements) {
  constexpr int kBlocksEach = 16;
  return min(ceil_div(elements, kUsualThreads), multiprocessors() * kBlocksEach);
}

std::string bits_of(DType dtype) { return fmt::format("og::uint{}", 8 * size_of(dtype)); }

void require_positions(ProgramBuilder& builder, const compiler::Node& node, const Expr& count,
                       const std::string& what) {
  builder.require(at_most(count, kMostPositions),
                  {describe(node) + " has ", count, fmt::format(" {}, but the limit is {}", what, kMostPositions)});
}

bool Results::is_wanted(int output) const {
  return output < std::ssize(node_.outputs) && std::ranges::count(wanted_, node_.outputs[output]) > 0;
}

std::optional<Buffer> Results::fixed(int output, DType dtype, std::vector<Expr> shape) {
  if (!is_wanted(output)) return std::nullopt;
  return builder_.output(node_.outputs[output], dtype, std::move(shape));
}

std::optional<Buffer> Results::counted(int output, DType dtype, std::vector<Expr> shape, int axis) {
  if (!is_wanted(output)) return std::nullopt;
  if (!count_) count_ = builder_.output(node_.outputs[output] + "/opgraft_count", DType::Int64, {});
  shape[axis] = simplified(shape[axis]);
  return builder_.output(node_.outputs[output], dtype, std::move(shape), ExactSize{axis, count_->index});
}

Buffer Results::count(Steps& steps) { return count_ ? *count_ : steps.scratch("count", 8); }

}  // namespace opgraft::builtins::sorting
