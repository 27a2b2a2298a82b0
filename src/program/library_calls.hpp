// What the functions that a `LibraryCall` names take. docs/program-format.md describes them too.
#pragma once

#include <cstdint>

namespace opgraft::program {

/// cuBLASLt: out[rows, columns] = left[rows, depth] x transpose(right[columns, depth]), all row-major and dense. Sums
/// are float32, or float64 for that type. With a depth of 0 the result is zeros.
namespace matmul {

inline constexpr const char* kFunction = "cublaslt.matmul";

/// The workspace may be absent; 4 MiB let the library use any of its kernels but those that split the depth.
enum Buffers : std::uint8_t { Left, Right, Out, Workspace, BufferCount };
/// The types are ONNX's codes. The result's is that of the operands, or float32 for 16-bit ones.
enum Integers : std::uint8_t { OperandType, ResultType, AllowsTf32, Rows, Columns, Depth, IntegerCount };

}  // namespace matmul

}  // namespace opgraft::program
