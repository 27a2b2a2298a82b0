#pragma once

#include "program/program.hpp"

namespace opgraft::runtime::cuda {

/// The newest cubin that this GPU and driver can run, else the newest PTX. Otherwise throws an `Error` that names what
/// was built, what was found and the fix.
const program::Image& choose_image(const program::Module& module, int architecture, int driver_version);

}  // namespace opgraft::runtime::cuda
