#pragma once

/// Marks a C function that hosts look up by name. All else in our libraries is private.
#ifdef _WIN32
#define OPGRAFT_EXPORT extern "C" __declspec(dllexport)
#else
#define OPGRAFT_EXPORT extern "C" [[gnu::visibility("default")]]
#endif
