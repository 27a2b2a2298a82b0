#include "compiler/plan/counted.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <variant>

#include "compiler/plan/bounds.hpp"
#include "compiler/plan/plan_builder.hpp"
#include "compiler/plan/relocation.hpp"
#include "opgraft/error.hpp"
#include "program/expr_table.hpp"

namespace opgraft::compiler {
namespace {

using program::Buffer;
using program::Program;
using Operation = Expr::Op;
using Lines = std::vector<std::string>;

/// With 8 bytes each, they fit a launch.
constexpr std::size_t kMostParameters = 480;
/// For each row of a capacity, most of which are usually empty.
constexpr std::int64_t kMostBytesForRow = 256;
constexpr int kBlocksOnMultiprocessor = 16;
constexpr std::string_view kEntryStart = "extern \"C\" __global__ void ";

/// The kernel that evaluates expressions on the device.
class SizesKernel {
 public:
  explicit SizesKernel(CountBounds& bounds) : bounds_(bounds) {}

  std::string parameter(const std::string& type, const program::Argument& argument) {
    if (arguments_.size() == kMostParameters) throw Error("its sizes are too many for one launch");
    std::string name = fmt::format("given{}", arguments_.size());
    parameters_.push_back(fmt::format("{} {}", type, name));
    arguments_.push_back(argument);
    return name;
  }

  /// A count that is out of range can only follow a fault, and must not lead to a stray access.
  void read_count(const Expr& axis, const Buffer& count) {
    const std::string address = parameter("const og::int64*", count);
    define(axis, fmt::format("min(max(*{}, 0), {})", address, parameter("og::int64", program::Integer{axis, 8})));
  }

  /// The text that stands for it.
  std::string value(const Expr& expr) {
    const Expr::Node& node = expr.node();
    if (node.op == Operation::Constant) return fmt::format("og::int64({})", node.first);
    if (const auto known = names_.find(table_.add(expr)); known != names_.end()) return known->second;
    if (!bounds_.varies(expr)) return names_[table_.add(expr)] = parameter("og::int64", program::Integer{expr, 8});
    const std::string left = value(Expr(node.left));
    return define(expr, fmt::format("{}({}, {})", program::name_of(node.op), left, value(Expr(node.right))));
  }

  void add(std::string statement) { lines_.push_back(std::move(statement)); }

  [[nodiscard]] std::string text() const {
    return fmt::format(
        "#include \"counted.cuh\"\n#include \"faults.cuh\"\n\nnamespace og::counted {{\n"
        "{}__launch_bounds__(1) counted_sizes(\n    {}) {{\n  {}\n}}\n}}\nusing og::counted::counted_sizes;\n",
        kEntryStart, fmt::join(parameters_, ",\n    "), fmt::join(lines_, "\n  "));
  }
  [[nodiscard]] const std::vector<program::Argument>& arguments() const { return arguments_; }

 private:
  std::string define(const Expr& expr, const std::string& text) {
    const std::string name = fmt::format("size{}", names_.size());
    add(fmt::format("const og::int64 {} = {};", name, text));
    return names_[table_.add(expr)] = name;
  }

  CountBounds& bounds_;
  program::ExprTable table_;
  std::map<program::Slot, std::string> names_;
  Lines parameters_, lines_;
  std::vector<program::Argument> arguments_;
};

/// Makes a module's one kernel a function, and adds a kernel that calls it with sizes from the table. `offsets` says
/// where each such parameter is, after the number of blocks.
std::string reading_table(const std::string& source, const std::string& entry, const std::map<int, int>& offsets,
                          const std::string& first_headers) {
  const std::size_t start = source.rfind(kEntryStart), name = source.find(entry + "(", start);
  if (name == std::string::npos) throw Error(fmt::format("the kernel {} has no plain declaration", entry));
  const std::size_t open = name + entry.size() + 1;
  const std::string declarations = source.substr(open, source.find(')', open) - open);
  Lines names;
  for (const auto each : std::views::split(declarations, ',')) {
    const std::string declaration(each.begin(), each.end());
    names.push_back(declaration.substr(declaration.rfind(' ') + 1));
  }
  std::string loads;
  for (const auto& [at, offset] : offsets)
    loads += fmt::format("  og::counted::load({}, counted_table + counted_start + {});\n", names.at(at), offset);

  // `first_headers` has some that the module has too, and each of those starts with a comment that names it.
  std::string headers = source.substr(0, start);
  for (std::size_t at = 0; at < first_headers.size();) {
    const std::size_t end = std::min(first_headers.find("// kernels/", at + 1), first_headers.size());
    const std::string header = first_headers.substr(at, end - at);
    if (const std::size_t found = headers.find(header); found != std::string::npos) headers.erase(found, header.size());
    at = end;
  }
  return fmt::format(
      "{}{}OG_INLINE void one_block({}\n{}({},\n    const og::int64* counted_table, og::int64 counted_start) {{\n{}"
      "  og::counted::for_each_block(counted_table[counted_start], [&] {{ one_block({}); }});\n}}\n",
      first_headers, headers, source.substr(open), source.substr(start, open - 1 - start), declarations, loads,
      fmt::join(names, ", "));
}

std::set<std::pair<std::int64_t, std::int64_t>> places_of(std::span<const CountedAxis> axes) {
  std::set<std::pair<std::int64_t, std::int64_t>> places;
  for (const CountedAxis& each : axes) places.emplace(each.input, each.axis);
  return places;
}

class Rewriting {
 public:
  Rewriting(const Program& original, std::span<const CountedAxis> axes, const CountedStyle& style)
      : original_(original), axes_(axes), style_(style), bounds_(places_of(axes)), made_(original) {}

