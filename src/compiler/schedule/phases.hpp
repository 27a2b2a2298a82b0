// Splits a kernel into passes over its columns: one for each level of reductions, and a last one that stores.
#pragma once

#include <array>
#include <unordered_set>
#include <vector>

#include "compiler/fusion/kernel.hpp"

namespace opgraft::compiler {

/// Whether a value differs from one column to the next.
constexpr bool varies_by_column(VarSet vars) { return (vars & (bit(kColumn) | bit(kChunk) | bit(kLane))) != 0; }

/// With more, as in a Concat of many pieces, the loads would not fit in registers.
inline constexpr int kMaxEarlyLoads = 6;
/// With more, as in a sum of many samples, even those of one chunk do not fit.
inline constexpr int kMaxLoadsInFlight = 12;

struct Phase {
  /// None in the last phase. A scan here stands for the total of the parts of the row before this one.
  std::vector<Value> reductions;
  std::vector<Value> scans;  ///< only in the last phase
  /// Each wave is issued for all of a thread's chunks before any is used, so that its loads overlap. The second has
  /// those whose address depends on data.
  std::array<std::vector<Value>, 2> early_loads;
  /// Whether a gather's indices are good. Found with its address, since they take fewer registers than the indices.
  std::vector<Value> guards;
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

/// A reduction that sums the squared deviations of its operand from their mean: see kernels/moments.cuh.
inline constexpr Function kSpread = "spread";

/// The kernel with each variance in terms of a spread, which needs no pass of its own after that for the mean.
Kernel with_spreads(const Kernel& kernel);

/// Unless the row is `resident` in registers, each phase reads memory again.
Phases split_phases(const Kernel& kernel, bool resident, bool in_parts);

}  // namespace opgraft::compiler
