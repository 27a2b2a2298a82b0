#include "compiler/schedule/schedule.hpp"

#include <fmt/format.h>

#include <utility>

namespace opgraft::compiler {

std::string Schedule::label() const {
  const char* name = "pointwise";
  if (tile == Tile::Rows) name = resident ? "rows in registers" : "rows streamed";
  if (tile == Tile::Columns) name = "rows across memory";
  return fmt::format("{}, {} x {} elements a thread{}", name, items, lanes, ragged ? ", ragged" : "");
}

std::vector<Schedule> schedule(const Kernel& kernel, bool vectorize) {
  std::vector<Schedule> schedules;
  Index unserved = 1;
  for (Schedule& candidate : kernel.reduces ? schedule_rows(kernel, vectorize) : schedule_points(kernel, vectorize)) {
    const Index own = std::exchange(candidate.when, candidate.when * unserved);
    if (candidate.when != 0) schedules.push_back(std::move(candidate));
    unserved = unserved * negate(own);
  }
  return schedules;
}

}  // namespace opgraft::compiler
