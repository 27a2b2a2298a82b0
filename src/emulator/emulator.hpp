// A Device that runs a Program's CUDA source on the CPU, and reports what a GPU would let pass or crash on: accesses
// out of bounds, misaligned accesses, divergent barriers and deadlocks.
//
// It runs the source as native code in this process, so it must be given trusted source only.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "emulator/heap.hpp"
#include "runtime/device.hpp"

namespace opgraft::emulator {

struct Options {
  std::shared_ptr<Heap> heap = std::make_shared<Heap>();
  /// Reports a missing barrier as such, at some cost for each access to shared memory.
  bool find_races = false;
};

/// `compiler` is the command for g++, which compiles each kernel at its first launch. Streams are ignored: work has
/// ended when its call returns. An empty `cache_folder` keeps nothing.
std::shared_ptr<runtime::Device> emulator_device(const std::string& compiler, const std::filesystem::path& cache_folder,
                                                 const Options& options = {});

}  // namespace opgraft::emulator
