// Reads a recurrent node's attributes, and refuses those that make no sense.
#pragma once

#include "builtins/recurrent/layer.hpp"
#include "compiler/ops/op.hpp"

namespace opgraft::builtins::recurrent {

/// A layer with all but its type, its tensors and their sizes. `hidden` is 0 if the node does not state it.
Layer read_attributes(Cell cell, compiler::Op& op);

/// Fails for a size that no kernel can have.
int checked_hidden_size(std::int64_t size);

}  // namespace opgraft::builtins::recurrent
