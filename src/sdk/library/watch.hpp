// What a library does about its own operators, whichever host runs them.
#pragma once

#include "sdk/op_type.hpp"

namespace opgraft::sdk {

/// Its operators count their calls for `opgraft_launch_count`, answer `opgraft_take_fault`, and fail when a launch
/// failed. Only this library's copy of the CUDA runtime knows of that, so the host would pass on unwritten outputs.
Factory watched(Factory factory, Placement placement);

}  // namespace opgraft::sdk
