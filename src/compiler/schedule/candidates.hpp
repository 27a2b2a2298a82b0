// The schedules of each tile. Of each list, the first whose `when` holds applies, and the last always does.
#pragma once

#include <vector>

#include "compiler/schedule/layout.hpp"
#include "compiler/schedule/schedule.hpp"

namespace opgraft::compiler {

/// Of a row, in each thread.
inline constexpr int kRegisterBytes = 128;

Schedule schedule_elements(const Kernel& kernel);
std::vector<Schedule> schedule_points(const Kernel& kernel, const Layout& layout);
/// For loads that slide along the last axis. None of these need apply.
std::vector<Schedule> schedule_spans(const Layout& layout, Effort effort);
/// For many loads that are no vectors, which are cheapest where neighbouring threads read close together.
std::vector<Schedule> schedule_narrow_points(const Kernel& kernel, const Layout& layout);
std::vector<Schedule> schedule_rows(const Kernel& kernel, const Layout& layout, Effort effort);
/// The last axis of `layout` before its columns is the one that neighbouring threads move along.
std::vector<Schedule> schedule_patches(const Layout& layout, Effort effort);
/// The same, where each thread keeps what its `rows` rows share and walks far. It need not apply.
Schedule schedule_long_walk(const Layout& layout, int rows);

/// The power of two that is at least `count`, up to `most`.
Index power_of_two(Index count, int most);
/// The most chunks that a thread can hold without spilling.
int most_items(const Kernel& kernel, int elements, bool resident);
/// Cuts rows of `chunks` into `wanted` parts or fewer, each of whole trips. `schedule.blocks` is for whole rows so far.
void split_rows(Schedule& schedule, Index chunks, Index threads, Index wanted);
/// A kernel that only stores columns has nothing to do for empty rows.
Index has_work(const Kernel& kernel);

}  // namespace opgraft::compiler
