#include "program/evaluation.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "opgraft/error.hpp"
#include "program/limits.hpp"

namespace opgraft::program {
namespace {

using Op = Expr::Op;

constexpr Value exact(std::int64_t number) { return {number, Flaw::None}; }
constexpr Value flawed(Flaw flaw) { return {0, flaw}; }

Value divide(std::int64_t a, std::int64_t b, bool round_up) {
  if (b == 0) return flawed(Flaw::DivisionByZero);
  if (b == -1 && a == std::numeric_limits<std::int64_t>::min()) return flawed(Flaw::Overflow);
  const std::int64_t quotient = a / b;
  if (a % b == 0) return exact(quotient);
  const bool negative = (a < 0) != (b < 0);
  if (round_up) return exact(negative ? quotient : quotient + 1);
  return exact(negative ? quotient - 1 : quotient);
}

[[gnu::always_inline]] inline Value combine(Op op, Value left, Value right) {
  if (left.flaw != Flaw::None || right.flaw != Flaw::None) [[unlikely]] {
    if (op == Op::Multiply && (left.is_zero() || right.is_zero())) return exact(0);
    return flawed(std::max(left.flaw, right.flaw));
  }
  const std::int64_t a = left.number;
  const std::int64_t b = right.number;
  std::int64_t result = 0;
  switch (op) {
    case Op::Add:
      return __builtin_add_overflow(a, b, &result) ? flawed(Flaw::Overflow) : exact(result);
    case Op::Subtract:
      return __builtin_sub_overflow(a, b, &result) ? flawed(Flaw::Overflow) : exact(result);
    case Op::Multiply:
      return __builtin_mul_overflow(a, b, &result) ? flawed(Flaw::Overflow) : exact(result);
    case Op::Min:
      return exact(std::min(a, b));
    case Op::Max:
      return exact(std::max(a, b));
    case Op::Equal:
      return exact(a == b ? 1 : 0);
    case Op::Less:
      return exact(a < b ? 1 : 0);
    default:
      return divide(a, b, op == Op::CeilDiv);
  }
}

Value alignment_of(const void* address) {
  const auto bits = std::bit_cast<std::uintptr_t>(address) | static_cast<std::uintptr_t>(kMaxAlignment);
  return exact(std::int64_t{1} << std::countr_zero(bits));
}

}  // namespace

Slot Recorder::need(const Expr& expr) {
  const Slot root = table_->add(expr);
  recorded_.resize(table_->rows().size());
  std::vector<Slot> pending{root};
  while (!pending.empty()) {
    const Slot slot = pending.back();
    pending.pop_back();
    if (recorded_[slot]) continue;
    recorded_[slot] = true;
    tape_.push_back(slot);
    if (const Row& row = table_->rows()[slot]; is_binary(row.op)) {
      pending.insert(pending.end(), {row.left(), row.right()});
    }
  }
  return root;
}

Tape Recorder::cut() {
  *uses_ += tape_.size();
  if (*uses_ > kMaxExpressionUses) {
    throw Error(
        fmt::format("its plans and steps evaluate over {} expressions in all, which is the limit. Build the model "
                    "again with fewer nodes in this graft",
                    kMaxExpressionUses));
  }
  std::ranges::sort(tape_);
  return std::exchange(tape_, {});
}

Value apply(Op op, Value left, Value right) { return combine(op, left, right); }

[[gnu::always_inline]] inline Value Evaluation::compute(const Row& row) const {
  if (is_binary(row.op)) return combine(row.op, values_[row.left()], values_[row.right()]);
  const auto tensor = static_cast<std::size_t>(row.first);
  switch (row.op) {
    case Op::Axis:
      return exact(leaves_.inputs[tensor].shape[static_cast<std::size_t>(row.second)]);
    case Op::InputAlignment:
      if (!leaves_.addresses_known) return flawed(Flaw::UnknownAddress);
      return alignment_of(address_of(leaves_.inputs[tensor]));
    case Op::OutputAlignment:
      if (!leaves_.addresses_known) return flawed(Flaw::UnknownAddress);
      return alignment_of(leaves_.outputs[tensor]);
    case Op::SameAddress:
      if (!leaves_.addresses_known) return flawed(Flaw::UnknownAddress);
      return exact(address_of(leaves_.inputs[tensor]) == leaves_.outputs[static_cast<std::size_t>(row.second)] ? 1 : 0);
    case Op::Occupancy:
      return exact(leaves_.occupancies[tensor]);
    case Op::Architecture:
      return exact(leaves_.architecture);
    case Op::Multiprocessors:
      return exact(leaves_.multiprocessors);
    default:
      return exact(row.first);
  }
}

void Evaluation::run(const Tape& tape) {
  for (const Slot slot : tape) values_[slot] = compute(rows_[slot]);
}

void Evaluation::fail(Flaw flaw, std::string_view what) {
  throw Error(fmt::format("at these input sizes, {} {}", what,
                          flaw == Flaw::DivisionByZero ? "divides by zero" : "overflows 64 bits"));
}

}  // namespace opgraft::program
