#include "compiler/emit/functors.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <iterator>

namespace opgraft::compiler {
namespace {

using Kind = ValueNode::Kind;

/// A kernel holds the early loads of many scores at once, so each chunk may have only a few bytes of them.
constexpr int kMostEarlyScoreBytes = 12;
constexpr const char* kPlace = "og::Place<Index> at, Index chunk";

void extend(Lines& lines, const Lines& more) { lines.insert(lines.end(), more.begin(), more.end()); }

class FunctorWriter {
 public:
  FunctorWriter(const Kernel& kernel, FunctorStyle style, const Buffers& buffers, HostExprs& host)
      : schedule_{.tile = Schedule::Tile::Functor,
                  .name = "functor",
                  .kernel = in_chunks(kernel, style.lanes),
                  .lanes = style.lanes},
        parameters_(style.index_bytes, buffers, host, true, style.constants),
        members_{fmt::format("static constexpr int kLanes = {};", style.lanes)} {}

  [[nodiscard]] const std::vector<Store>& stores() const { return schedule_.kernel.stores; }
  [[nodiscard]] const char* lane() const { return schedule_.lanes > 1 ? "[lane]" : "[0]"; }
  void add(const std::string& member) { members_.push_back(member); }

  /// The loads that are one instruction for a whole chunk, and whose addresses the kernel's results do not decide.
  [[nodiscard]] std::vector<Value> early_loads() const {
    std::vector<Value> loads = schedule_.kernel.loads();
    std::erase_if(loads, [&](Value load) {
      return std::ranges::any_of(reachable({load}), is_handed_in) || ((load->vars & bit(kLane)) != 0 && !run_of(load));
    });
    return loads;
  }

  [[nodiscard]] int bytes_of(Value load) const { return size_of(load->dtype) * (run_of(load) ? schedule_.lanes : 1); }

  /// Adds the struct `type`, which later functions get as `name`, and a function that fills it with `loads`.
  void add_loader(const std::string& type, const std::string& name, const std::string& head,
                  const std::vector<Value>& loads) {
    Expressions expressions(schedule_, parameters_);
    Lines fields;
    std::vector<std::string> results;
    for (const Value load : loads) {
      const std::string field = fmt::format("x{}", fields.size());
      const std::string element = expressions.value(load);
      const std::string scalar = type_name(load->dtype);
      const bool is_vector = run_of(load).has_value();
      fields.push_back(is_vector ? fmt::format("og::Packed<{}, kLanes> {};", scalar, field)
                                 : fmt::format("{} {};", scalar, field));
      results.push_back(element.substr(0, element.find('[')));
      loaded_.emplace_back(load, fmt::format("{}.{}{}", name, field, is_vector ? "[lane]" : ""));
    }
    extend(members_, block("struct " + type, fields));
    members_.back() += ";";
    add_function(type + " " + head, expressions, {fmt::format("return {{{}}};", fmt::join(results, ", "))});
  }

  /// For a function that is given the early loads, and the kernel's results in `name(stream)`.
  [[nodiscard]] Expressions with_inputs(const std::function<std::string(int)>& name) {
    Expressions expressions(schedule_, parameters_);
    for (const auto& [load, text] : loaded_) expressions.hand_in(load, text);
    for (const Value value : schedule_.kernel.values()) {
      if (name && is_handed_in(value)) expressions.hand_in(value, name(stream_of(value)) + lane());
    }
    return expressions;
  }

  /// Adds a `window` that gives addresses, if the formula is one vector in memory, or 0 outside its mask.
  bool add_locator() {
    const Value element = stores().front().value;
    const DType dtype = element->dtype;
    Value load = element;
    while (load->function == "cast") load = load->operands[0];
    const bool is_load =
        load->kind == Kind::Load && load->dtype == dtype && cast(cast(load, compute_type(dtype)), dtype) == element;
    const std::optional<Run> run = is_load ? run_of(load) : std::nullopt;
    if (!run) return false;
    Expressions expressions(schedule_, parameters_);
    const std::string image = parameters_.buffer(static_cast<int>(load->number), dtype, false);
    const std::string start = expressions.index(run->start);
    const std::string exists = expressions.index(load->indices[1]);
    add_window(expressions, {fmt::format("return og::product::Source<{}>{{{} + Index({}), {} != 0}};", type_name(dtype),
                                         image, start, exists)});
    return true;
  }

