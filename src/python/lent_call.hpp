// A call of an operator on memory and a stream that Python lends.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <vector>

#include "runtime/runner.hpp"

namespace opgraft::python {

/// Throws `Error` for an ONNX element type that no kernel has.
DType input_dtype(std::int64_t onnx_type, std::size_t index);

/// Puts the work on the stream and does not wait. `output(index, shape)` and `scratch(bytes)` return addresses.
/// Unless it is None, `scratch_piece(index, name, bytes)` lends each of a Program's scratch buffers instead.
runtime::RunResult enqueue(const runtime::Runner& runner, const std::vector<std::uintptr_t>& addresses,
                           const std::vector<std::int64_t>& dtypes, const std::vector<program::Shape>& shapes,
                           std::uintptr_t stream, const nanobind::callable& output, const nanobind::callable& scratch,
                           const nanobind::object& scratch_piece);

}  // namespace opgraft::python
