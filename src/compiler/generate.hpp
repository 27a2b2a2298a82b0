// The pipeline for one generated graft: lower its nodes, fuse, schedule, emit, and put the kernels into plans.
#pragma once

#include <vector>

#include "compiler/lower/boundary.hpp"
#include "compiler/model/model.hpp"
#include "program/program.hpp"

namespace opgraft::compiler {

/// `body` is sorted. Small constants that some kernel loads follow `tensors.inputs` among the Program's inputs.
program::Program generate(const Model& model, const std::vector<int>& body, const GraftTensors& tensors);

}  // namespace opgraft::compiler
