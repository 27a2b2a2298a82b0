// Schedules for kernels that reduce or scan rows that lie along memory.
#include <algorithm>

#include "compiler/ir/host_expr.hpp"
#include "compiler/schedule/candidates.hpp"

namespace opgraft::compiler {
namespace {

constexpr int kMaxThreads = 1024;
constexpr int kThreadsForShortRows = 128;
/// Accesses of single elements, which ragged rows have, are slow where a warp spans many rows.
constexpr int kFewestForRaggedRow = 8;
constexpr int kFixedWidth = 256;
constexpr int kThreadsBeforeCluster = 256;
constexpr int kMaxClusterLog2 = 3;
constexpr int kFirstClusterArchitecture = 90;
/// With no more rows than this, even clusters leave a large GPU idle.
constexpr int kFewRows = 64;
constexpr int kBlocksWhenSplit = 512;

/// A power of two up to a warp, and whole warps beyond.
Index round_up_threads(Index threads) {
  return max(power_of_two(threads, kWarp), less(kWarp, threads) * ceil_div(threads, kWarp) * kWarp);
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

struct Version {
  int lanes;
  bool ragged;
  bool resident;
  bool has_fixed_blocks = false;
};

Kernel in_chunks(const Kernel& kernel, const Layout& layout, Version version, Index chunks) {
  // A row of several axes is cut along its last, so that what depends on the others is worked out once for each chunk.
  if (!version.ragged && mod(layout.shape.back(), version.lanes).constant().value_or(0) == 0)
    return layout.chunked(1, version.lanes);
  const Index shift = version.ragged ? Index::var(kShift, version.lanes) : 0;
  return kernel.with(
      {{kColumn, Index::var(kChunk, chunks) * version.lanes + Index::var(kLane, version.lanes) - shift}});
}

Schedule along_memory(const Kernel& kernel, const Layout& layout, Version version, bool may_cluster) {
  const auto [lanes, ragged, resident, has_fixed_blocks] = version;
  const bool scans = kernel.scans();
  const Index chunks = ceil_div(kernel.columns + (ragged ? lanes - 1 : 0), lanes);
  Schedule schedule{.tile = Schedule::Tile::Rows,
                    .name = resident ? "rows in registers" : "rows streamed",
                    .kernel = in_chunks(kernel, layout, version, chunks),
                    .lanes = lanes,
                    .ragged = ragged,
                    .resident = resident};
  schedule.items = most_items(schedule.kernel, lanes, resident);
  if (const auto known = chunks.constant()) {
    if (ragged)
      schedule.items = static_cast<int>(std::clamp<std::int64_t>(*known / kFewestForRaggedRow, 1, schedule.items));
    schedule.items = best_items(*known, schedule.items);
  }

  const Index wanted = ceil_div(chunks, schedule.items);
  const Index splits = resident ? 0 : at_most(kernel.rows, kFewRows) * less(4 * kMaxThreads, wanted);
  // A row that one block cannot hold well is spread over a cluster, where the GPU has them.
  const Index clusters =
      may_cluster && !scans ? at_most(kFirstClusterArchitecture, architecture()) * negate(splits) : 0;
  for (int step = 0; step < kMaxClusterLog2; ++step) {
    const Index doubles = clusters * less(kThreadsBeforeCluster << step, wanted);
    schedule.cluster_log2 = schedule.cluster_log2 + doubles;
    schedule.cluster = schedule.cluster + doubles * (1 << step);
  }
  const Index each = has_fixed_blocks
                         ? std::min<std::int64_t>(wanted.constant().value_or(kMaxThreads), kFixedWidth)
                         : max(ceil_div(wanted, schedule.cluster), ragged ? min(chunks, kFewestForRaggedRow) : 0);
  // A scan waits at a barrier on each trip, so several small blocks keep memory busier than a large one.
  const Index is_narrow = scans ? either(splits, less(8 * kFewRows, kernel.rows)) : splits;
  const Index width =
      round_up_threads(has_fixed_blocks ? each : min(each, select(is_narrow, kMaxThreads / 2, kMaxThreads)));
  const Index height = select(less(kWarp, each), 1, floor_div(kThreadsForShortRows, width));
  schedule.threads = {width, height, 1};
  schedule.blocks = ceil_div(kernel.rows, height) * schedule.cluster * has_work(kernel);
  split_rows(schedule, chunks, width, select(splits, ceil_div(kBlocksWhenSplit, max(kernel.rows, 1)), 1));
  schedule.partials = splits * (kBlocksWhenSplit + kFewRows);
  if (resident) schedule.when = at_most(each, kMaxThreads);
  if (!ragged) {
    const Index inner = mod(layout.shape.back(), lanes).constant() ? kernel.columns : layout.shape.back();
    schedule.when = schedule.when * equal(mod(inner, lanes), 0) * vector_guard(schedule);
  }
  return schedule;
}

}  // namespace

std::vector<Schedule> schedule_rows(const Kernel& kernel, const Layout& layout, Effort effort) {
  if (effort == Effort::Scalar || effort == Effort::FixedBlocks)
    return {along_memory(kernel, layout, {1, false, false, effort == Effort::FixedBlocks}, false)};
  const int lanes = layout.natural_lanes(layout.rank() - 1);
  const bool scans = kernel.scans();
  std::vector<Schedule> schedules;
  for (const bool ragged : {false, true}) {
    for (const bool resident : {true, false}) {
      if (scans ? resident : effort == Effort::FewVersions && ragged == resident) continue;
      const Version version{lanes, ragged && lanes > 1, resident};
      schedules.push_back(along_memory(kernel, layout, version, !kernel.reductions().empty()));
      if (schedules.back().when == 1) return schedules;
    }
  }
  return schedules;
}

}  // namespace opgraft::compiler
