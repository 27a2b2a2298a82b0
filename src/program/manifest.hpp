// A Program before compression: JSON for its structure, with its sources and images set apart.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "program/program.hpp"

namespace opgraft::program {

inline constexpr std::array<std::string_view, 2> kImageKinds{"cubin", "ptx"};  ///< by `Image::Kind`

struct Content {
  std::string manifest;
  std::string blobs;  ///< each module's source and then its images, with nothing between; the manifest has the sizes
};

Content write_manifest(const Program& program);

/// Checks the syntax and the limits on expressions, and leaves the rest to `validate`. Throws `Error`.
Program read_manifest(std::string_view manifest, std::string_view blobs);

}  // namespace opgraft::program
