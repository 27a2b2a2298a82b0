// Schedules whose neighbouring threads take neighbouring rows: transposes, reductions and scans over outer axes, and
// kernels whose columns share much of their work.
#include <algorithm>
#include <numeric>

#include "compiler/schedule/candidates.hpp"
#include "compiler/schedule/phases.hpp"

namespace opgraft::compiler {
namespace {

constexpr int kMaxThreads = 512;
constexpr int kMaxDepth = 64;  ///< CUDA's limit for a block along z
constexpr int kMaxLanes = 8;

/// What each thread moves at once.
struct Patch {
  int rows;
  int columns;
  bool transposes;       ///< some accesses lie along the columns
  bool gathers = false;  ///< and each row of those is somewhere else, so a warp had better take whole cache lines

  bool operator==(const Patch&) const = default;
  /// The threads of a warp that share out the columns: enough for a sector, if the rows keep enough for one too.
  [[nodiscard]] int near() const {
    if (!transposes) return 1;
    if (gathers && columns > 2) return 8;
    return columns > 2 ? (rows > 2 ? 4 : 2) : (rows > 2 ? 16 : 4);
  }
};

/// The most lanes, up to `wanted`, that can divide `size`.
int lanes_for(Index size, int wanted, bool is_any_size) {
  if (!is_any_size && !size.constant()) return wanted;
  std::int64_t lanes = wanted;
  for (const Term& term : size.terms()) lanes = std::gcd(lanes, term.coefficient);
  return static_cast<int>(lanes);
}

/// A plain reduction of a few hundred halves, which spends as long on merging its threads' totals as on its loads. Its
/// threads take fewer rows and more columns.
bool is_bound_by_merging(const Layout& layout) {
  const Kernel& kernel = layout.kernel;
  const std::int64_t length = kernel.columns.constant().value_or(0);
  return kernel.reductions().size() == 1 && !kernel.stores_columns() && kernel.loads().size() == 1 &&
         layout.lanes_of_loads() == kMaxLanes && length > 128 && length <= 256;
}

Patch widest_patch(const Layout& layout) {
  const Kernel& kernel = layout.kernel;
  const int row_axis = layout.row_axes - 1;
  const int column_axis = layout.rank() - 1;
  if (const auto limit = kernel.limit())
    return {(limit->vars() & bit(row_axis)) == 0 ? std::min(layout.lanes_of_loads(), kMaxLanes) : 1, 1, false};
  Patch patch{kMaxLanes, kMaxLanes, false};
  for (const Access& access : accesses(kernel)) {
    // Weights and statistics are too light to decide anything.
    const VarSet vars = access.offset.vars();
    if ((vars & bit(row_axis)) == 0 || (vars & bit(column_axis)) == 0) continue;
    const int lanes = kVectorBytes / size_of(access.dtype);
    if (kernel.reduces && !kernel.scans() && layout.abuts_next_row(access, column_axis))
      return {1, std::min(lanes, kMaxLanes), false};
    if (steps_by_one(access.offset, layout.var(row_axis))) {
      patch.rows = std::min(patch.rows, lanes);
    } else if (steps_by_one(access.offset, layout.var(column_axis))) {
      patch.columns = std::min(patch.columns, lanes);
      patch.transposes = true;
      patch.gathers = patch.gathers || !lookups_in(access.offset).empty();
    }
  }
  if (kernel.scans()) patch.transposes = false;
  if (!patch.transposes) patch.columns = 1;
  // Reductions hold each row's totals in registers and in shared memory.
  for (const Value reduction : kernel.reductions()) {
    if (size_of(reduction->dtype) == 8 || kernel.stores_columns()) patch.rows = std::min(patch.rows, 4);
  }
  if (!patch.transposes && is_bound_by_merging(layout)) patch.rows = std::min(patch.rows, 4);
  const auto loads = static_cast<int>(kernel.loads().size());
  while (patch.rows > 1 && patch.rows * loads > 48) patch.rows /= 2;
  return patch;
}

Schedule in_patches(const Layout& layout, Patch patch, const char* name) {
  Schedule schedule{.tile = Schedule::Tile::Patches,
                    .name = name,
                    .kernel = layout.chunked(patch.rows, patch.columns),
                    .lanes = patch.columns,
                    .row_lanes = patch.rows,
                    .most_threads = kMaxThreads};
  schedule.when = equal(mod(layout.rows().back(), patch.rows), 0) * equal(mod(layout.shape.back(), patch.columns), 0) *
                  vector_guard(schedule);
  return schedule;
}

void set_threads(Schedule& schedule, int near, Index height, Index depth) {
  schedule.threads = {near, height, depth};
  schedule.blocks = ceil_div(schedule.kernel.rows, height * schedule.row_lanes) * has_work(schedule.kernel);
}

Index chunks_of(const Schedule& schedule) { return floor_div(schedule.kernel.columns, schedule.lanes); }

/// Each thread moves a few patches, once.
Schedule transposing(const Layout& layout, Patch patch) {
  Schedule schedule = in_patches(layout, patch, "transpose in registers");
  const int near = patch.near();
  const int bytes =
      std::max(split_phases(schedule.kernel, false, false).bytes_per_column, 1) * patch.rows * patch.columns;
  schedule.items = std::clamp(32 / bytes, 1, 4);
  const Index chunks = chunks_of(schedule);
  const Index whole = max(ceil_div(chunks, near * schedule.items), 1);
  // A block that cannot span its columns makes up for that along its rows.
  const Index spans = at_most(whole, 4);
  const Index depth = select(spans, whole, 2);
  set_threads(schedule, near, select(spans, 2, 4) * (kWarp / near), depth);
  split_rows(schedule, chunks, depth * near, chunks);
  return schedule;
}

/// Each thread walks along enough columns to pay for what they share.
Schedule walking(const Layout& layout, Patch patch, int blocks = 32768) {
  constexpr int kThreads = 128;
  constexpr int kShortestWalk = 4;
  constexpr int kManyLoads = 4;
  Schedule schedule = in_patches(layout, patch, "rows that share work");
  const int loads = split_phases(schedule.kernel, false, false).loads;
  // A norm loads its statistics and weights for a thread's rows, and then little for each column.
  const bool starts_slowly = loads == 1 && std::ssize(schedule.kernel.loads()) > kManyLoads;
  schedule.items = starts_slowly ? 8 : std::clamp(16 / std::max(loads * patch.rows, 1), 1, 4);
  schedule.most_threads = kThreads;
  set_threads(schedule, 1, kThreads, 1);
  const Index chunks = chunks_of(schedule);
  const Index walks = ceil_div(chunks, std::max(schedule.items, kShortestWalk));
  split_rows(schedule, chunks, 1, min(ceil_div(blocks, max(schedule.blocks, 1)), walks));
  return schedule;
}

/// The threads that a block has along its rows: no more than stay within one run of memory, unless it is left small.
Index height_for(const Layout& layout, Patch patch, Index depth, Index most = kWarp) {
  const int near = patch.near();
  const Index least = near > 1 ? Index(kWarp / near) : power_of_two(floor_div(layout.rows().back(), patch.rows), kWarp);
  return max(min(least, most), floor_div(4 * kWarp / near, power_of_two(depth, 4 * kWarp / near)));
}

/// The most threads along its rows that leave the GPU enough blocks, when a kernel only has to reduce them.
Index height_that_fills(const Layout& layout, Patch patch) {
  constexpr int kBlocks = 384;
  constexpr int kFewestBytes = 64;
  constexpr int kLongRow = 2048;
  constexpr int kLargeTensor = 1 << 21;
  const Kernel& kernel = layout.kernel;
  if (kernel.stores_columns() || patch.near() > 1) return kWarp;
  const int bytes = patch.rows * patch.columns * kVectorBytes / layout.lanes_of_loads();
  const Index least = std::min(kFewestBytes / bytes, kWarp);
  // Long rows of a large tensor fill it better when they are split, and keep their wide accesses.
  const Index is_split = less(kLongRow, kernel.columns) * less(kLargeTensor, kernel.rows * kernel.columns);
  return select(is_split, kWarp, max(least, power_of_two(floor_div(kernel.rows, patch.rows * kBlocks), kWarp)));
}

Schedule reducing(const Layout& layout, Patch patch, bool resident) {
  constexpr int kFewBlocks = 128;
  constexpr int kBlocksWhenSplit = 512;
  constexpr int kDeepestScan = 16;
  Schedule schedule = in_patches(layout, patch, resident ? "rows across memory, in registers" : "rows across memory");
  if (layout.kernel.limit()) {
    set_threads(schedule, 1, 4 * kWarp, 1);
    return schedule;
  }
  const int near = patch.near();
  const Index chunks = chunks_of(schedule);
  const bool scans = schedule.kernel.scans();
  const auto deepest_with = [&](Index most_height) {
    return min(floor_div(kMaxThreads / near, height_for(layout, patch, kMaxDepth, most_height)),
               scans ? kDeepestScan : kMaxDepth);
  };
  const Index most_height = resident ? kWarp : height_that_fills(layout, patch);
  const Index deepest = deepest_with(most_height);
  schedule.resident = resident;
  schedule.items = most_items(schedule.kernel, patch.rows * patch.columns, resident);
  // A plain reduction of one tensor keeps its loads packed, so twice as many half vectors fit.
  const bool only_reduces =
      !resident && near == 1 && !layout.kernel.stores_columns() && layout.kernel.loads().size() == 1;
  if (only_reduces && patch.rows == kMaxLanes) schedule.items = std::max(schedule.items, 8);
  if (const auto needed = ceil_div(chunks, deepest_with(kWarp) * near).constant()) {
    // A known length gets the fewest items that hold it, and may take twice the usual registers to stay resident.
    const int least = std::min(schedule.items, 4);
    const bool may_double = resident || (only_reduces && is_bound_by_merging(layout));
    if (*needed <= (may_double ? 2 : 1) * schedule.items) schedule.items = std::max(least, static_cast<int>(*needed));
  }
  const Index wanted = max(ceil_div(chunks, near * schedule.items), 1);
  const Index depth = min(wanted, deepest);
  set_threads(schedule, near, height_for(layout, patch, depth, most_height), depth);
  if (resident) {
    schedule.when = schedule.when * at_most(wanted, deepest);
    return schedule;
  }
  const Index whole = max(schedule.blocks, 1);
  // The last factor follows from the others, but is known for a fixed length, whose kernel then has no code for parts.
  const Index splits = less(whole, kFewBlocks) * less(4 * deepest, wanted) * less(4 * deepest_with(kWarp), wanted);
  // The statistics of a small tensor are quickest in one wave of blocks, which also leaves fewer parts to merge.
  const Index is_small_norm =
      patch.columns > 1 && near == 1 ? at_most(schedule.kernel.rows * schedule.kernel.columns, 1 << 22) : 0;
  const Index blocks = select(is_small_norm, kBlocksWhenSplit / 2, kBlocksWhenSplit);
  const Index parts = min(ceil_div(blocks, whole), ceil_div(wanted, deepest));
  split_rows(schedule, chunks, depth * near, select(splits, parts, 1));
  // The bound is for hosts that size scratch for a range of shapes.
  schedule.partials =
      splits * min(schedule.kernel.rows * schedule.parts, (kBlocksWhenSplit + kFewBlocks) * kWarp * patch.rows);
  return schedule;
}

}  // namespace

Schedule schedule_long_walk(const Layout& layout, int rows) {
  constexpr int kBlocks = 2048;
  constexpr int kFewestThreads = 256;
  constexpr int kFewestColumns = 8;
  const int lanes = lanes_for(layout.rows().back(), std::min(rows, widest_patch(layout).rows), false);
  Schedule schedule = walking(layout, {lanes, 1, false}, kBlocks);
  schedule.when = schedule.when * at_most(kFewestThreads * lanes, layout.kernel.rows) *
                  at_most(kFewestColumns, layout.kernel.columns);
  return schedule;
}

std::vector<Schedule> schedule_patches(const Layout& layout, Effort effort) {
  const Kernel& kernel = layout.kernel;
  const Patch widest = widest_patch(layout);
  const auto narrowed = [&](bool is_any_size) {
    return Patch{lanes_for(layout.rows().back(), widest.rows, is_any_size),
                 lanes_for(layout.shape.back(), widest.columns, is_any_size), widest.transposes, widest.gathers};
  };
  std::vector<Patch> patches{narrowed(false), narrowed(true), {1, 1, widest.transposes}};
  if (effort == Effort::Scalar) patches.erase(patches.begin(), patches.end() - 1);
  patches.erase(std::unique(patches.begin(), patches.end()), patches.end());

  const bool reads_twice =
      kernel.reduces && (kernel.stores_columns() || split_phases(kernel, false, false).phases.size() > 2);
  const bool may_reside = effort == Effort::AllVersions && reads_twice && !kernel.limit() && !kernel.scans();
  std::vector<Schedule> schedules;
  const auto is_final = [&](Schedule schedule) { return schedules.emplace_back(std::move(schedule)).when == 1; };
  for (const Patch patch : patches) {
    if (may_reside && is_final(reducing(layout, patch, true))) break;
    if (is_final(kernel.reduces     ? reducing(layout, patch, false)
                 : patch.transposes ? transposing(layout, patch)
                                    : walking(layout, patch)))
      break;
  }
  return schedules;
}

}  // namespace opgraft::compiler
