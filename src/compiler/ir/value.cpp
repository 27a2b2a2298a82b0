#include "compiler/ir/value.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <limits>

#include "compiler/ir/arena.hpp"
#include "compiler/ir/fold.hpp"
#include "opgraft/error.hpp"

namespace opgraft::compiler {
namespace {

using Kind = ValueNode::Kind;

constexpr VarSet kReducedVars = bit(kColumn) | bit(kChunk) | bit(kLane) | bit(kShift);

bool is_comparison(Function function) {
  return function == "less" || function == "less_equal" || function == "equal" || function == "is_nan";
}

/// The low bits of `number`, as the integer type reads them.
std::int64_t wrap(DType dtype, std::int64_t number) {
  if (dtype == DType::Bool) return number != 0 ? 1 : 0;
  const auto spare = static_cast<unsigned>(64 - 8 * size_of(dtype));
  const std::uint64_t top = static_cast<std::uint64_t>(number) << spare;
  return is_unsigned(dtype) ? static_cast<std::int64_t>(top >> spare) : static_cast<std::int64_t>(top) >> spare;
}

Value folded(ValueNode node) {
  const Value simpler = fold(node);
  return simpler ? simpler : intern(std::move(node));
}

}  // namespace

void fail_on_mixed_types(DType a, DType b) { throw Error(fmt::format("it mixes {} with {}", name_of(a), name_of(b))); }

Value intern(ValueNode node) {
  node.vars = 0;
  node.hash = mix(static_cast<std::uint64_t>(node.kind), static_cast<std::uint64_t>(node.dtype) << 8U);
  node.hash = mix(node.hash, static_cast<std::uint64_t>(node.number));
  for (const char letter : node.function) node.hash = mix(node.hash, static_cast<std::uint64_t>(letter));
  for (const Value operand : node.operands) {
    node.vars |= operand->vars;
    node.hash = mix(node.hash, operand->hash);
  }
  for (const Index index : node.indices) {
    node.vars |= index.vars();
    node.hash = mix(node.hash, index.hash());
  }
  if (node.kind == Kind::Reduce) node.vars &= ~kReducedVars;
  if (node.kind == Kind::Scan) node.vars = (node.vars & ~kReducedVars) | node.indices[1].vars();
  return Value(Arena::intern(std::move(node)));
}

Value integer(DType dtype, std::int64_t number) {
  if (is_float(dtype)) return literal(dtype, static_cast<double>(number));
  return intern({.kind = Kind::Constant, .dtype = dtype, .number = wrap(dtype, number)});
}

Value literal(DType dtype, double number) {
  if (!is_float(dtype)) return integer(dtype, static_cast<std::int64_t>(number));
  const double rounded = dtype == DType::Float64 ? number : static_cast<float>(number);
  return intern({.kind = Kind::Constant, .dtype = dtype, .number = std::bit_cast<std::int64_t>(rounded)});
}

Value position(Index index) {
  if (const auto number = index.constant()) return integer(DType::Int64, *number);
  return intern({.kind = Kind::Position, .dtype = DType::Int64, .indices = {index}});
}

Value truth(Index index) {
  if (const auto number = index.constant()) return integer(DType::Bool, *number);
  return intern({.kind = Kind::Position, .dtype = DType::Bool, .indices = {index}});
}

Value call(Function function, std::vector<Value> operands) {
  const DType dtype = operands.front()->dtype;
  for (const Value operand : operands) {
    if (operand->dtype != dtype) fail_on_mixed_types(dtype, operand->dtype);
  }
  const bool on_bits = function.starts_with("bit_") || function.starts_with("shift_");
  if ((on_bits && is_float(dtype)) || (function.starts_with("logical_") && dtype != DType::Bool)) {
    throw Error(fmt::format("it is not defined for {}", name_of(dtype)));
  }
  return folded({.kind = Kind::Apply,
                 .dtype = is_comparison(function) ? DType::Bool : dtype,
                 .function = function,
                 .operands = std::move(operands)});
}

Value cast(Value value, DType dtype) {
  if (value->dtype == dtype) return value;
  return folded({.kind = Kind::Apply, .dtype = dtype, .function = "cast", .operands = {value}});
}

Value select(Value condition, Value yes, Value no) {
  if (condition->dtype != DType::Bool) {
    throw Error(fmt::format("its condition is {}, not bool", name_of(condition->dtype)));
  }
  if (yes->dtype != no->dtype) fail_on_mixed_types(yes->dtype, no->dtype);
  if (condition->kind == Kind::Constant) return condition->number != 0 ? yes : no;
  if (yes == no) return yes;
  return folded({.kind = Kind::Apply, .dtype = yes->dtype, .function = "select", .operands = {condition, yes, no}});
}

Value identity_of(Function function, DType dtype) {
  if (function == "add" || function == "multiply") return literal(dtype, function == "add" ? 0 : 1);
  const bool lowest = function == "maximum";
  if (is_float(dtype)) return literal(dtype, (lowest ? -1 : 1) * std::numeric_limits<double>::infinity());
  if (is_unsigned(dtype) || dtype == DType::Bool) return integer(dtype, lowest ? 0 : -1);
  const std::uint64_t sign = std::uint64_t{1} << static_cast<unsigned>(8 * size_of(dtype) - 1);
  return integer(dtype, static_cast<std::int64_t>(lowest ? sign : sign - 1));
}

Value reduce(Function function, Index extent, Value element) {
  if (extent == 0) return identity_of(function, element->dtype);
  if (extent == 1) return element;
  return intern({.kind = Kind::Reduce,
                 .dtype = element->dtype,
                 .function = function,
                 .operands = {element},
                 .indices = {extent}});
}

Value reduce_until(Function function, Index extent, Value element, Index limit) {
  return intern({.kind = Kind::Reduce,
                 .dtype = element->dtype,
                 .function = function,
                 .operands = {element},
                 .indices = {extent, limit}});
}

Value scan(Function function, Index extent, Value element, Index position, bool is_exclusive) {
  if (extent == 0 || (extent == 1 && is_exclusive)) return identity_of(function, element->dtype);
  if (extent == 1) return element;
  return intern({.kind = Kind::Scan,
                 .dtype = element->dtype,
                 .function = function,
                 .number = is_exclusive ? 1 : 0,
                 .operands = {element},
                 .indices = {extent, position}});
}

Value scatter(Function function, Value initial, const Shape& updates, Value update, Index offset) {
  if (count(updates) == 0) return initial;
  std::vector<Index> indices{offset};
  indices.insert(indices.end(), updates.begin(), updates.end());
  return intern({.kind = Kind::Scatter,
                 .dtype = initial->dtype,
                 .function = function,
                 .operands = {initial, update},
                 .indices = std::move(indices)});
}

Index clamped_index(Value value, Index extent) {
  if (extent == 1) return 0;
  if (const auto size = as_size(value)) return max(min(*size, extent - 1), 0);
  const Value clamped =
      intern({.kind = Kind::Clamped, .dtype = DType::Int64, .operands = {value}, .indices = {extent}});
  return Index::lookup(clamped.get(), clamped->hash, clamped->vars, extent);
}

Index checked_index(Value value, Index extent, int fault, Index mask) {
  if (const auto place = as_position(value)) {
    const Index wrapped = from_front(*place, extent);
    if (is_within(wrapped, extent) == 1) return wrapped;
  }
  const Value checked = intern({.kind = Kind::Checked,
                                .dtype = DType::Int64,
                                .number = fault,
                                .operands = {cast(value, DType::Int64)},
                                .indices = {extent, mask}});
  return Index::lookup(checked.get(), checked->hash, checked->vars, extent);
}

std::optional<double> as_number(Value value) {
  if (value->kind != Kind::Constant) return std::nullopt;
  if (is_float(value->dtype)) return std::bit_cast<double>(value->number);
  if (value->dtype == DType::UInt64) return static_cast<double>(static_cast<std::uint64_t>(value->number));
  return static_cast<double>(value->number);
}

Index size_from(std::int64_t number) {
  constexpr std::int64_t kFar = std::int64_t{1} << 60;
  return std::clamp(number, -kFar, kFar);
}

std::optional<Index> as_size(Value value) {
  if (is_float(value->dtype)) return std::nullopt;
  if (value->kind == Kind::Constant) {
    const bool is_huge = value->dtype == DType::UInt64 && value->number < 0;
    return size_from(is_huge ? std::numeric_limits<std::int64_t>::max() : value->number);
  }
  if (value->kind == Kind::Position && value->indices[0].is_size()) return value->indices[0];
  return std::nullopt;
}

std::optional<Index> as_position(Value value) {
  if (value->kind != Kind::Position || value->dtype != DType::Int64) return as_size(value);
  bool is_from_data = false;
  for_each_atom(value->indices[0], [&](const Atom& atom) { is_from_data |= atom.kind == Atom::Kind::Lookup; });
  return is_from_data ? std::nullopt : std::optional(value->indices[0]);
}

}  // namespace opgraft::compiler
