// Pieces of messages.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace opgraft::program {

/// One line of valid UTF-8, which hosts need of a message: control characters and stray bytes become `\xNN`.
std::string printable(std::string_view text);

/// A name from a model, printable and in quotes.
std::string quote(std::string_view name);

/// "[2, ?, 3]", with a question mark for `kAnySize`.
std::string shape_text(std::span<const std::int64_t> shape);

}  // namespace opgraft::program