  Program run() && {
    program::Plan plan = original_.plans.back();
    plan.intermediates.clear();
    plan.writes_nans = false;
    plan.scratch_names.resize(plan.scratch.size());
    table_ = {Buffer::Kind::Scratch, static_cast<int>(plan.scratch.size())};
    table_name_ = sizes_.parameter("og::int64*", table_);
    made_.modules.clear();
    made_.occupancies.clear();

    read_counts();
    move_conditions();
    count_outputs();
    for (Expr& bytes : plan.scratch) bytes = room_for(bytes, 1);
    require_little_room();
    for (program::Step& step : plan.steps) rewrite(step);
    plan.scratch.emplace_back(8 * words_);
    plan.scratch_names.emplace_back("counted sizes");
    const program::Launch evaluate{.module = module_of({.source = style_.with_headers(sizes_.text())}),
                                   .entry = "counted_sizes",
                                   .arguments = sizes_.arguments()};
    plan.steps.insert(plan.steps.begin(), {"work out sizes from counts", 1, evaluate});
    made_.plans = {std::move(plan)};
    return std::move(made_);
  }

 private:
  void read_counts() {
    for (const CountedAxis& each : axes_) {
      if (made_.inputs[each.input].shape[each.axis] != program::kAnySize)
        throw Error("it takes one size along a counted axis");
      sizes_.read_count(Expr::axis(each.input, each.axis),
                        {Buffer::Kind::Input, static_cast<int>(made_.inputs.size())});
      made_.inputs.push_back({each.count, DType::Int64, {}});
    }
    for (program::Usage::Input& input : made_.usage.inputs) {
      if (input.index_limit && bounds_.varies(*input.index_limit)) input.index_limit.reset();
    }
  }

  /// After the first that fails, no kernel that depends on a count runs, and the Program's own counts are 0.
  void move_conditions() {
    sizes_.add("og::uint32 fault = 0;");
    std::erase_if(made_.conditions, [&](const program::Condition& condition) {
      if (!bounds_.varies(condition.holds)) return false;
      std::string& message = made_.faults.emplace_back();
      for (const auto& part : condition.message) {
        const Expr* size = std::get_if<Expr>(&part);
        message += size == nullptr                          ? std::get<std::string>(part)
                   : size->node().op == Operation::Constant ? std::to_string(size->node().first)
                                                            : "?";
      }
      sizes_.add(
          fmt::format("if (fault == 0 && {} == 0) fault = {};", sizes_.value(condition.holds), made_.faults.size()));
      return true;
    });
    if (made_.faults.size() > original_.faults.size()) {
      sizes_.add(fmt::format("if (fault != 0) report_fault({}, fault);",
                             sizes_.parameter("og::uint32*", program::StatusWord{})));
    }
  }

  void count_outputs() {
    std::map<std::string, int> counts;  // by the text of their value
    for (std::size_t at = 0; at < original_.outputs.size(); ++at) {
      const program::Output& given = original_.outputs[at];
      program::Output output = given;
      if (given.exact) store_count(given.exact->count, "0");
      Expr bytes = size_of(given.dtype);
      for (int axis = 0; axis < std::ssize(given.shape); ++axis) {
        const Expr& size = given.shape[axis];
        if (bounds_.varies(size) && !(given.exact && given.exact->axis == axis)) {
          if (output.exact) throw Error(fmt::format("'{}' would have two counted axes", given.name));
          const auto [entry, is_new] = counts.try_emplace(sizes_.value(size), static_cast<int>(made_.outputs.size()));
          if (is_new) {
            made_.outputs.push_back({given.name + "/opgraft_count", DType::Int64, {}});
            store_count(entry->second, entry->first);
          }
          output.exact = ExactSize{axis, entry->second};
        }
        output.shape[axis] = room_for(size, 0);
        bytes = bytes * output.shape[axis];
      }
      all_bytes_ = all_bytes_ + bytes;
      made_.outputs[at] = std::move(output);
    }
  }

  void store_count(int output, const std::string& value) {
    sizes_.add(fmt::format("*{} = fault == 0 ? {} : 0;",
                           sizes_.parameter("og::int64*", Buffer{Buffer::Kind::Output, output}), value));
  }

  /// The upper bound of a size, of which each unit adds `bytes` to what the Program needs.
  Expr room_for(const Expr& size, int bytes) {
    Expr most = bounds_.varies(size) ? folded(Operation::Max, bounds_.most(size), 0) : size;
    all_bytes_ = all_bytes_ + (most * bytes);
    return most;
  }