  /// Adds a statement for each lane.
  void for_each_lane(Expressions& expressions, const std::string& statement) const {
    expressions.add(schedule_.lanes > 1 ? Level::Lane : Level::Chunk, statement);
  }

  /// Returns what must follow the lanes.
  Lines store(Expressions& expressions, const Store& store) {
    const std::string value = expressions.value(store.value);
    const std::string buffer = parameters_.buffer(store.tensor, store.value->dtype, true);
    const std::optional<Run> run = vector_run(schedule_, store.offset, 1);
    if (!run) {
      for_each_lane(expressions, fmt::format("{}[{}] = {};", buffer, expressions.index(store.offset), value));
      return {};
    }
    const std::string vector = expressions.fresh_name("y");
    expressions.add(Level::Chunk, fmt::format("og::Vector<{}, kLanes> {};", type_name(store.value->dtype), vector));
    for_each_lane(expressions, fmt::format("{}[lane] = {};", vector, value));
    return {fmt::format("og::store({}, Index({}), {}, og::Lanes<kLanes, false>{{1}});", buffer,
                        expressions.index(run->start), vector)};
  }

  void add_function(const std::string& head, Expressions& expressions, const Lines& ending) {
    Lines body = expressions.take(Level::Row);
    extend(body, for_chunk(expressions, ending));
    extend(members_, block("OG_INLINE " + head + " const", body));
  }

  /// Adds `window`, which does a row's share of the work, and returns a function for that of each chunk.
  void add_window(Expressions& expressions, const Lines& ending) {
    Lines body = expressions.take(Level::Row);
    for (std::string& line : body) {
      if (!line.starts_with("const Index ")) continue;
      line.insert(line.size() - 1, ")").insert(line.find("= ") + 2, "og::product::settled<Index>(");
    }
    extend(body, block("return [=, this](Index chunk)", for_chunk(expressions, ending)));
    body.back() += ";";
    extend(members_, block("OG_INLINE auto window(og::Place<Index> at) const", body));
  }

  Functor finish() && {
    Functor functor{{},
                    parameters_.declarations(),
                    parameters_.arguments(0),
                    equal(mod(schedule_.kernel.columns, schedule_.lanes), 0) * vector_guard(schedule_),
                    vector_alignments(schedule_)};
    for (const std::string& parameter : functor.parameters) functor.members.push_back(parameter + ";");
    extend(functor.members, members_);
    return functor;
  }

 private:
  [[nodiscard]] Lines for_chunk(Expressions& expressions, const Lines& ending) const {
    Lines body = expressions.take(Level::Chunk);
    if (const Lines lanes = expressions.take(Level::Lane); !lanes.empty())
      extend(body, unrolled("lane", schedule_.lanes, lanes));
    extend(body, ending);
    return body;
  }

  static Kernel in_chunks(const Kernel& kernel, int lanes) {
    const Index chunk = Index::var(kChunk, floor_div(kernel.columns, lanes));
    return kernel.with({{kColumnAxis, chunk * lanes + Index::var(kLane, lanes)}});
  }

  [[nodiscard]] std::optional<Run> run_of(Value load) const {
    return vector_run(schedule_, load->indices[0], load->indices[1]);
  }

