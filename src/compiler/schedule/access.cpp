#include "compiler/schedule/access.hpp"

#include <algorithm>

#include "compiler/schedule/phases.hpp"

namespace opgraft::compiler {

std::vector<Access> column_accesses(const Kernel& kernel) {
  std::vector<Access> accesses;
  for (const Value load : kernel.loads()) {
    if (!varies_by_column(load->vars)) continue;
    accesses.push_back({static_cast<int>(load->number), load->dtype, load->indices[0], load->indices[1]});
  }
  for (const Store& store : kernel.stores) {
    if (!store.once_per_row) accesses.push_back({store.tensor, store.value->dtype, store.offset, 1});
  }
  return accesses;
}

bool steps_by_one(Index offset, Index var) { return var != 0 && ((offset - var).vars() & var.vars()) == 0; }

int natural_lanes(const Kernel& kernel, Index column) {
  int widest = 0;
  for (const Access& access : column_accesses(kernel)) {
    if (steps_by_one(access.offset, column)) widest = std::max(widest, size_of(access.dtype));
  }
  return widest == 0 ? 1 : kVectorBytes / widest;
}

Index vector_condition(const Schedule& schedule, Index offset, Index mask) {
  const Index lane = Index::var(kLane, schedule.lanes);
  if (!steps_by_one(offset, lane) || (mask.vars() & bit(kLane)) != 0) return 0;
  Index start = offset - lane;
  if (schedule.ragged && schedule.tile == Schedule::Tile::Rows) {
    // The shift is defined so that row * columns - shift is aligned.
    const Kernel& kernel = schedule.kernel;
    start = start - (Index::var(kRow, kernel.rows) * kernel.columns - Index::var(kShift, schedule.lanes));
  }
  Index aligned = 1;
  for (const ScaledPart& part : scaled_parts(start)) aligned = aligned * equal(mod(part.scale, schedule.lanes), 0);
  return aligned;
}

bool is_vector(const Schedule& schedule, Index offset, Index mask) {
  const Index condition = vector_condition(schedule, offset, mask);
  // Ragged schedules are the ones that take any size.
  return schedule.ragged ? condition == 1 : condition != 0;
}

Index vector_guard(const Schedule& schedule) {
  Index guard = 1;
  for (const Access& access : column_accesses(schedule.kernel)) {
    if (is_vector(schedule, access.offset, access.mask))
      guard = guard * vector_condition(schedule, access.offset, access.mask);
  }
  return guard;
}

}  // namespace opgraft::compiler
