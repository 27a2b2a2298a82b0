// A Program as the bytes that a model carries. docs/program-format.md describes them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "program/program.hpp"

namespace opgraft::program {

inline constexpr std::uint32_t kFormatVersion = 2;

/// The oldest version whose readers either run the Program rightly or name the part that they do not know.
std::uint32_t format_version(const Program& program);

/// Throws `Error` for a Program that `read_payload` would refuse.
std::string write_payload(const Program& program);

struct ContentSizes {
  std::size_t manifest;
  std::size_t blobs;
};

/// What `payload` decompresses to, from its header alone. Throws `Error` for a damaged header or a size past a limit.
ContentSizes content_sizes(std::string_view payload);

/// Trusts nothing in `payload`: it has passed `require_allowed`, and the result has passed `validate`. Throws `Error`.
Program read_payload(std::string_view payload);

/// The same without `require_allowed`, for tools that run none of its code.
Program read_any_payload(std::string_view payload);

}  // namespace opgraft::program
