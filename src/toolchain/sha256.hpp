#pragma once

#include "program/sha256.hpp"

namespace opgraft::toolchain {
using program::sha256;
}  // namespace opgraft::toolchain
