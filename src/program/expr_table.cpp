#include "program/expr_table.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "opgraft/error.hpp"
#include "program/limits.hpp"

namespace opgraft::program {
namespace {

constexpr auto kOpNames = std::to_array<std::string_view>(
    {"constant", "axis", "input_alignment", "output_alignment", "architecture", "multiprocessors", "add", "subtract",
     "multiply", "min", "max", "equal", "less", "floor_div", "ceil_div", "same_address", "occupancy"});
static_assert(kOpNames.size() == static_cast<std::size_t>(Expr::Op::Occupancy) + 1);

}  // namespace

std::string_view name_of(Expr::Op op) { return kOpNames.at(static_cast<std::size_t>(op)); }

std::optional<Expr::Op> op_named(std::string_view name) {
  const auto* found = std::ranges::find(kOpNames, name);
  if (found == kOpNames.end()) return std::nullopt;
  return static_cast<Expr::Op>(found - kOpNames.begin());
}

Slot ExprTable::add(const Expr& expr) {
  if (const auto known = slot_of_node_.find(&expr.node()); known != slot_of_node_.end()) return known->second;
  roots_.push_back(expr);
  std::vector<const Expr::Node*> pending{&expr.node()};
  while (!pending.empty()) {
    const Expr::Node* node = pending.back();
    Row row{node->op, node->first, node->second};
    if (is_binary(node->op)) {
      const auto left = slot_of_node_.find(node->left.get());
      const auto right = slot_of_node_.find(node->right.get());
      if (left == slot_of_node_.end() || right == slot_of_node_.end()) {
        pending.push_back(left == slot_of_node_.end() ? node->left.get() : node->right.get());
        continue;
      }
      row = {node->op, left->second, right->second};
    }
    slot_of_node_.emplace(node, add(row));
    pending.pop_back();
  }
  return slot_of_node_.at(&expr.node());
}

Slot ExprTable::add(const Row& row) {
  const auto [entry, is_new] = slot_of_row_.try_emplace(row, static_cast<Slot>(rows_.size()));
  if (is_new) rows_.push_back(row);
  return entry->second;
}

void check_limits(const std::vector<Row>& rows) {
  if (rows.size() > kMaxExpressions) {
    throw Error(fmt::format("it has {} expressions, and the limit is {}", rows.size(), kMaxExpressions));
  }
  std::vector<std::size_t> depths;
  depths.reserve(rows.size());
  for (const Row& row : rows) {
    depths.push_back(is_binary(row.op) ? std::max(depths[row.left()], depths[row.right()]) + 1 : 1);
    if (depths.back() > kMaxExpressionDepth) {
      throw Error(fmt::format("an expression is nested more than {} deep", kMaxExpressionDepth));
    }
  }
}

}  // namespace opgraft::program
