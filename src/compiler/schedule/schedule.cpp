#include "compiler/schedule/schedule.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <numeric>
#include <utility>

#include "compiler/fusion/half_functions.hpp"
#include "compiler/schedule/candidates.hpp"
#include "compiler/schedule/phases.hpp"

namespace opgraft::compiler {
namespace {

/// Traffic below this share of the heaviest kind is left to the caches.
constexpr double kMinorShare = 0.2;

/// How the bytes that a kernel moves lie in memory.
struct Traffic {
  double total = 0;
  double along = 0;   ///< along `axis`
  double across = 0;  ///< along `other`, and strided along `axis`
  int other = 0;

  [[nodiscard]] bool needs_patches() const { return across > 0 && across >= kMinorShare * along; }
};

/// `other` is the heaviest of the axes before `end`.
Traffic traffic(const Layout& layout, int axis, int end) {
  Traffic found;
  std::vector<double> across(end);
  for (const Access& access : accesses(layout.kernel)) {
    if ((access.offset.vars() & bit(axis)) == 0) continue;
    found.total += layout.weight(access);
    if (layout.runs_along(access, axis)) {
      found.along += layout.weight(access);
      continue;
    }
    for (int other = 0; other < end; ++other)
      across[other] += layout.runs_along(access, other) ? layout.weight(access) : 0;
  }
  found.other = static_cast<int>(std::ranges::max_element(across) - across.begin());
  found.across = across[found.other];
  return found;
}

/// With `axis` moved to `place`, and the first `rows` axes as the rows.
Layout with_axis_at(const Layout& layout, int axis, int place, int rows) {
  std::vector<int> order(layout.shape.size());
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + axis);
  order.insert(order.begin() + place, axis);
  return layout.reordered(order, rows);
}

/// An axis along which much of the work stays the same, as the channels of an image that is resampled. A thread that
/// walks along it does that work once.
std::optional<int> axis_that_shares_work(const Layout& layout) {
  constexpr std::ptrdiff_t kWorthSharing = 12;
  std::vector<VarSet> steps;
  for (const Value value : layout.kernel.values()) {
    steps.push_back(value->vars);
    for (const Index index : value->indices) {
      for_each_atom(index, [&](const Atom& atom) { steps.push_back(atom.is_leaf() ? 0 : atom.vars); });
    }
  }
  const int last = layout.rank() - 1;
  std::erase_if(steps, [&](VarSet vars) { return (vars & bit(last)) == 0; });
  std::optional<int> best;
  std::ptrdiff_t most = std::max(kWorthSharing, std::ssize(steps) / 4);
  for (int axis = layout.row_axes; axis < last; ++axis) {
    const auto shared = std::ranges::count_if(steps, [&](VarSet vars) { return (vars & bit(axis)) == 0; });
    if (shared < most || likely(layout.shape[axis]) < 3) continue;
    best = axis;
    most = shared;
  }
  return best;
}

/// An axis that no load along the last one depends on, if some of those are strided: every box meets every other.
std::optional<int> axis_that_shares_strided_loads(const Layout& layout) {
  const int last = layout.rank() - 1;
  bool is_strided = false;
  VarSet vars = 0;
  for (const Value load : layout.kernel.loads()) {
    if (!lookups_in(load->indices[0]).empty()) return std::nullopt;
    if ((load->vars & bit(last)) != 0) vars |= load->vars;
    is_strided = is_strided || step_along(load->indices[0], layout.var(last)) > 1;
  }
  for (int axis = last - 1; axis >= layout.row_axes && is_strided; --axis) {
    if ((vars & bit(axis)) == 0) return axis;
  }
  return std::nullopt;
}

/// How many loads are taps of a window: they slide along the last axis, a few elements from another.
std::ptrdiff_t sliding_taps(const Layout& layout) {
  constexpr int kNear = 8;
  if (likely(layout.shape.back()) < 4) return 0;
  std::vector<Value> loads = layout.kernel.loads();
  std::erase_if(loads, [&](Value load) {
    const std::int64_t step = step_along(load->indices[0], layout.var(layout.rank() - 1));
    return step < 1 || step > Span::kMaxStep || !lookups_in(load->indices[0]).empty();
  });
  return std::ranges::count_if(loads, [&](Value load) {
    return std::ranges::any_of(loads, [&](Value other) {
      const std::int64_t gap = (other->indices[0] - load->indices[0]).constant().value_or(0);
      return other->number == load->number && gap != 0 && std::abs(gap) < kNear;
    });
  });
}

/// Where data sets the rows' length, this gives each thread several rows that share that and the places that they
/// read, as the channels of a box do. A warp takes a cache line of them if they lie together, and is otherwise spread
/// over the next axis, like the stores.
Layout with_channels_in_strips(const Layout& layout) {
  constexpr int kVectorsInLine = 8;
  VarSet placed = layout.kernel.limit().value_or(0).vars();
  const std::vector<Value> loads = layout.kernel.loads();
  for (const Value load : loads) {
    for (const Value lookup : lookups_in(load->indices[0])) placed |= lookup->vars;
  }
  int axis = layout.row_axes - 1;
  while (axis >= 0 && (placed & bit(axis)) != 0) --axis;
  if (axis < 0 || axis == layout.row_axes - 1 || layout.rank() == kMaxRank) return layout;
  const bool lie_together =
      std::ranges::any_of(loads, [&](Value load) { return steps_by_one(load->indices[0], layout.var(axis)); });
  const int wanted = layout.lanes_of_loads() * (lie_together ? kVectorsInLine : 1);
  const Index channels = layout.shape[axis];
  const Index divides = equal(mod(channels, wanted), 0);
  const int added = layout.rank();
  Layout cut = layout;
  cut.shape[axis] = select(divides, floor_div(channels, wanted), lie_together ? 1 : channels);
  cut.shape.push_back(select(divides, wanted, lie_together ? channels : 1));
  cut.kernel = layout.kernel.with({{axis, cut.var(axis) * cut.shape[added] + cut.var(added)}});
  return with_axis_at(cut, added, layout.row_axes, layout.row_axes + 1);
}

/// For a norm of a few neighbouring channels over all pixels, with channels last: the axis of those channels.
std::optional<int> axis_within_group(const Layout& layout) {
  if (layout.kernel.scans() || layout.rank() < layout.row_axes + 2) return std::nullopt;
  for (const Access& access : accesses(layout.kernel)) {
    for (int axis = layout.row_axes; axis < layout.rank(); ++axis) {
      if (layout.abuts_next_row(access, axis)) return axis;
    }
  }
  return std::nullopt;
}

/// The kernel as one with no reduction: each is written out term by term. Selects on its column then fold away.
Kernel unrolled(const Kernel& kernel, std::int64_t columns) {
  const Index row = Index::var(kColumn, kernel.rows);
  std::vector<std::pair<Value, Value>> totals;
  const auto with_totals = [&](Rewriter& rewrite) -> Rewriter& {
    for (const auto& [reduction, total] : totals) rewrite.preset(reduction, total);
    return rewrite;
  };
  for (const Value reduction : kernel.reductions()) {
    Value total;
    for (std::int64_t column = 0; column < columns; ++column) {
      Rewriter rewrite({{kRow, row}, {kColumn, column}});
      const Value term = with_totals(rewrite)(reduction->operands[0]);
      total = total ? call(reduction->function, {total, term}) : term;
    }
    totals.emplace_back(reduction, total);
  }
  Rewriter rewrite({{kRow, row}});
  Kernel flat{1, kernel.rows, false, kernel.with(with_totals(rewrite)).stores};
  for (Store& store : flat.stores) store.once_per_row = false;
  return flat;
}

/// Schedules that suit some sizes of a kernel whose loads are no vectors, and come before its general ones.
std::vector<Schedule> for_strided_loads(const Kernel& kernel, const Layout& layout, Effort effort) {
  constexpr std::ptrdiff_t kManyTaps = 4;
  const int last = layout.rank() - 1;
  if (kernel.scatters()) return {};
  if (const auto axis = axis_that_shares_strided_loads(layout); axis && effort == Effort::AllVersions) {
    const Layout walked = with_axis_at(layout, *axis, last, last);
    return {schedule_long_walk(walked, kVectorBytes), schedule_long_walk(walked, 1)};
  }
  const std::ptrdiff_t taps = sliding_taps(layout);
  // A sampler's grid slides too, but it gains more where its channels share their positions.
  const auto is_from_data = [](Value load) { return !lookups_in(load->indices[0]).empty(); };
  if (taps == 0 || std::ranges::any_of(kernel.loads(), is_from_data)) return {};
  std::vector<Schedule> schedules = schedule_spans(layout, effort);
  if (taps < kManyTaps) return schedules;
  std::ranges::move(schedule_narrow_points(kernel, layout), std::back_inserter(schedules));
  return schedules;
}

/// Where only the last two axes together are whole vectors, as groups of ten channels are: with those as one.
std::optional<Layout> in_whole_vectors(const Layout& layout) {
  const int last = layout.rank() - 1;
  const Index size = layout.shape[last];
  const int lanes = layout.natural_lanes(last);
  if (last < layout.row_axes + 2 || !size.constant() || mod(size, lanes) == 0) return std::nullopt;
  if (layout.kernel.scatters() || mod(layout.shape[last - 1] * size, lanes) != 0) return std::nullopt;
  const Layout joined = layout.with_last_axes_joined();
  const auto is_vector = [&](Value load) {
    return (load->vars & bit(last - 2)) == 0 || steps_by_one(load->indices[0], joined.var(last - 1));
  };
  return std::ranges::all_of(joined.kernel.loads(), is_vector) ? std::optional(joined) : std::nullopt;
}

std::vector<Schedule> for_any_loads(const Kernel& kernel, const Layout& layout, Effort effort) {
  const int last = layout.rank() - 1;
  const Traffic moved = traffic(layout, last, last);
  // Along a very short axis, neighbouring threads share sectors as it is.
  const bool transposes =
      moved.needs_patches() && likely(layout.shape[last]) >= 8 && likely(layout.shape[moved.other]) >= 8;
  const std::optional<int> walked = transposes ? moved.other : axis_that_shares_work(layout);
  if (!walked) {
    const std::optional<Layout> joined = in_whole_vectors(layout);
    const std::optional<int> axis = joined ? axis_that_shares_work(*joined) : std::nullopt;
    if (!joined || !axis) return schedule_points(kernel, layout);
    return schedule_patches(with_axis_at(*joined, *axis, last - 1, last - 1), effort);
  }
  // A block spans more columns than rows. Where it spans an axis whole, it moves one unbroken piece of memory.
  if (transposes && likely(layout.shape[last]) < likely(layout.shape[*walked]))
    return schedule_patches(with_axis_at(layout, *walked, last - 1, last), effort);
  return schedule_patches(with_axis_at(layout, *walked, last, last), effort);
}

std::vector<Schedule> without_reductions(const Kernel& kernel, Effort effort) {
  if (effort == Effort::Scalar || effort == Effort::FixedBlocks) return {schedule_elements(kernel)};
  const Layout layout = find_layout(kernel);
  const int last = layout.rank() - 1;
  std::vector<Schedule> schedules;
  if (!traffic(layout, last, last).needs_patches()) schedules = for_strided_loads(kernel, layout, effort);
  if (schedules.empty() || schedules.back().when != 1)
    std::ranges::move(for_any_loads(kernel, layout, effort), std::back_inserter(schedules));
  return schedules;
}

std::vector<Schedule> with_reductions(const Kernel& kernel, Effort effort) {
  constexpr std::int64_t kMostUnrolled = 32;
  const Layout layout = find_layout(kernel);
  if (effort == Effort::FixedBlocks)
    return kernel.limit() ? schedule_patches(layout, Effort::Scalar) : schedule_rows(kernel, layout, effort);
  if (kernel.limit())
    return schedule_patches(effort == Effort::Scalar ? layout : with_channels_in_strips(layout), effort);
  const Traffic moved = traffic(layout, layout.rank() - 1, layout.row_axes);
  const std::int64_t columns = kernel.columns.constant().value_or(kMostUnrolled + 1);
  const bool is_short = columns <= kMostUnrolled && !kernel.stores_columns();
  const bool has_long_runs = moved.along >= kMinorShare * moved.total && likely(layout.shape.back()) >= 8;
  const bool slides = std::ranges::any_of(accesses(layout.kernel), [&](const Access& access) {
    return layout.runs_along(access, layout.rank() - 1) && layout.runs_along(access, layout.row_axes - 1);
  });
  if (effort != Effort::Scalar && is_short && (slides || !has_long_runs))
    return without_reductions(unrolled(kernel, columns), effort);
  if (const auto axis = axis_within_group(layout); axis && effort != Effort::Scalar)
    return schedule_patches(with_axis_at(layout, *axis, layout.rank() - 1, layout.row_axes), effort);
  if (!moved.needs_patches()) return schedule_rows(kernel, layout, effort);
  return schedule_patches(with_axis_at(layout, moved.other, layout.row_axes - 1, layout.row_axes), effort);
}

}  // namespace

