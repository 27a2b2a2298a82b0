#pragma once

namespace opgraft::platform {

/// On Windows a host is built with MSVC. Its exceptions pass through MinGW's code uncaught, with no destructor run.
#ifdef _WIN32
inline constexpr bool kCatchesHostExceptions = false;
#else
inline constexpr bool kCatchesHostExceptions = true;
#endif

}  // namespace opgraft::platform
