#pragma once

#include <vector>

#include "program/program.hpp"

namespace fuzz {

/// Between them they have every kind of step, argument, image and operation, and every optional field. Each is small,
/// since the time that an input takes grows with its length.
std::vector<opgraft::program::Program> seed_programs();

}  // namespace fuzz
