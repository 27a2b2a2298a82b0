// Schedules for kernels with no reduction.
#include <algorithm>

#include "compiler/schedule/access.hpp"
#include "compiler/schedule/phases.hpp"

namespace opgraft::compiler {
namespace {

bool divides_by_column(const Kernel& kernel) {
  std::vector<Index> indices;
  for (const Value value : kernel.values()) indices.insert(indices.end(), value->indices.begin(), value->indices.end());
  bool found = false;
  for (const Index index : indices) {
    for_each_atom(index,
                  [&](const Atom& atom) { found = found || (atom.is_division() && varies_by_column(atom.vars)); });
  }
  return found;
}

/// The flat range as rows of `inner` columns.
struct Folded {
  Index inner;
  Index row;
  Index column;
  Kernel kernel;
};

Folded fold_at(const Kernel& flat, Index inner) {
  const Index row = Index::var(kRow, floor_div(flat.columns, inner));
  const Index column = Index::var(kColumn, inner);
  return {inner, row, column, flat.with({{kColumn, row * inner + column}})};
}

/// The longest rows along which no address needs a division.
Folded fold_longest(const Kernel& flat) {
  for (auto inner = flat.inner_sizes.rbegin(); inner != flat.inner_sizes.rend(); ++inner) {
    Folded folded = fold_at(flat, *inner);
    if (inner + 1 == flat.inner_sizes.rend() || !divides_by_column(folded.kernel)) return folded;
  }
  return fold_at(flat, flat.columns);
}

Schedule finish(Kernel kernel, int lanes, bool ragged) {
  const int threads = 256;
  const Phases phases = split_phases(kernel, false);
  // Enough bytes in flight to cover the latency of memory, and few enough registers to fill the multiprocessor.
  int items = std::clamp(32 / std::max(phases.bytes_per_column * lanes, 1), 1, 4);
  if (phases.loads > kMaxEarlyLoads) items = 1;
  const Index blocks = ceil_div(kernel.columns, threads * items * lanes);
  return {.tile = Schedule::Tile::Points,
          .kernel = std::move(kernel),
          .lanes = lanes,
          .items = items,
          .ragged = ragged,
          .blocks = blocks,
          .threads_x = threads};
}

/// Chunks never straddle two rows, so what depends only on the row is worked out once for each chunk.
Schedule whole_chunks(const Kernel& flat, const Folded& folded, int lanes) {
  const Index per_row = floor_div(folded.inner, lanes);
  const Index lane = Index::var(kLane, lanes);
  const Index chunk = Index::var(kChunk, floor_div(flat.columns, lanes));
  const Index in_row = folded.row == 0 ? chunk : mod(chunk, per_row);
  Schedule schedule =
      finish(folded.kernel.with({{kRow, floor_div(chunk, per_row)}, {kColumn, in_row * lanes + lane}}), lanes, false);
  schedule.when = equal(mod(folded.inner, lanes), 0) * vector_guard(schedule);
  return schedule;
}

/// Chunks of the flat range, whatever the rows are.
Schedule any_size(const Kernel& flat, int lanes) {
  const Index column = Index::var(kChunk, ceil_div(flat.columns, lanes)) * lanes + Index::var(kLane, lanes);
  return finish(flat.with({{kColumn, column}}), lanes, lanes > 1);
}

}  // namespace

std::vector<Schedule> schedule_points(const Kernel& kernel, bool vectorize) {
  if (!vectorize) return {any_size(kernel, 1)};
  const Folded folded = fold_longest(kernel);
  const int lanes = natural_lanes(folded.kernel, folded.column);
  if (mod(folded.inner, lanes).constant().value_or(0) != 0) return {any_size(kernel, lanes)};
  return {whole_chunks(kernel, folded, lanes), any_size(kernel, lanes)};
}

}  // namespace opgraft::compiler
