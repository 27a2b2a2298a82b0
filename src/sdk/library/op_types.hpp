#pragma once

#include <vector>

#include "sdk/op_type.hpp"

namespace opgraft::sdk {

/// The op types of the library that this code is linked into; they are never destroyed. Throws `Error` when the
/// user's definitions are wrong.
const std::vector<OpType>& op_types();

}  // namespace opgraft::sdk
