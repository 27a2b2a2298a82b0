// Schedules that treat a kernel with no reduction as one flat range.
#include <algorithm>
#include <numeric>

#include "compiler/ir/host_expr.hpp"
#include "compiler/schedule/candidates.hpp"
#include "compiler/schedule/phases.hpp"

namespace opgraft::compiler {
namespace {

constexpr int kCacheLineBytes = 128;

Schedule finish(Kernel kernel, int lanes, bool ragged, bool has_spans = false, int fewest_items = 1) {
  const int threads = 256;
  const Phases phases = split_phases(kernel, false, false);
  // Enough bytes in flight to cover the latency of memory, and few enough registers to fill the multiprocessor.
  int items = std::clamp(32 / std::max(phases.bytes_per_column * lanes, 1), fewest_items, 4);
  if (phases.loads > kMaxEarlyLoads || has_spans) items = 1;
  const Index blocks = ceil_div(kernel.columns, threads * items * lanes);
  return {.tile = Schedule::Tile::Points,
          .name = has_spans ? "sliding windows" : "pointwise",
          .kernel = std::move(kernel),
          .lanes = lanes,
          .items = items,
          .ragged = ragged,
          .has_spans = has_spans,
          .blocks = blocks,
          .threads = {threads, 1, 1},
          .most_threads = threads};
}

/// The axes that the offset of `access` depends on other than through data.
VarSet direct_vars(const Access& access) {
  VarSet vars = 0;
  for_each_atom(access.offset, [&](const Atom& atom) { vars |= atom.kind == Atom::Kind::Var ? atom.vars : 0; });
  return vars;
}

/// Puts the axes that only choose what is gathered inside those that choose the table, such as an attention's heads.
/// Threads that run together then gather from one table, which the caches are likelier to hold.
Layout ordered_for_gathers(const Layout& layout, int lanes) {
  const int last = layout.rank() - 1;
  VarSet direct = 0;
  int gathers = 0;
  for (const Access& access : accesses(layout.kernel)) {
    if (lookups_in(access.offset).empty() || !steps_by_one(access.offset, layout.var(last))) continue;
    direct |= direct_vars(access);
    ++gathers;
  }
  if (gathers < 4 || likely(layout.shape[last]) * kVectorBytes < lanes * kCacheLineBytes) return layout;
  std::vector<int> order(layout.shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_partition(order.begin() + layout.row_axes, order.end() - 1,
                        [&](int axis) { return (direct & bit(axis)) != 0; });
  return layout.reordered(order, layout.row_axes);
}

/// Where many updates land on each row of a large table, all are first applied to one strip of its columns, and then
/// to the next. The strip stays in the L2 cache, as the whole table would not.
Layout in_strips(const Layout& layout, const Store& store) {
  constexpr int kStrip = 2 * kCacheLineBytes / 4;
  constexpr int kLargeBytes = 16 << 20;
  const int last = layout.rank() - 1;
  const Index width = layout.shape[last];
  Index rows = 1;
  for (const Value lookup : lookups_in(store.offset)) rows = rows * lookup->indices[0];
  const Index pays = equal(mod(width, kStrip), 0) * less(kStrip, width) * at_most(kLargeBytes, 4 * rows * width) *
                     at_most(4 * rows * width, layout.kernel.columns);
  if (pays == 0 || layout.rank() == kMaxRank) return layout;
  Layout cut = layout;
  cut.shape.back() = select(pays, kStrip, width);
  cut.shape.push_back(select(pays, floor_div(width, kStrip), 1));
  cut.kernel = layout.kernel.with({{last, cut.var(last + 1) * cut.shape[last] + cut.var(last)}});
  std::vector<int> order(cut.shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + cut.row_axes, order.end() - 1, order.end());
  return cut.reordered(order, cut.row_axes);
}

/// Whether every load is repeated along some axis, so that the stores are nearly all of the traffic.
bool only_broadcasts(const Layout& layout) {
  VarSet columns = 0;
  for (int axis = layout.row_axes; axis < layout.rank(); ++axis) columns |= bit(axis);
  return std::ranges::none_of(layout.kernel.loads(), [&](Value load) { return (load->vars & columns) == columns; });
}

/// Chunks stay within the last axis, so what depends only on the others is worked out once for each chunk.
Schedule whole_chunks(const Layout& layout, int lanes, int fewest_items = 1) {
  Schedule schedule = finish(ordered_for_gathers(layout, lanes).chunked(1, lanes), lanes, false, false, fewest_items);
  schedule.when = equal(mod(layout.shape.back(), lanes), 0) * vector_guard(schedule);
  return schedule;
}

/// Chunks of the flat range, whatever the axes are.
Schedule any_size(const Kernel& flat, int lanes) {
  const Index column = Index::var(kChunk, ceil_div(flat.columns, lanes)) * lanes + Index::var(kLane, lanes);
  return finish(flat.with({{kColumn, column}}), lanes, lanes > 1);
}

/// A last axis that is shorter than a chunk, such as the x and y of a point, is joined to the one before it.
Layout without_tiny_axis(const Layout& layout) {
  const int last = layout.rank() - 1;
  const std::int64_t size = layout.shape[last].constant().value_or(kVectorBytes);
  if (last < layout.row_axes + 2 || size >= layout.natural_lanes(last)) return layout;
  return layout.with_last_axes_joined();
}

/// An atomic for each lane would spread a warp's over four times the sectors, so vectors pay only where they are
/// atomic.
std::vector<Schedule> scattering(const Kernel& kernel, const Layout& layout, const Store& store) {
  constexpr int kLanes = 4;
  const bool adds_floats = store.combine == "add" && store.value->dtype == DType::Float32;
  if (!adds_floats || !steps_by_one(store.offset, layout.var(layout.rank() - 1))) return {any_size(kernel, 1)};
  Schedule vectors = whole_chunks(in_strips(layout, store), kLanes);
  vectors.when = vectors.when * either(at_most(90, architecture()), equal(architecture(), 0));  // 0 is the emulator
  return {vectors, any_size(kernel, 1)};
}

}  // namespace

Schedule schedule_elements(const Kernel& kernel) { return any_size(kernel, 1); }

std::vector<Schedule> schedule_spans(const Layout& layout, Effort effort) {
  const std::size_t most = effort == Effort::AllVersions ? 2 : 1;
  const int last = layout.rank() - 1;
  int widest = 1;
  for (const Access& access : accesses(layout.kernel)) {
    const std::int64_t step = step_along(access.offset, layout.var(last));
    if (step > 0) widest = std::max(widest, size_of(access.dtype) * (step > 1 && size_of(access.dtype) < 4 ? 2 : 1));
  }
  std::vector<Schedule> schedules;
  for (int lanes = std::min(kVectorBytes / widest, 8); lanes > 1 && schedules.size() < most; lanes /= 2) {
    if (mod(layout.shape.back(), lanes).constant().value_or(0) != 0) continue;
    Schedule schedule = finish(layout.chunked(1, lanes), lanes, false, true);
    const auto is_left_out = [&](Value load) {
      const std::int64_t step = step_along(load->indices[0], Index::var(kLane, lanes));
      return step > 0 && step <= Span::kMaxStep && !vector_span(schedule, load->indices[0]);
    };
    if (std::ranges::any_of(schedule.kernel.loads(), is_left_out)) continue;
    schedule.when = equal(mod(layout.shape.back(), lanes), 0) * vector_guard(schedule);
    if (schedules.emplace_back(std::move(schedule)).when == 1) break;
  }
  return schedules;
}

std::vector<Schedule> schedule_narrow_points(const Kernel& kernel, const Layout& layout) {
  const int lanes = 2;
  if (mod(layout.shape.back(), lanes).constant().value_or(0) != 0) return {any_size(kernel, 1)};
  return {whole_chunks(layout, lanes), any_size(kernel, 1)};
}

std::vector<Schedule> schedule_points(const Kernel& kernel, const Layout& given) {
  for (const Store& store : given.kernel.stores) {
    if (!store.combine.empty()) return scattering(kernel, given, store);
  }
  const Layout layout = without_tiny_axis(given);
  const int lanes = layout.natural_lanes(layout.rank() - 1);
  if (mod(layout.shape.back(), lanes).constant().value_or(0) != 0) return {any_size(kernel, lanes)};
  // Loads from the cache put no bytes in flight, and a thread waits for them before each store.
  Schedule whole = whole_chunks(layout, lanes, only_broadcasts(given) ? 2 : 1);
  if (whole.when == 1) return {std::move(whole)};
  return {std::move(whole), any_size(kernel, lanes)};
}

}  // namespace opgraft::compiler
