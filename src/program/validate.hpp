#pragma once

#include "program/program.hpp"

namespace opgraft::program {

/// Throws `Error` unless every index is in range, every expression reads only what is known where it stands, and
/// limits.hpp is respected. The runtime relies on all of this and checks none of it again.
void validate(const Program& program);

}  // namespace opgraft::program