std::string Schedule::label() const {
  return fmt::format("{}{}, {} x {}{} elements a thread{}{}", kernel.scans() ? "scan of " : "", name, items,
                     row_lanes > 1 ? fmt::format("{} x ", row_lanes) : "", lanes, ragged ? ", ragged" : "",
                     kernel.scatters() ? ", scattered" : "");
}

std::vector<Schedule> schedule(const Kernel& given, Effort effort) {
  Kernel kernel = given;
  for (Store& store : kernel.stores) {
    if (store.value->dtype == DType::Float16 && store.value->function == "cast")
      store.value = cast(with_last_half_function(store.value->operands[0]), DType::Float16);
  }
  std::vector<Schedule> schedules;
  if (kernel.when == 0) return schedules;
  Index unserved = kernel.when;
  for (Schedule& candidate : kernel.reduces ? with_reductions(kernel, effort) : without_reductions(kernel, effort)) {
    const Index own = std::exchange(candidate.when, candidate.when * unserved);
    if (candidate.kernel.reduces && !candidate.resident) candidate.kernel = with_spreads(candidate.kernel);
    if (candidate.when != 0) schedules.push_back(std::move(candidate));
    unserved = unserved * negate(own);
  }
  return schedules;
}

}  // namespace opgraft::compiler
