#pragma once

#include <string>

#include "program/program.hpp"

namespace opgraft::program {

/// JSON for people and for `opgraft inspect`: format_version, inputs, outputs, conditions, plans, modules, faults.
std::string describe(const Program& program);

}  // namespace opgraft::program
