// Evaluating expressions on every call of an operator: in one flat loop, and only those that the call can need.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "opgraft/operator.hpp"
#include "program/expr_table.hpp"
#include "program/small_buffer.hpp"

namespace opgraft::program {

inline constexpr std::int64_t kMaxAlignment = 256;

/// Null for an empty tensor, whatever the host gave, so that it never rules out an aligned plan.
inline const void* address_of(const Tensor& tensor) {
  return std::ranges::find(tensor.shape, 0) == tensor.shape.end() ? tensor.data : nullptr;
}

/// Rows to compute, operands first.
using Tape = std::vector<Slot>;

/// Makes tapes that run one after another, so that none repeats a row. Copy it where a call can go two ways.
class Recorder {
 public:
  explicit Recorder(ExprTable& table) : table_(&table) {}

  /// The slot that holds `expr` once the next tape has run.
  Slot need(const Expr& expr);
  /// Throws `Error` once the tapes of this recorder and its copies pass `kMaxExpressionUses`.
  Tape cut();

 private:
  ExprTable* table_;
  std::shared_ptr<std::size_t> uses_ = std::make_shared<std::size_t>();
  std::vector<bool> recorded_;
  Tape tape_;
};

/// Why a value is missing. A flaw spreads like a NaN, and is an error only where the value is used.
enum class Flaw : std::uint8_t { None, Overflow, DivisionByZero, UnknownAddress };

struct Value {
  std::int64_t number;  ///< 0 when flawed
  Flaw flaw;

  [[nodiscard]] bool is_zero() const { return number == 0 && flaw == Flaw::None; }
};

/// A binary operation. Zero times a flawed value is zero, so that a product can stand for "and" or for a choice.
Value apply(Expr::Op op, Value left, Value right);

/// What the leaves read. Ranks and counts must have been checked.
struct Leaves {
  std::span<const Tensor> inputs;
  std::span<void* const> outputs{};
  bool addresses_known = false;
  int architecture = 0;
  int multiprocessors = 0;
  std::span<const std::int64_t> occupancies{};
};

/// The values of one call.
class Evaluation {
 public:
  Evaluation(std::span<const Row> rows, const Leaves& leaves) : rows_(rows), leaves_(leaves), values_(rows.size()) {}

  /// Until this call, alignments are unknown.
  void set_addresses(std::span<void* const> outputs) {
    leaves_.outputs = outputs;
    leaves_.addresses_known = true;
  }

  void run(const Tape& tape);

  [[nodiscard]] Value value(Slot slot) const { return values_[slot]; }

  /// Throws `Error` for a flawed value, which it calls `what`.
  [[nodiscard]] std::int64_t number(Slot slot, std::string_view what) const {
    if (values_[slot].flaw != Flaw::None) fail(values_[slot].flaw, what);
    return values_[slot].number;
  }

 private:
  [[nodiscard]] Value compute(const Row& row) const;
  [[noreturn]] static void fail(Flaw flaw, std::string_view what);

  std::span<const Row> rows_;
  Leaves leaves_;
  SmallBuffer<Value, 2048> values_;
};

}  // namespace opgraft::program
