// What the functions that a `LibraryCall` names take.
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

/// cuBLASLt: out[batch][row][column] = the sum over k of left[batch][row][k] * right[batch][k][column], in one type and
/// with float32 sums. `out` is dense, `left` has unit stride along k, and `right` along k or along its columns. An
/// operand's pitch is its other stride. Offsets and strides are in elements.
namespace product {

inline constexpr const char* kFunction = "cublaslt.product";

/// The buffers are those of `matmul`, and perhaps this one, with a term for each column. The depth is then not 0.
inline constexpr int kBias = matmul::BufferCount;
enum Integers : std::uint8_t {
  ElementType,
  Batches,
  Rows,
  Columns,
  Depth,
  LeftOffset,
  LeftPitch,
  LeftBatchStride,
  RightOffset,
  RightPitch,
  RightBatchStride,
  RightRunsAlongDepth,
  AllowsTf32,
  IntegerCount,
};

}  // namespace product

/// cuDNN 9: one direction of a recurrent layer, forwards over sequences of equal length. X is [steps, batch, input
/// size], Y [steps, batch, hidden size] and the states [batch, hidden size]. W, R and B are ONNX's, for all directions.
namespace recurrence {

inline constexpr const char* kFunction = "cudnn.recurrence";

/// The GRU is ONNX's with linear_before_reset.
enum Cell : std::uint8_t { Relu, Tanh, Lstm, Gru };
/// B and the states may be absent. The workspace must hold cuDNN's own and a copy of the weights.
enum Buffers : std::uint8_t { X, W, R, B, InitialH, InitialC, Y, FinalH, FinalC, Workspace, BufferCount };
/// All but the last two are constants. Constant weights are packed for cuDNN once, and others in every call.
enum Integers : std::uint8_t {
  CellKind,
  ElementType,
  AllowsTf32,
  InputSize,
  HiddenSize,
  Direction,
  ConstantWeights,
  Steps,
  Batch,
  IntegerCount,
};

}  // namespace recurrence

}  // namespace opgraft::program
