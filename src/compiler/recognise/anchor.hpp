// An anchor is work that a hand-tuned main loop does. Generated code supplies its scores and its epilogue.
#pragma once

#include <array>
#include <optional>
#include <set>
#include <variant>
#include <vector>

#include "compiler/ir/attention.hpp"

namespace opgraft::compiler {

/// A tensor in memory, as an anchor reads it: [batch, head, row, column], in elements.
struct Operand {
  int tensor;
  Index offset;
  std::array<Index, 4> strides;  ///< 0 along an axis of size 1, and along one that is broadcast

  bool operator==(const Operand&) const = default;
};

/// result[batch][0][m][n] = the sum over k of left[batch][0][m][k] * right[batch][0][k][n].
struct Product {
  /// Windows with a stride of 1 along the image's last axis, as the `Lines` of kernels/product/windows.cuh.
  struct Lines {
    Value pixels{};  ///< none for other windows
    Index rows = 0, pitch = 0;
    int channels = 0, taps = 1, dilation = 1;
  };

  Index depth;
  Operand left, right;  ///< `left` has unit stride along k, and `right` along k or n
  /// A convolution's left operand at [batch][0][m][k], which the main loop works out from the image. `left` is then
  /// unused.
  Value windows{};
  Lines lines{};
  bool is_layer = false;  ///< of a network with convolutions, which has many products of different sizes
};

/// result[0][0][pixel][c] = the sum over a window's taps t of image[n][0][the pixel under t][c] * filter[0][0][t][c].
struct Depthwise {
  struct Axis {
    Index size = 1, steps = 1;  ///< of the image, and of the result
    Index before = 0;           ///< padding
    std::int64_t taps = 1, stride = 1, dilation = 1;
  };

  Index images;
  std::array<Axis, 3> axes;  ///< an image with fewer has the last ones
  Operand image, filter;     ///< each has unit stride along its channels
};

/// A product whose operands are stored as integers: both as bytes, or the right one as codes in `blocks`.
struct QuantisedProduct {
  struct Stored {
    Operand operand;
    DType dtype;
  };
  struct ZeroPoint {
    std::optional<Stored> stored{};
    std::int64_t fixed = 0;
  };
  /// The codes, their scales and their zero points are then matrices with a row for each column of the result.
  struct Blocks {
    int bits;
    std::int64_t steps;
    Stored scales;
  };

  Index depth;
  Stored left{}, right{};
  ZeroPoint left_zero{}, right_zero{};
  std::optional<Blocks> blocks{};
};

struct Attention {
  Index keys, head_size;
  Index group;                ///< query heads for each head of keys and values
  Operand query, key, value;  ///< each has unit stride along its columns
  ZeroRows zero_rows;
  /// The score of `handed_in(0, key)` at [batch, head, query, key]. None where it is `scale` times that.
  Value score{};
  double scale = 1;
  /// A `TileState` of kernels/attention/problem.cuh for each score. None where no tile is worth telling apart.
  Value state{};
  /// At [batch, head], the int64 number of keys that may be read. The scores of the others are -inf. None for all.
  Value key_count{};
};

struct Anchor {
  Tensor result;  ///< [batch, head, row, column]. It has no formula, and reaches memory only if no epilogue takes it
  std::variant<Product, Attention, QuantisedProduct, Depthwise> work;

  /// Whether it is a product of two operands in memory, which a library could compute.
  [[nodiscard]] bool is_matrix_product() const;
  [[nodiscard]] std::vector<Operand*> operands();
  /// Those that its main loop evaluates.
  [[nodiscard]] std::vector<Value*> formulas();
};

/// What the pass `recognise` tells fusion.
struct Anchors {
  std::vector<Anchor> all;  ///< in the order of their results
  std::set<int> kept;       ///< tensors that must reach memory if anything reads them
  std::set<int> replaced;   ///< tensors that nothing computes any more, and whose positions no kernel forms
  bool convolves = false;   ///< the graft has a convolution, so its tensors keep their channels innermost
};

}  // namespace opgraft::compiler
