// The last step of a build: source becomes code that a GPU can load.
#pragma once

#include <span>

#include "program/program.hpp"
#include "toolchain/cache.hpp"
#include "toolchain/nvrtc.hpp"
#include "toolchain/parallel.hpp"

namespace opgraft::toolchain {

/// Headers that NVRTC finds in folders are no part of the cache's key.
DeviceCode compile_cached(const std::string& source, int architecture, const Nvrtc& nvrtc, const Cache& cache,
                          const SourceExtras& extras = {});

/// Replaces each module's images with a cubin and PTX for each architecture. Equal sources are compiled once, and
/// `progress` counts distinct sources times architectures. The modules are unchanged when this throws.
void compile_modules(std::span<program::Module* const> modules, std::span<const int> architectures, const Nvrtc& nvrtc,
                     const Cache& cache, const Progress& progress);

}  // namespace opgraft::toolchain
