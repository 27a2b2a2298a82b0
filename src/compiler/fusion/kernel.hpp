// One launch's worth of work, before anything is said about threads.
#pragma once

#include <optional>
#include <vector>

#include "compiler/ir/rewrite.hpp"

namespace opgraft::compiler {

struct Store {
  int tensor;
  Index offset;
  Value value;  ///< in the type that the memory has
  bool once_per_row;
  Function combine{};  ///< with what the memory holds, atomically; none for a plain store
};

/// Its stores run over kRow and kColumn, and every reduction and scan in them over kColumn. It has Loads, and no Reads.
struct Kernel {
  Index rows;  ///< 1 unless it reduces
  Index columns;
  bool reduces;  ///< or scans
  std::vector<Store> stores;
  Index when = 1;  ///< the sizes at which it runs

  /// All that its stores need, operands first.
  [[nodiscard]] std::vector<Value> values() const;
  [[nodiscard]] std::vector<Value> all(ValueNode::Kind kind) const;
  [[nodiscard]] std::vector<Value> loads() const { return all(ValueNode::Kind::Load); }
  /// Scans count too.
  [[nodiscard]] std::vector<Value> reductions() const;
  /// The column at which its reductions stop, if data decides that.
  [[nodiscard]] std::optional<Index> limit() const;
  [[nodiscard]] bool stores_columns() const;
  [[nodiscard]] bool scans() const { return !all(ValueNode::Kind::Scan).empty(); }
  [[nodiscard]] bool scatters() const;

  [[nodiscard]] Kernel with(Rewriter& rewrite) const;
  [[nodiscard]] Kernel with(const Bindings& bindings) const;
};

/// The values that stand for positions in `index`.
std::vector<Value> lookups_in(Index index);
std::optional<Index> limit_of(Value reduction);

}  // namespace opgraft::compiler
