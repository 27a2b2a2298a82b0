// Splits a kernel into passes over its columns: one for each level of reductions, and a last one that stores.
#pragma once

#include <unordered_set>
#include <vector>

#include "compiler/fusion/kernel.hpp"

namespace opgraft::compiler {

/// Whether a value differs from one column to the next.
constexpr bool varies_by_column(VarSet vars) { return (vars & (bit(kColumn) | bit(kChunk) | bit(kLane))) != 0; }

/// With more, as in a Concat of many pieces, the loads would not fit in registers.
inline constexpr int kMaxEarlyLoads = 6;

struct Phase {
  std::vector<Value> reductions;  ///< none in the last phase
  /// Issued for all of a thread's chunks before any is used, so that they overlap.
  std::vector<Value> early_loads;
};

struct Phases {
  std::vector<Phase> phases;
  /// Held in registers from the phase that computes them to the later ones that use them.
  std::unordered_set<const ValueNode*> kept;
  /// The most bytes that one column occupies in registers at a time.
  int bytes_per_column = 0;
  /// How many different loads a column needs.
  int loads = 0;
};

/// Unless the row is `resident` in registers, each phase reads memory again.
Phases split_phases(const Kernel& kernel, bool resident);

}  // namespace opgraft::compiler
