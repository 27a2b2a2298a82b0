#pragma once

#include <cstddef>
#include <functional>

namespace opgraft::toolchain {

using Progress = std::function<void(std::size_t done, std::size_t total)>;

/// Calls `job` with each number below `count`, on all cores.
///
/// `progress` is called on the calling thread: at the start, as jobs end, and ten times a second in between, so that
/// it can notice Ctrl-C. Once it or a job throws, no more jobs start, and the exception comes out of this function.
void run_in_parallel(std::size_t count, const std::function<void(std::size_t)>& job, const Progress& progress);

}  // namespace opgraft::toolchain
