#pragma once

#include <fmt/core.h>

#include <span>

#include "platform/shared_library.hpp"
#include "runtime/no_code.hpp"

namespace opgraft::runtime::cuda {

/// A library that only some plans need. Failures throw `NoCode`, so that those plans are passed over.
class OptionalLibrary {
 public:
  /// The first of these files that the process has loaded, or else the first that it can load.
  explicit OptionalLibrary(std::span<const char* const> files) : name_(files.front()), library_(open(files)) {}

  void bind(auto& function, const char* symbol) const {
    if (!library_.bind(function, symbol)) throw NoCode(fmt::format("{} lacks {}. Upgrade it", name_, symbol));
  }

 private:
  static platform::SharedLibrary open(std::span<const char* const> files) {
    for (const auto attempt : {platform::SharedLibrary::loaded, platform::SharedLibrary::installed}) {
      for (const char* file : files) {
        if (const auto library = attempt(file)) return *library;
      }
    }
    throw NoCode(fmt::format("{} was not found. Install it, and put its folder on the library path", files.front()));
  }

  const char* name_;
  platform::SharedLibrary library_;
};

}  // namespace opgraft::runtime::cuda
