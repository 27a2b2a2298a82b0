#pragma once

#include <memory>
#include <string>

#include "opgraft/operator.hpp"
#include "program/program.hpp"
#include "runtime/device.hpp"

namespace opgraft::runtime {

Signature signature_of(const program::Program& program);

/// Loads the Program's kernels on `device`; the result keeps no reference to `program`. Every error, here and from the
/// operator, starts with the node's name.
std::unique_ptr<const Operator> make_operator(const program::Program& program, std::shared_ptr<Device> device,
                                              const std::string& node_name);

}  // namespace opgraft::runtime
