// The headers of prelude/, embedded as text when opgraft is built, so that the emulator needs no installed file.
#pragma once

#include <string_view>

namespace opgraft::emulator {

/// The text of prelude/`file_name`.
std::string_view prelude_header(std::string_view file_name);

}  // namespace opgraft::emulator
