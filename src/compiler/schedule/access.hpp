// Which accesses of a schedule can move a whole chunk at once.
#pragma once

#include <vector>

#include "compiler/schedule/schedule.hpp"

namespace opgraft::compiler {

/// A load or a store that differs from column to column.
struct Access {
  int tensor;
  DType dtype;
  Index offset;
  Index mask;
};

std::vector<Access> column_accesses(const Kernel& kernel);

/// Whether `offset` moves on by one, and in no other way, when `var` does.
bool steps_by_one(Index offset, Index var);

/// How many lanes fill a vector of the widest type that lies along `column`; 1 if none does.
int natural_lanes(const Kernel& kernel, Index column);

/// The truth that each chunk of the access is one aligned vector, given an aligned buffer.
Index vector_condition(const Schedule& schedule, Index offset, Index mask);

/// Whether the access is a vector whenever the schedule is launched.
bool is_vector(const Schedule& schedule, Index offset, Index mask);

/// What `is_vector` takes for granted, which belongs in the schedule's `when`.
Index vector_guard(const Schedule& schedule);

}  // namespace opgraft::compiler
