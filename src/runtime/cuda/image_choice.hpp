#pragma once

#include "program/program.hpp"

namespace opgraft::runtime::cuda {

/// The newest cubin that this GPU and driver can run, else the newest PTX. Otherwise throws a `NoCode` that names what
/// was built, what was found and the fix.
const program::Image& choose_image(const program::Module& module, int architecture, int driver_version);

/// Throws `Error`, as `choose_image` does, unless this GPU and driver can run one of the plans that have no guard.
void require_runnable(const program::Program& program, int architecture, int driver_version);

}  // namespace opgraft::runtime::cuda
