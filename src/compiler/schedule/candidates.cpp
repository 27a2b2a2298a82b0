#include "compiler/schedule/candidates.hpp"

#include <algorithm>

#include "compiler/schedule/phases.hpp"

namespace opgraft::compiler {

Index power_of_two(Index count, int most) {
  Index power = 1;
  for (int below = 1; below < most; below *= 2) power = power + less(below, count) * below;
  return power;
}

int most_items(const Kernel& kernel, int elements, bool resident) {
  constexpr int kMaxItems = 8;
  const Phases phases = split_phases(kernel, resident, false);
  // What is loaded once for a chunk, such as the weight of its channel, takes no room in each lane.
  int shared = 0;
  for (const Value load : phases.phases.back().early_loads[0])
    shared += elements > 1 && (load->vars & (bit(kLane) | bit(kRowLane))) == 0 ? size_of(load->dtype) : 0;
  const int bytes = std::max(phases.bytes_per_column - shared, 4) * elements;
  return phases.loads > kMaxLoadsInFlight ? 1 : std::clamp(kRegisterBytes / bytes, 1, kMaxItems);
}

void split_rows(Schedule& schedule, Index chunks, Index threads, Index wanted) {
  if (wanted == 1) return;
  const Index trip = threads * schedule.items;
  schedule.span = max(ceil_div(chunks, max(trip * wanted, 1)), 1) * trip;
  schedule.parts = max(ceil_div(chunks, schedule.span), 1);
  schedule.blocks = schedule.blocks * schedule.parts;
}

Index has_work(const Kernel& kernel) {
  return std::ranges::any_of(kernel.stores, &Store::once_per_row) ? 1 : less(0, kernel.columns);
}

}  // namespace opgraft::compiler
