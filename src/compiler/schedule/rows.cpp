// Schedules for kernels that reduce rows.
#include <algorithm>

#include "compiler/ir/host_expr.hpp"
#include "compiler/schedule/access.hpp"
#include "compiler/schedule/phases.hpp"

namespace opgraft::compiler {
namespace {

constexpr int kWarp = 32;
constexpr int kRegisterBytes = 128;  ///< of a row, in each thread
constexpr int kThreadsForShortRows = 128;
constexpr int kThreadsBeforeCluster = 256;
constexpr int kMaxItems = 8;
constexpr int kMaxClusterLog2 = 3;
constexpr int kFirstClusterArchitecture = 90;

/// A power of two up to a warp, and whole warps beyond.
Index round_up_threads(Index threads) {
  Index power = 1;
  for (int below = 1; below < kWarp; below *= 2) power = power + less(below, threads) * below;
  return max(power, less(kWarp, threads) * ceil_div(threads, kWarp) * kWarp);
}

/// The most chunks of a row that a thread can hold without spilling.
int most_items(const Kernel& kernel, int lanes, bool resident) {
  const Phases phases = split_phases(kernel, resident);
  const int bytes = std::max(phases.bytes_per_column, 4) * lanes;
  return phases.loads > 12 ? 1 : std::clamp(kRegisterBytes / bytes, 1, kMaxItems);
}

/// For a row of known length: the count that leaves the fewest threads idle.
int best_items(std::int64_t chunks, int most) {
  int best = most;
  const auto slots = [&](int items) { return *round_up_threads(ceil_div(chunks, items)).constant() * items; };
  for (int items = most - 1; items >= std::max(most / 2, 1); --items) {
    if (slots(items) < slots(best) && chunks <= items * (kMaxThreads / 2)) best = items;
  }
  return best;
}

/// A kernel that only stores columns has nothing to do for empty rows.
Index has_work(const Kernel& kernel) {
  return std::ranges::any_of(kernel.stores, &Store::once_per_row) ? 1 : less(0, kernel.columns);
}

Schedule along_memory(const Kernel& kernel, int lanes, bool ragged, bool resident, bool may_cluster) {
  const Index chunks = ceil_div(kernel.columns + (ragged ? lanes - 1 : 0), lanes);
  Index column = Index::var(kChunk, chunks) * lanes + Index::var(kLane, lanes);
  if (ragged) column = column - Index::var(kShift, lanes);
  Schedule schedule{.tile = Schedule::Tile::Rows,
                    .kernel = kernel.with({{kColumn, column}}),
                    .lanes = lanes,
                    .items = most_items(kernel, lanes, resident),
                    .ragged = ragged,
                    .resident = resident};
  if (const auto known = chunks.constant()) schedule.items = best_items(*known, schedule.items);

  // A row that one block cannot hold well is spread over a cluster, where the GPU has them.
  const Index wanted = ceil_div(chunks, schedule.items);
  for (int step = 0; step < kMaxClusterLog2 && may_cluster; ++step) {
    const Index doubles =
        at_most(kFirstClusterArchitecture, architecture()) * less(kThreadsBeforeCluster << step, wanted);
    schedule.cluster_log2 = schedule.cluster_log2 + doubles;
    schedule.cluster = schedule.cluster + doubles * (1 << step);
  }
  const Index each = ceil_div(wanted, schedule.cluster);
  schedule.threads_x = round_up_threads(min(each, kMaxThreads));
  schedule.threads_y = select(less(kWarp, each), 1, floor_div(kThreadsForShortRows, schedule.threads_x));
  schedule.blocks = ceil_div(kernel.rows, schedule.threads_y) * schedule.cluster * has_work(kernel);
  if (resident) schedule.when = at_most(each, kMaxThreads);
  if (!ragged) schedule.when = schedule.when * equal(mod(kernel.columns, lanes), 0) * vector_guard(schedule);
  return schedule;
}

Schedule across_memory(const Kernel& kernel) {
  const int items = most_items(kernel, 1, false);
  return {.tile = Schedule::Tile::Columns,
          .kernel = kernel.with({{kColumn, Index::var(kChunk, kernel.columns)}}),
          .items = items,
          .when = at_most(kWarp / 4, kernel.rows),
          .blocks = ceil_div(kernel.rows, kWarp) * has_work(kernel),
          .threads_x = kWarp,
          .threads_y = min(max(ceil_div(kernel.columns, 2 * items), 2), kWarp)};
}

/// Whether neighbouring rows, rather than neighbouring columns, are neighbours in memory.
bool lies_across_memory(const Kernel& kernel) {
  const Index row = Index::var(kRow, kernel.rows);
  const Index column = Index::var(kColumn, kernel.columns);
  const auto steps_with = [](Index offset, Index var) {
    return std::ranges::any_of(scaled_parts(offset), [&](const ScaledPart& part) {
      const Atom* atom = part.varying.atom();
      return part.scale == 1 && atom != nullptr && atom->vars == var.vars() && atom->kind != Atom::Kind::Div;
    });
  };
  int votes = 0;
  for (const Access& access : column_accesses(kernel)) {
    if ((access.offset.vars() & bit(kRow)) != 0)
      votes += steps_with(access.offset, column) ? -1 : steps_with(access.offset, row) ? 1 : 0;
  }
  return votes > 0;
}

}  // namespace

std::vector<Schedule> schedule_rows(const Kernel& kernel, bool vectorize) {
  const bool may_cluster = vectorize && kernel.reductions() > 0;
  if (lies_across_memory(kernel)) return {across_memory(kernel), along_memory(kernel, 1, false, false, may_cluster)};
  if (!vectorize) return {along_memory(kernel, 1, false, false, false)};

  const int lanes = natural_lanes(kernel, Index::var(kColumn, kernel.columns));
  std::vector<Schedule> schedules;
  for (const bool ragged : {false, true}) {
    for (const bool resident : {true, false})
      schedules.push_back(along_memory(kernel, lanes, ragged, resident, may_cluster));
  }
  return schedules;
}

}  // namespace opgraft::compiler
