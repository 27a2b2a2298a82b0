// Runs a grid's threads one at a time, in an order that makes missing barriers show.
//
// Blocks run one after another. Within a block, each warp runs all the way to its next block barrier before another
// warp moves, and every second block takes its warps in reverse. A thread that never waits costs one function call.
#pragma once

#include <span>

#include "emulator/memory_map.hpp"
#include "emulator/prelude/link.hpp"
#include "runtime/device.hpp"

namespace opgraft::emulator {

/// Throws `Error` at the first fault. Nothing else may be using `link`.
void run_grid(Link& link, const runtime::LaunchShape& shape, std::span<void* const> arguments, const MemoryMap& memory,
              bool find_races);

}  // namespace opgraft::emulator
