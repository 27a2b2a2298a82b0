// Writes formulas as functors that a hand-tuned kernel calls for each chunk of neighbouring columns.
//
// The formulas run over the axes of ir/attention.hpp, and take what the kernel has computed as `handed_in` values.
// A functor's loads are apart from its arithmetic, so that the kernel can issue them early. kernels/place.cuh shows
// the functors as a kernel sees them.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "compiler/emit/expressions.hpp"

namespace opgraft::compiler {

struct Functor {
  /// The inside of a struct that needs the type `Index`. Its fields come first, and are `parameters`.
  Lines members;
  std::vector<std::string> parameters;  ///< declarations, such as "const og::float16* input0"
  std::vector<program::Argument> arguments;
  Index when;                     ///< the sizes at which its vectors are whole and aligned
  std::map<int, int> alignments;  ///< in bytes, by tensor
};

struct FunctorStyle {
  int index_bytes;
  int lanes;  ///< columns to a chunk
  Constants constants = Constants::InSource;
};

/// `streams` sums are handed in for each column of `epilogue`.
Functor write_epilogue(const Kernel& epilogue, int streams, FunctorStyle style, const Buffers& buffers,
                       HostExprs& host);

/// Has `float apply(Index chunk, const float (&given)[operands][1])`, which gives `formula` for one column.
Functor write_pointwise(Value formula, Index columns, int operands, const Buffers& buffers, HostExprs& host);

/// The functor of kernels/product/windows.cuh. It has half of `style.lanes` where only such chunks are plain copies.
Functor write_windows(Value windows, Index depth, DType dtype, FunctorStyle style, const Buffers& buffers,
                      HostExprs& host);

/// The formulas of `attention` must have Loads and no Reads of tensors.
Functor write_score(const Attention& attention, FunctorStyle style, const Buffers& buffers, HostExprs& host);

/// The functor that gives only the attention's tile states.
Functor write_state(const Attention& attention, FunctorStyle style, const Buffers& buffers, HostExprs& host);

}  // namespace opgraft::compiler