  Schedule schedule_;
  Parameters parameters_;
  Lines members_;
  std::vector<std::pair<Value, std::string>> loaded_;
};

/// A formula that is stored nowhere, as a kernel.
Kernel formula_of(Value value, Index columns) {
  return {1, columns, false, value ? std::vector<Store>{{-1, 0, value, false}} : std::vector<Store>{}};
}

}  // namespace

Functor write_epilogue(const Kernel& epilogue, int streams, FunctorStyle style, const Buffers& buffers,
                       HostExprs& host) {
  FunctorWriter writer(epilogue, style, buffers, host);
  std::vector<Value> by_column;
  std::vector<Value> by_row;
  for (const Value load : writer.early_loads())
    ((load->vars & ~(bit(kChunk) | bit(kLane))) == 0 ? by_column : by_row).push_back(load);
  writer.add_loader("Columns", "columns", "load_columns(Index chunk)", by_column);
  writer.add_loader("Loaded", "loaded", fmt::format("load({})", kPlace), by_row);
  Expressions expressions = writer.with_inputs([](int stream) { return fmt::format("sums[{}]", stream); });
  Lines ending;
  for (const Store& store : writer.stores()) extend(ending, writer.store(expressions, store));
  const bool has_integers = std::ranges::any_of(
      epilogue.values(), [](Value value) { return is_handed_in(value) && value->dtype == DType::Int32; });
  writer.add_function(
      fmt::format("void finish({}, const Columns& columns, const Loaded& loaded, const {} (&sums)[{}][kLanes])", kPlace,
                  has_integers ? "og::int32" : "float", streams),
      expressions, ending);
  return std::move(writer).finish();
}

Functor write_pointwise(Value formula, Index columns, int operands, const Buffers& buffers, HostExprs& host) {
  FunctorWriter writer(formula_of(formula, columns), {.index_bytes = 4, .lanes = 1}, buffers, host);
  writer.add(fmt::format("static constexpr int kOperands = {};", operands));
  Expressions expressions = writer.with_inputs([](int stream) { return fmt::format("given[{}]", stream); });
  const std::string result = expressions.value(writer.stores().front().value);
  writer.add_function("float apply(Index chunk, const float (&given)[kOperands][1])", expressions,
                      {fmt::format("return {};", result)});
  return std::move(writer).finish();
}

Functor write_windows(Value windows, Index depth, DType dtype, FunctorStyle style, const Buffers& buffers,
                      HostExprs& host) {
  const Kernel formula = formula_of(cast(windows, dtype), depth);
  for (const int lanes : {style.lanes, style.lanes / 2}) {
    if (lanes < 2) break;
    FunctorWriter writer(formula, {style.index_bytes, lanes, style.constants}, buffers, host);
    writer.add("static constexpr bool kCopies = true;");
    if (writer.add_locator()) return std::move(writer).finish();
  }
  FunctorWriter writer(formula, style, buffers, host);
  writer.add("static constexpr bool kCopies = false;");
  const std::string vector = fmt::format("og::Vector<{}, kLanes>", type_name(dtype));
  Expressions expressions = writer.with_inputs(nullptr);
  const std::string element = expressions.value(writer.stores().front().value);
  expressions.add(Level::Chunk, vector + " steps;");
  writer.for_each_lane(expressions, fmt::format("steps{} = {};", writer.lane(), element));
  writer.add_window(expressions, {"return steps;"});
  return std::move(writer).finish();
}

Functor write_score(const Attention& attention, FunctorStyle style, const Buffers& buffers, HostExprs& host) {
  FunctorWriter writer(formula_of(attention.score, attention.keys), style, buffers, host);
  writer.add(fmt::format("static constexpr bool kHasFormula = {}, kHasKeyCount = {};",
                         static_cast<bool>(attention.score), static_cast<bool>(attention.key_count)));
  writer.add(fmt::format("static constexpr auto kZeroRows = og::attention::ZeroRows({});",
                         static_cast<int>(attention.zero_rows)));
  if (attention.key_count) {
    Expressions counting = writer.with_inputs(nullptr);
    const std::string count = counting.value(attention.key_count);
    writer.add_function("og::int64 key_count(og::Place<Index> at)", counting, {fmt::format("return {};", count)});
  }
  writer.add(fmt::format("static constexpr float scale = {};", literal_text(literal(DType::Float32, attention.scale))));
  std::vector<Value> early = writer.early_loads();
  int bytes = 0;
  std::erase_if(early, [&](Value load) { return (bytes += writer.bytes_of(load)) > kMostEarlyScoreBytes; });
  writer.add_loader("Loaded", "loaded", fmt::format("load({})", kPlace), early);
  Expressions expressions = writer.with_inputs([](int) { return std::string("products"); });
  for (const Store& score : writer.stores())
    writer.for_each_lane(expressions, fmt::format("products{} = {};", writer.lane(), expressions.value(score.value)));
  writer.add_function(fmt::format("void apply({}, const Loaded& loaded, float (&products)[kLanes])", kPlace),
                      expressions, {});
  return std::move(writer).finish();
}

Functor write_state(const Attention& attention, FunctorStyle style, const Buffers& buffers, HostExprs& host) {
  FunctorWriter writer(formula_of(attention.state, attention.keys), style, buffers, host);
  Expressions expressions = writer.with_inputs(nullptr);
  expressions.add(Level::Row, "og::uint8 bits = 0;");
  writer.for_each_lane(expressions, fmt::format("bits |= {};", expressions.value(writer.stores().front().value)));
  writer.add_function(fmt::format("og::attention::TileState state({})", kPlace), expressions,
                      {"return og::attention::TileState(bits);"});
  return std::move(writer).finish();
}

}  // namespace opgraft::compiler
