// Expressions as rows that refer to earlier rows. An `Expr` is a graph whose tree form can be exponentially larger, so
// whatever stores, checks, prints or evaluates one works on this table instead.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "opgraft/expr.hpp"

namespace opgraft::program {

/// The position of a row.
using Slot = std::uint32_t;

constexpr bool is_binary(Expr::Op op) { return op >= Expr::Op::Add && op <= Expr::Op::CeilDiv; }

/// The operation's name in the payload.
std::string_view name_of(Expr::Op op);
std::optional<Expr::Op> op_named(std::string_view name);

struct Row {
  Expr::Op op;
  std::int64_t first;  ///< as in `Expr::Node` for a leaf; otherwise the operands' slots
  std::int64_t second;

  [[nodiscard]] Slot left() const { return static_cast<Slot>(first); }
  [[nodiscard]] Slot right() const { return static_cast<Slot>(second); }
  auto operator<=>(const Row&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm
};

class ExprTable {
 public:
  /// Equal expressions get one slot, whether or not they share nodes.
  Slot add(const Expr& expr);

  [[nodiscard]] const std::vector<Row>& rows() const { return rows_; }

 private:
  Slot add(const Row& row);

  std::vector<Row> rows_;
  std::map<Row, Slot> slot_of_row_;
  std::unordered_map<const Expr::Node*, Slot> slot_of_node_;
  std::vector<Expr> roots_;  ///< keeps the nodes alive, so that no address is reused
};

/// Throws `Error` for more rows, or a longer chain of them, than limits.hpp allows.
void check_limits(const std::vector<Row>& rows);

}  // namespace opgraft::program
