// Cheaper activations for a result that is rounded to float16. A product on tensor cores is bound by
// power, so each instruction of its epilogue costs time even where the main loop hides it.
#pragma once

#include "compiler/ir/value.hpp"

namespace opgraft::compiler {

/// With GELU, as one node or written out, and the sigmoid in forms that err by a fraction of float16's rounding.
Value with_half_functions(Value value);
/// The same for the last function alone, or a SiLU, whose error nothing can magnify before it is rounded.
Value with_last_half_function(Value value);

}  // namespace opgraft::compiler
