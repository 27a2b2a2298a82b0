#include "compiler/emit/expressions.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "compiler/schedule/phases.hpp"

namespace opgraft::compiler {

using Kind = ValueNode::Kind;

constexpr int kLoadsInBatch = 8;

namespace {

/// An index without its sizes. Terms are ordered by hashes of those, which would make each layer's text its own.
std::string outline(Index index) {
  std::vector<std::string> terms;
  for (const Term& term : index.terms()) {
    for (const Atom* atom : term.factors) {
      if (atom->is_size) continue;
      const std::string inner = atom->is_leaf() ? std::to_string(atom->id) : outline(atom->a);
      terms.push_back(fmt::format("{}{}({})", term.coefficient < 0 ? 'n' : '+', static_cast<int>(atom->kind), inner));
    }
  }
  std::ranges::sort(terms);
  return fmt::format("{}", fmt::join(terms, ""));
}

}  // namespace

Lines block(const std::string& head, const Lines& body) {
  Lines lines{head + " {"};
  for (const std::string& line : body) lines.push_back(line.starts_with('#') ? line : "  " + line);
  lines.emplace_back("}");
  return lines;
}

Lines unrolled(const char* variable, int count, const Lines& body) {
  Lines lines = block(fmt::format("for (int {0} = 0; {0} < {1}; ++{0})", variable, count), body);
  lines.insert(lines.begin(), "#pragma unroll");
  return lines;
}

Expressions::Expressions(const Schedule& schedule, Parameters& parameters)
    : schedule_(schedule),
      parameters_(parameters),
      is_batched_(std::ssize(schedule.kernel.loads()) > kMaxLoadsInFlight) {
  for (const Store& store : schedule.kernel.stores) {
    if (!store.once_per_row) continue;
    std::vector<Value> roots = lookups_in(store.offset);
    roots.push_back(store.value);
    for (const Value value : reachable(roots, false)) for_row_stores_.insert(value.get());
  }
  for (const Value load : schedule.kernel.loads()) ++loads_of_[load->number];
}

Level Expressions::level_of(VarSet vars) {
  if ((vars & bit(kLane)) != 0) return Level::Lane;
  return (vars & bit(kChunk)) != 0 ? Level::Chunk : Level::Row;
}

void Expressions::close_rows(Level level) {
  Scope& at = scope(level);
  if (at.for_rows.empty()) return;
  for (std::string& line : unrolled("r", schedule_.row_lanes, std::exchange(at.for_rows, {})))
    at.lines.push_back(std::move(line));
}

void Expressions::end_batch() {
  loads_in_batch_ = 0;
  close_rows(Level::Chunk);
  close_rows(Level::Lane);
  const Lines lanes = std::exchange(scope(Level::Lane).lines, {});
  if (lanes.empty()) return;
  for (std::string& line : unrolled("lane", schedule_.lanes, lanes))
    scope(Level::Chunk).lines.push_back(std::move(line));
}

void Expressions::add(Level level, std::string line) {
  close_rows(level);
  scope(level).lines.push_back(std::move(line));
}

void Expressions::add_for_rows(Level level, std::string line) {
  (schedule_.row_lanes > 1 ? scope(level).for_rows : scope(level).lines).push_back(std::move(line));
}

Lines Expressions::take(Level level) {
  close_rows(level);
  if (level != Level::Row) scope(level).names.clear();
  return std::exchange(scope(level).lines, {});
}

void Expressions::bind(Value value, std::string name) {
  (value->kind == Kind::Scan ? carried_ : scope(Level::Row).names)[value.get()] = std::move(name);
}

std::string Expressions::assign(const char* role, const std::string& type, VarSet vars, const std::string& text,
                                bool is_carried) {
  const Level level = level_of(vars);
  const bool by_row = (vars & bit(kRowLane)) != 0;
  std::string declared = fresh_name(role);
  std::string element = declared;
  const bool by_lane = level == Level::Lane && (is_carried || is_batched_);
  if (!is_carried && !by_row && !by_lane) {
    // It needs nothing from the open loop over rows, so it goes before that.
    scope(level).lines.push_back(fmt::format("const {} {} = {};", type, declared, text));
    return element;
  }
  const auto add_axis = [&](int size, const char* subscript) {
    declared += fmt::format("[{}]", size);
    element += subscript;
  };
  if (is_carried) add_axis(schedule_.items, "[item]");
  if (by_lane) add_axis(schedule_.lanes, "[lane]");
  if (by_row) add_axis(schedule_.row_lanes, "[r]");
  scope(is_carried ? Level::Row
        : by_lane  ? Level::Chunk
                   : level)
      .lines.push_back(fmt::format("{} {};", type, declared));
  (by_row ? scope(level).for_rows : scope(level).lines).push_back(fmt::format("{} = {};", element, text));
  return element;
}

std::string Expressions::value(Value value) {
  if (value->kind == Kind::Constant) return literal_text(value);
  if (const auto found = carried_.find(value.get()); found != carried_.end()) return found->second;
  auto& names = scope(level_of(value->vars)).names;
  if (const auto found = names.find(value.get()); found != names.end()) return found->second;
  std::string name = define(value);
  return (to_carry_.contains(value.get()) ? carried_[value.get()] : names[value.get()]) = std::move(name);
}

std::string Expressions::define(Value value) {
  const bool is_carried = to_carry_.contains(value.get());
  const bool is_load = value->kind == Kind::Load;
  if (!is_carried && (value->function == "maximum" || value->function == "minimum")) {
    if (const std::vector<Value> loads = half_vectors(value, value->function); !loads.empty())
      return packed_extreme(value, loads);
  }
  if (const auto span = is_load ? vector_span(schedule_, value->indices[0]) : std::nullopt) {
    const std::string type = type_name(value->dtype);
    const std::string element = span_element(value, *span);
    const std::string needed = condition(value, Level::Lane);
    return assign("x", type, value->vars,
                  needed.empty() ? element : fmt::format("{} ? {} : {}{{}}", needed, element, type));
  }
  if (const auto run = is_load ? vector_run(schedule_, value->indices[0], value->indices[1]) : std::nullopt) {
    if (is_batched_ && loads_in_batch_++ == kLoadsInBatch) {
      end_batch();
      loads_in_batch_ = 1;
    }
    const std::string type = fmt::format("og::Packed<{}, {}>", type_name(value->dtype), run->lanes);
    const VarSet vars = (value->vars & ~bit(run->var)) | (run->var == kLane ? bit(kChunk) : 0);
    const std::string needed = condition(value, level_of(vars));
    const std::string read = vector_load(value, *run);
    return assign("x", type, vars, needed.empty() ? read : fmt::format("{} ? {} : {}{{}}", needed, read, type),
                  is_carried) +
           (run->var == kLane ? "[lane]" : "[r]");
  }
  const bool is_position = value->kind == Kind::Checked || value->kind == Kind::Clamped;
  return assign(is_load ? "x" : "v", is_position ? "Index" : type_name(value->dtype), value->vars, formula(value),
                is_carried);
}

std::string Expressions::condition(Value access, Level level) {
  const Index mask = access->indices[1];
  std::vector<std::string> parts;
  const bool has_rows = schedule_.tile == Schedule::Tile::Rows || schedule_.tile == Schedule::Tile::Patches;
  if (level == Level::Row && has_rows) {
    // It has left the loop over columns, but may be out of range where that loop never runs. A spare thread has no
    // columns either, and its reductions hold their identity, which is no index.
    parts.emplace_back(for_row_stores_.contains(access.get()) ? "!tile.is_spare" : "tile.columns != 0");
  }
  if (schedule_.ragged && level == Level::Lane) parts.emplace_back("lanes.has(lane)");
  if (mask != 1) parts.push_back(index(mask) + " != 0");
  return fmt::format("{}", fmt::join(parts, " && "));
}

std::string Expressions::source(Value load) {
  constexpr std::int64_t kSmallBytes = std::int64_t{4} << 20;
  const auto tensor = static_cast<int>(load->number);
  std::string buffer = parameters_.buffer(tensor, load->dtype, false);
  if (schedule_.tile == Schedule::Tile::Functor) return buffer;
  const Index elements = parameters_.count(tensor);
  const Index work = schedule_.kernel.rows * schedule_.kernel.columns;
  const Index is_small = at_most(elements * size_of(load->dtype), kSmallBytes) * at_most(2 * elements, work);
  // Loads with a policy are never merged, and the taps of a stencil or a sampler often can be.
  if (loads_of_.at(load->number) > 1 || is_small == 0 || is_non_negative(2 * elements - work)) return buffer;
  const auto [entry, is_new] = reused_.emplace(tensor, buffer + "_reused");
  if (is_new)
    add(Level::Row, fmt::format("const auto {} = og::reused({}, {} != 0);", entry->second, buffer, index(is_small)));
  return entry->second;
}

std::string Expressions::vector_load(Value load, const Run& run) {
  const std::string buffer = source(load);
  const std::string start = index(run.start);
  const std::string end =
      schedule_.ragged ? fmt::format(", Index({})", index(parameters_.count(static_cast<int>(load->number)))) : "";
  return fmt::format("og::load<{}>({}, Index({}){})", run.lanes, buffer, start, end);
}

Value Expressions::half_vector(Value value, Function function) const {
  Value where = truth(1);
  if (value->function == "select" && value->operands[2] == identity_of(function, value->dtype)) {
    where = value->operands[0];
    value = value->operands[1];
  }
  const Value load = value->function == "cast" ? value->operands[0] : value;
  if (load->kind != Kind::Load || !is_half(load->dtype) || value->dtype != DType::Float32 ||
      truth(load->indices[1]) != where || to_carry_.contains(load.get()))
    return {};
  return vector_run(schedule_, load->indices[0], load->indices[1]) ? load : Value();
}

std::vector<Value> Expressions::half_vectors(Value value, Function function) const {
  if (schedule_.tile != Schedule::Tile::Points || schedule_.ragged || schedule_.has_spans || schedule_.lanes < 2)
    return {};
  std::vector<Value> loads;
  for (; value->function == function; value = value->operands[0]) {
    if (!loads.emplace_back(half_vector(value->operands[1], function))) return {};
  }
  loads.push_back(half_vector(value, function));
  std::ranges::reverse(loads);
  const auto is_alike = [&](Value load) { return load && load->dtype == loads.back()->dtype; };
  return std::ranges::all_of(loads, is_alike) ? loads : std::vector<Value>();
}

std::string Expressions::packed_extreme(Value value, const std::vector<Value>& loads) {
  const std::string identity = fmt::format("og::repeated<{}, {}>({})", type_name(loads.front()->dtype), schedule_.lanes,
                                           literal_text(identity_of(value->function, value->dtype)));
  std::string total;
  for (const Value load : loads) {
    const std::string needed = condition(load, Level::Chunk);
    std::string read = vector_load(load, vector_run(schedule_, load->indices[0], load->indices[1]).value());
    if (!needed.empty()) read = fmt::format("{} ? {} : {}", needed, read, identity);
    total = assign("x", "auto", bit(kChunk),
                   total.empty() ? read : fmt::format("og::packed_{}({}, {})", value->function, total, read));
  }
  return fmt::format("og::widen({}[lane])", total);
}

std::string Expressions::span_element(Value load, const Span& span) {
  const Index size = parameters_.count(static_cast<int>(load->number));
  Lines names;
  for (int vector = 0; vector < span.vectors; ++vector) {
    const Index start = span.start + vector * schedule_.lanes;
    std::string& name = vectors_[{load->number, start.identity()}];
    if (name.empty()) {
      const std::string buffer = source(load);
      const std::string at = index(start);
      name = assign("x", "auto", bit(kChunk),
                    fmt::format("og::load_within<{}, {}>({}, Index({}), Index({}))", schedule_.lanes,
                                mod(size, schedule_.lanes) == 0, buffer, at, index(size)));
    }
    names.push_back(name);
  }
  return fmt::format("og::element_of({} + {} * lane, {})", span.first, span.step, fmt::join(names, ", "));
}

std::string Expressions::value_where(Value condition, Value value) {
  const Value load = value->function == "cast" ? value->operands[0] : value;
  const bool is_masked = load->kind == Kind::Load && truth(load->indices[1]) == condition;
  const auto span = is_masked ? vector_span(schedule_, load->indices[0]) : std::nullopt;
  if (!span) return this->value(value);
  return fmt::format("og::cast<{}>({})", type_name(value->dtype), span_element(load, *span));
}

std::string Expressions::formula(Value value) {
  const Level level = level_of(value->vars);
  std::vector<std::string> operands;
  if (value->kind != Kind::Reduce && value->kind != Kind::Scan) {
    for (const Value operand : value->operands) {
      const bool is_chosen = value->function == "select" && operands.size() == 1;
      operands.push_back(is_chosen ? value_where(value->operands[0], operand) : this->value(operand));
    }
  }
  switch (value->kind) {
    case Kind::Position: {
      const Index at = value->indices[0];
      if (value->dtype == DType::Bool) return index(at) + " != 0";
      return at.is_size() ? parameters_.int64(at) : fmt::format("og::int64(og::as_signed(Index({})))", index(at));
    }
    case Kind::Load: {
      const std::string buffer = source(value);
      const std::string read = fmt::format("{}[{}]", buffer, index(value->indices[0]));
      const std::string needed = condition(value, level);
      return needed.empty() ? read : fmt::format("{} ? {} : {}{{}}", needed, read, type_name(value->dtype));
    }
    case Kind::Checked: {
      const std::string extent = parameters_.int64(value->indices[0]);
      const std::string needed = condition(value, level);
      return fmt::format("Index(og::checked({}, {}, {}, {}, {}))", operands[0], extent,
                         needed.empty() ? "true" : needed, parameters_.status(), value->number + 1);
    }
    case Kind::Clamped:
      return fmt::format("og::clamped({}, Index({}))", operands[0], index(value->indices[0]));
    case Kind::Apply: {
      const std::string to = value->function == "cast" ? fmt::format("<{}>", type_name(value->dtype)) : "";
      return fmt::format("og::{}{}({})", value->function, to, fmt::join(operands, ", "));
    }
    default:
      throw std::logic_error("a value was emitted before its phase");
  }
}

std::string Expressions::index(Index index) {
  if (index.is_size()) return parameters_.index(index);
  if (const Atom* bare = index.atom()) return atom(*bare);
  const Level level = level_of(index.vars());
  if (const auto found = scope(level).names.find(index.identity()); found != scope(level).names.end())
    return found->second;

  // The part of the sum that an outer loop can hold is computed there.
  const auto is_inner = [&](const ScaledPart& part) { return level_of(part.varying.vars()) == level; };
  std::vector<ScaledPart> parts = scaled_parts(index);
  if (parameters_.passes_constants())
    std::ranges::stable_sort(parts, {}, [](const ScaledPart& part) { return outline(part.varying); });
  Index outer = 0;
  for (const ScaledPart& part : parts) outer = outer + (is_inner(part) ? 0 : part.varying * part.scale);
  std::vector<std::string> terms;
  for (const ScaledPart& part : parts) {
    if (!is_inner(part)) continue;
    std::vector<std::string> factors = atoms(part.varying.terms().front().factors);
    if (part.scale != 1 || factors.empty()) factors.push_back(parameters_.index(part.scale));
    terms.push_back(fmt::format("{}", fmt::join(factors, " * ")));
  }
  if (outer != 0) terms.push_back(this->index(outer));
  std::string name = assign("i", "Index", index.vars(), fmt::format("{}", fmt::join(terms, " + ")));
  return scope(level).names[index.identity()] = std::move(name);
}

std::vector<std::string> Expressions::atoms(std::vector<const Atom*> factors) {
  if (parameters_.passes_constants())
    std::ranges::stable_sort(factors, {}, [](const Atom* factor) { return outline(Index(*factor)); });
  std::vector<std::string> texts;
  for (auto factor = factors.begin(); factor != factors.end(); ++factor) {
    const Atom& low = **factor;
    const auto high = std::find_if(factor + 1, factors.end(), [&](const Atom* other) {
      if (low.kind != Atom::Kind::Positive || other->kind != Atom::Kind::Positive) return false;
      const Index width = low.a + other->a - 1;
      return width.is_size() && is_non_negative(width);
    });
    if (high == factors.end()) {
      texts.push_back(atom(low));
      continue;
    }
    const std::string position = index(low.a - 1);
    texts.push_back(fmt::format("Index(Index({}) < {})", position, index(low.a + (*high)->a - 1)));
    factors.erase(high);
  }
  return texts;
}

std::string Expressions::atom(const Atom& atom) {
  if (atom.kind == Atom::Kind::Lookup) return value(Value(atom.value));
  if (atom.kind == Atom::Kind::Var) {
    if (atom.id < kColumnAxis) return std::array{"at.batch", "at.head", "at.row"}.at(atom.id);
    return atom.id == kRow       ? "tile.row"
           : atom.id == kShift   ? "tile.shift"
           : atom.id == kChunk   ? "chunk"
           : atom.id == kRowLane ? "Index(r)"
                                 : "Index(lane)";
  }
  const Level level = level_of(atom.vars);
  if (const auto found = scope(level).names.find(&atom); found != scope(level).names.end()) return found->second;
  std::string name = assign("i", "Index", atom.vars, atom_formula(atom));
  return scope(level).names[&atom] = std::move(name);
}

std::string Expressions::atom_formula(const Atom& atom) {
  const std::string a = index(atom.a);
  switch (atom.kind) {
    case Atom::Kind::Div:
    case Atom::Kind::Mod: {
      const bool is_div = atom.kind == Atom::Kind::Div;
      if (const auto divisor = atom.b.constant(); divisor && *divisor <= INT32_MAX && parameters_.is_literal(atom.b)) {
        return fmt::format("{} {} {}", a, is_div ? '/' : '%', *divisor);
      }
      return fmt::format("{}.{}({})", parameters_.divider(atom.b), is_div ? "divide" : "remainder", a);
    }
    case Atom::Kind::Min:
    case Atom::Kind::Max:
      return fmt::format("og::{}(og::as_signed(Index({})), og::as_signed(Index({})))",
                         atom.kind == Atom::Kind::Min ? "minimum" : "maximum", a, index(atom.b));
    case Atom::Kind::Positive:
      return fmt::format("og::as_signed({}) > 0", a);
    default:
      return a + " == 0";
  }
}

}  // namespace opgraft::compiler
