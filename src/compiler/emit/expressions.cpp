#include "compiler/emit/expressions.hpp"

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

#include "compiler/schedule/access.hpp"

namespace opgraft::compiler {

using Kind = ValueNode::Kind;

Expressions::Expressions(const Schedule& schedule, Parameters& parameters)
    : schedule_(schedule), parameters_(parameters) {
  for (const Store& store : schedule.kernel.stores) {
    if (!store.once_per_row) continue;
    for (const Value value : reachable({store.value}, false)) for_row_stores_.insert(value.get());
  }
}

Level Expressions::level_of(VarSet vars) {
  if ((vars & bit(kLane)) != 0) return Level::Lane;
  return (vars & bit(kChunk)) != 0 ? Level::Chunk : Level::Row;
}

Lines Expressions::take(Level level) {
  if (level != Level::Row) scope(level).names.clear();
  return std::exchange(scope(level).lines, {});
}

std::string Expressions::vector_type(DType dtype) const {
  return fmt::format("og::Vector<{}, {}>", type_name(dtype), schedule_.lanes);
}

std::string Expressions::packed_type(DType dtype) const {
  return fmt::format("og::Packed<{}, {}>", type_name(dtype), schedule_.lanes);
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
  const Level level = level_of(value->vars);
  const bool is_load = value->kind == Kind::Load;
  const bool is_whole = is_load && is_vector(schedule_, value->indices[0], value->indices[1]);
  const std::string text = is_whole ? vector_load(value) : formula(value);
  const std::string name = fresh_name(is_load ? "x" : "v");
  if (!to_carry_.contains(value.get())) {
    add(is_whole ? Level::Chunk : level, fmt::format("const auto {} = {};", name, text));
    return is_whole ? name + "[lane]" : name;
  }
  const std::string type = is_whole               ? packed_type(value->dtype)
                           : level == Level::Lane ? vector_type(value->dtype)
                                                  : type_name(value->dtype);
  add(Level::Row, fmt::format("{} {}[{}];", type, name, schedule_.items));
  std::string element = name + (level == Level::Lane ? "[item][lane]" : "[item]");
  add(is_whole ? Level::Chunk : level, fmt::format("{} = {};", is_whole ? name + "[item]" : element, text));
  return element;
}

std::string Expressions::condition(Value access, Level level) {
  const Index mask = access->indices[1];
  std::vector<std::string> parts;
  if (level == Level::Row && schedule_.tile != Schedule::Tile::Points) {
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
  const Index elements = parameters_.count(tensor);
  const Index work = schedule_.kernel.rows * schedule_.kernel.columns;
  const Index is_small = at_most(elements * size_of(load->dtype), kSmallBytes) * at_most(2 * elements, work);
  if (is_small == 0 || is_non_negative(2 * elements - work)) return buffer;
  const auto [entry, is_new] = reused_.emplace(tensor, buffer + "_reused");
  if (is_new)
    add(Level::Row, fmt::format("const auto {} = og::reused({}, {} != 0);", entry->second, buffer, index(is_small)));
  return entry->second;
}

std::string Expressions::vector_load(Value load) {
  const std::string buffer = source(load);
  const std::string start = index(load->indices[0] - Index::var(kLane, schedule_.lanes));
  const std::string end =
      schedule_.ragged ? fmt::format(", Index({})", index(parameters_.count(static_cast<int>(load->number)))) : "";
  const std::string read = fmt::format("og::load<{}>({}, Index({}){})", schedule_.lanes, buffer, start, end);
  const std::string needed = condition(load, Level::Chunk);
  return needed.empty() ? read : fmt::format("{} ? {} : {}{{}}", needed, read, packed_type(load->dtype));
}

std::string Expressions::formula(Value value) {
  const Level level = level_of(value->vars);
  std::vector<std::string> operands;
  if (value->kind != Kind::Reduce) {
    for (const Value operand : value->operands) operands.push_back(this->value(operand));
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

  std::vector<std::string> terms;
  for (const ScaledPart& part : scaled_parts(index)) {
    std::vector<std::string> factors;
    for (const Atom* factor : part.varying.terms().front().factors) factors.push_back(atom(*factor));
    if (part.scale != 1 || factors.empty()) factors.push_back(parameters_.index(part.scale));
    terms.push_back(fmt::format("{}", fmt::join(factors, " * ")));
  }
  const std::string name = fresh_name("i");
  add(level, fmt::format("const Index {} = {};", name, fmt::join(terms, " + ")));
  return scope(level).names[index.identity()] = name;
}

std::string Expressions::atom(const Atom& atom) {
  if (atom.kind == Atom::Kind::Lookup) return value(Value(atom.value));
  if (atom.kind == Atom::Kind::Var) {
    return atom.id == kRow     ? "tile.row"
           : atom.id == kShift ? "tile.shift"
           : atom.id == kChunk ? "chunk"
                               : "Index(lane)";
  }
  const Level level = level_of(atom.vars);
  if (const auto found = scope(level).names.find(&atom); found != scope(level).names.end()) return found->second;
  const std::string text = atom_formula(atom);
  const std::string name = fresh_name("i");
  add(level, fmt::format("const Index {} = {};", name, text));
  return scope(level).names[&atom] = name;
}

std::string Expressions::atom_formula(const Atom& atom) {
  const std::string a = index(atom.a);
  switch (atom.kind) {
    case Atom::Kind::Div:
    case Atom::Kind::Mod: {
      const bool is_div = atom.kind == Atom::Kind::Div;
      if (const auto divisor = atom.b.constant(); divisor && *divisor <= INT32_MAX) {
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