  void require_little_room() const {
    const auto bytes_at = [&](std::int64_t rows) {
      constexpr std::int64_t kOtherSizes = 16;
      const auto places = places_of(axes_);
      LeafReplacer at_rows([&](const Expr& leaf) {
        return leaf.node().op == Operation::Axis && places.contains({leaf.node().first, leaf.node().second}) ? rows
                                                                                                             : leaf;
      });
      return typical_value(at_rows(all_bytes_), kOtherSizes);
    };
    constexpr std::int64_t kRows = 1 << 14;
    const std::int64_t growth = bytes_at(2 * kRows) - bytes_at(kRows);
    if (growth < 0 || growth > kMostBytesForRow * kRows)
      throw Error(fmt::format("it would need over {} bytes for each row that might be there", kMostBytesForRow));
  }

  void rewrite(program::Step& step) {
    const bool varies =
        std::ranges::any_of(fields_of(step).expressions, [&](const Expr* each) { return bounds_.varies(*each); });
    auto* launch = std::get_if<program::Launch>(&step.action);
    if (launch == nullptr) {
      if (varies) throw Error(fmt::format("its step '{}' is no kernel", step.label));
      return;
    }
    program::Module module = original_.modules.at(launch->module);
    // After a fault, no kernel may make a count from scratch that was never written.
    const auto is_exact = [](const program::Output& output) { return output.exact.has_value(); };
    if (varies || std::ranges::any_of(original_.outputs, is_exact)) {
      require_plain(*launch);
      const int start = words_++;
      sizes_.add(fmt::format("{}[{}] = fault == 0 && {} != 0 ? {} : 0;", table_name_, start, sizes_.value(step.when),
                             sizes_.value(launch->grid[0])));
      std::map<int, int> offsets;
      for (int at = 0; at < std::ssize(launch->arguments); ++at) {
        if (const int offset = words_ - start; move_to_table(launch->arguments[at])) offsets[at] = offset;
      }
      module.source =
          reading_table(module.source, launch->entry, offsets, style_.with_headers("#include \"counted.cuh\"\n"));
      launch->arguments.insert(launch->arguments.end(), {table_, program::Integer{start, 8}});
      launch->overlaps = false;  // it reads the table at once
      const Expr enough = Expr::leaf(Operation::Multiprocessors) * kBlocksOnMultiprocessor;
      launch->grid[0] = min(room_for(launch->grid[0], 0), enough);
      for (Expr* size : {&step.when, launch->block.data(), &launch->shared_bytes}) *size = bounds_.most(*size);
    }
    launch->module = module_of(std::move(module));
  }

  void require_plain(const program::Launch& launch) {
    const auto& [x, y, z] = launch.block;
    if (bounds_.varies(y) || bounds_.varies(z) || (bounds_.varies(x) && !style_.takes_larger_blocks))
      throw Error("the size of its blocks depends on a count");
    if (launch.cooperative || !is_constant(launch.cluster, 1) || !is_constant(launch.grid[1], 1) ||
        !is_constant(launch.grid[2], 1))
      throw Error("its blocks do not each stand alone along x");
  }

  /// Returns whether the argument depends on a count.
  bool move_to_table(program::Argument& argument) {
    program::Step alone{"", 1, program::Launch{.module = 0, .entry = "", .arguments = {argument}}};
    if (std::ranges::none_of(fields_of(alone).expressions, [&](const Expr* each) { return bounds_.varies(*each); }))
      return false;
    if (auto* integer = std::get_if<program::Integer>(&argument)) {
      sizes_.add(fmt::format("{}[{}] = {};", table_name_, words_++, sizes_.value(std::exchange(integer->value, 0))));
    } else if (auto* divider = std::get_if<program::Divider>(&argument)) {
      sizes_.add(fmt::format("store_divider({} + {}, {}, {});", table_name_, words_,
                             sizes_.value(std::exchange(divider->divisor, 1)), 8 * divider->bytes));
      words_ += 3;
    } else {
      throw Error("a kernel has an argument that only the host can make");
    }
    return true;
  }

  int module_of(program::Module module) {
    const auto place =
        std::ranges::find(made_.modules, module.source, &program::Module::source) - made_.modules.begin();
    if (place == std::ssize(made_.modules)) made_.modules.push_back(std::move(module));
    return static_cast<int>(place);
  }

  const Program& original_;
  std::span<const CountedAxis> axes_;
  const CountedStyle& style_;
  CountBounds bounds_;
  SizesKernel sizes_{bounds_};
  Program made_;
  Buffer table_{};
  std::string table_name_;
  int words_ = 0;  ///< of the table
  Expr all_bytes_ = 0;
};

}  // namespace

Program with_counted_axes(const Program& program, std::span<const CountedAxis> axes, const CountedStyle& style) {
  return Rewriting(program, axes, style).run();
}

}  // namespace opgraft::compiler
