// One launch's worth of work, before anything is said about threads.
#pragma once

#include <algorithm>
#include <vector>

#include "compiler/ir/rewrite.hpp"

namespace opgraft::compiler {

struct Store {
  int tensor;
  Index offset;
  Value value;  ///< in the type that the memory has
  bool once_per_row;
};

/// Its stores run over kRow and kColumn, and every reduction in them over kColumn. It has Loads, and no Reads.
struct Kernel {
  Index rows;  ///< 1 unless it reduces
  Index columns;
  bool reduces;
  std::vector<Store> stores;
  /// Unless it reduces: the sizes of its last one, two, ... axes together. Addressing may be linear within one.
  std::vector<Index> inner_sizes{};

  [[nodiscard]] std::vector<Value> values() const {
    std::vector<Value> roots;
    for (const Store& store : stores) roots.push_back(store.value);
    return reachable(roots);
  }

  [[nodiscard]] std::vector<Value> loads() const {
    std::vector<Value> found = values();
    std::erase_if(found, [](Value value) { return value->kind != ValueNode::Kind::Load; });
    return found;
  }

  [[nodiscard]] std::ptrdiff_t reductions() const {
    return std::ranges::count_if(values(), [](Value value) { return value->kind == ValueNode::Kind::Reduce; });
  }

  [[nodiscard]] Kernel with(const Bindings& bindings) const {
    Rewriter rewrite(bindings);
    Kernel rewritten = *this;
    for (Store& store : rewritten.stores) {
      store.offset = rewrite(store.offset);
      store.value = rewrite(store.value);
    }
    return rewritten;
  }
};

}  // namespace opgraft::compiler
