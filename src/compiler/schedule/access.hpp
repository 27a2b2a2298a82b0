// Which accesses of a schedule move a whole vector at once.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "compiler/schedule/schedule.hpp"

namespace opgraft::compiler {

/// A load or a store.
struct Access {
  int tensor;
  DType dtype;
  Index offset;
  Index mask;
};

std::vector<Access> accesses(const Kernel& kernel);

/// Whether `offset` moves on by one, and in no other way, when `var` does.
bool steps_by_one(Index offset, Index var);

/// An access that is one aligned vector as `var` runs over its lanes.
struct Run {
  VarId var;  ///< kLane or kRowLane
  int lanes;
  Index start;
  Index condition;  ///< on sizes, given an aligned buffer
};

/// The vector that the access is whenever the schedule is launched, if it is one.
std::optional<Run> vector_run(const Schedule& schedule, Index offset, Index mask);

/// The constant by which `offset` moves on when `var` does, if it moves in no other way. Otherwise 0.
std::int64_t step_along(Index offset, Index var);

/// A load whose lanes lie in a few neighbouring vectors, as a tap of a sliding window does. Taps share those vectors.
struct Span {
  static constexpr int kMaxStep = 4;

  Index start;  ///< of the first vector, which may lie outside the tensor
  int vectors;
  int first;  ///< the place of lane 0 in the first vector
  int step;
  Index condition;  ///< on sizes, given an aligned buffer
};

std::optional<Span> vector_span(const Schedule& schedule, Index offset);

/// What `vector_run` and `vector_span` take for granted, which belongs in the schedule's `when`.
Index vector_guard(const Schedule& schedule);
/// What they take for granted of the tensors' addresses: their alignment in bytes, by tensor.
std::map<int, int> vector_alignments(const Schedule& schedule);

}  // namespace opgraft::compiler
