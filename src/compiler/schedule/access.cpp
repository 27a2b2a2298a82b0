#include "compiler/schedule/access.hpp"

#include <algorithm>

namespace opgraft::compiler {
namespace {

std::optional<Run> run_along(const Schedule& schedule, Index offset, Index mask, VarId var, int lanes) {
  const Index lane = Index::var(var, lanes);
  if (!steps_by_one(offset, lane) || (mask.vars() & bit(var)) != 0) return std::nullopt;
  Run run{var, lanes, offset - lane, 1};
  Index start = run.start;
  if (schedule.ragged && schedule.tile == Schedule::Tile::Rows) {
    // The shift is defined so that row * columns - shift is aligned.
    const Kernel& kernel = schedule.kernel;
    start = start - (Index::var(kRow, kernel.rows) * kernel.columns - Index::var(kShift, lanes));
  }
  for (const ScaledPart& part : scaled_parts(start)) run.condition = run.condition * equal(mod(part.scale, lanes), 0);
  // Ragged schedules are the ones that take any size.
  return (schedule.ragged ? run.condition == 1 : run.condition != 0) ? std::optional(run) : std::nullopt;
}

}  // namespace

std::vector<Access> accesses(const Kernel& kernel) {
  std::vector<Access> found;
  for (const Value load : kernel.loads())
    found.push_back({static_cast<int>(load->number), load->dtype, load->indices[0], load->indices[1]});
  for (const Store& store : kernel.stores) found.push_back({store.tensor, store.value->dtype, store.offset, 1});
  return found;
}

bool steps_by_one(Index offset, Index var) { return var != 0 && ((offset - var).vars() & var.vars()) == 0; }

std::optional<Run> vector_run(const Schedule& schedule, Index offset, Index mask) {
  const std::optional<Run> run = run_along(schedule, offset, mask, kLane, schedule.lanes);
  return run ? run : run_along(schedule, offset, mask, kRowLane, schedule.row_lanes);
}

std::int64_t step_along(Index offset, Index var) {
  for (const ScaledPart& part : scaled_parts(offset)) {
    if (part.varying == var && ((offset - var * part.scale).vars() & var.vars()) == 0)
      return part.scale.constant().value_or(0);
  }
  return 0;
}

std::optional<Span> vector_span(const Schedule& schedule, Index offset) {
  if (!schedule.has_spans) return std::nullopt;
  const int lanes = schedule.lanes;
  const Index lane = Index::var(kLane, lanes);
  const std::int64_t step = step_along(offset, lane);
  if (step < 1 || step > Span::kMaxStep) return std::nullopt;
  const Term& last = offset.terms().back();
  const int first = last.factors.empty() ? static_cast<int>((last.coefficient % lanes + lanes) % lanes) : 0;
  Span span{offset - lane * step - first, static_cast<int>((first + step * (lanes - 1)) / lanes + 1), first,
            static_cast<int>(step), 1};
  for (const ScaledPart& part : scaled_parts(span.start))
    span.condition = span.condition * equal(mod(part.scale, lanes), 0);
  return span.condition != 0 ? std::optional(span) : std::nullopt;
}

Index vector_guard(const Schedule& schedule) {
  Index guard = 1;
  for (const Value load : schedule.kernel.loads()) {
    if (const auto span = vector_span(schedule, load->indices[0])) guard = guard * span->condition;
  }
  for (const Access& access : accesses(schedule.kernel)) {
    if (const auto run = vector_run(schedule, access.offset, access.mask)) guard = guard * run->condition;
  }
  return guard;
}

std::map<int, int> vector_alignments(const Schedule& schedule) {
  std::map<int, int> alignments;
  for (const Access& access : accesses(schedule.kernel)) {
    const auto run = vector_run(schedule, access.offset, access.mask);
    if (!run && !vector_span(schedule, access.offset)) continue;
    int& bytes = alignments[access.tensor];
    bytes = std::clamp(size_of(access.dtype) * (run ? run->lanes : schedule.lanes), bytes, kVectorBytes);
  }
  return alignments;
}

}  // namespace opgraft::compiler
