#include "compiler/anchors/quantised_versions.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

namespace opgraft::compiler {
namespace {

using Stored = QuantisedProduct::Stored;

constexpr int kPlainTile = 64;
constexpr int kPlainThreads = 256;
constexpr program::Targets kWithMma{.architecture = 80};

/// What the two kinds of product share.
class Writer {
 protected:
  Writer(const AnchoredKernel& kernel, Versions& versions)
      : part(kernel.parts.front()),
        product(std::get<QuantisedProduct>(kernel.anchor().work)),
        versions(versions),
        batches(kernel.anchor().result.size(kBatchAxis)),
        rows(kernel.anchor().result.size(kRowAxis)),
        columns(kernel.anchor().result.size(kColumnAxis)) {}

  [[nodiscard]] Index tiles(int height, int width) const {
    return batches * ceil_div(rows, height) * ceil_div(columns, width);
  }

  std::string strided(const Stored& stored) {
    const Operand& operand = stored.operand;
    const std::string type = type_name(stored.dtype);
    const std::string start = versions.pointer("const " + type, versions.memory(operand.tensor).buffer);
    // Braces evaluate in order, so equal kernels number their parameters alike.
    const Lines fields{fmt::format("{} + {}", start, versions.index(operand.offset)),
                       versions.index(operand.strides[kBatchAxis]), versions.index(operand.strides[kRowAxis]),
                       versions.index(operand.strides[kColumnAxis])};
    return fmt::format("og::product::Strided<{}, Index>{{{}}}", type, fmt::join(fields, ", "));
  }

  std::string sizes() {
    const Lines all{versions.index(rows), versions.index(columns), versions.index(product.depth)};
    return fmt::format("{}", fmt::join(all, ", "));
  }

  const AnchoredKernel::Part& part;
  const QuantisedProduct& product;
  Versions& versions;
  Index batches, rows, columns;
};

class IntegerWriter : Writer {
 public:
  IntegerWriter(const AnchoredKernel& kernel, Versions& versions) : Writer(kernel, versions) {}

  void add_plain() {
    versions.add(1, [&] {
      versions.launch({.label = "integer product, plain",
                       .entry = "opgraft_product",
                       .header = "quantised/integers.cuh",
                       .config = {order()},
                       .body = call("integers", 1),
                       .blocks = tiles(kPlainTile, kPlainTile),
                       .threads = kPlainThreads});
    });
  }

  void add_mma() {
    constexpr Tiling kSmall{64, 128, 3};
    constexpr Tiling kLarge{128, 64, 4};
    constexpr int kFewTiles = 100;  // too few large ones for one on every multiprocessor
    constexpr int kVector = 16;
    const bool has_runs = product.left.operand.strides[kColumnAxis] == 1 &&
                          product.right.operand.strides[depth_is_inner() ? kRowAxis : kColumnAxis] == 1;
    const Index is_whole = equal(mod(product.depth, kVector), 0) *
                           (depth_is_inner() ? 1 : equal(mod(columns, kVector), 0)) * (has_runs ? 1 : 0);
    const Index is_large = at_most(kFewTiles, tiles(kLarge.side, kLarge.side));
    versions.add(is_whole * is_large, [&] { launch_mma(kLarge, true); });
    versions.add(is_whole, [&] { launch_mma(kSmall, true); });
    if (is_whole != 1) versions.add(1, [&] { launch_mma(kSmall, false); });
  }

 private:
  /// Of a square tile.
  struct Tiling {
    int side, depth, stages;
  };

  void launch_mma(const Tiling& tiling, bool in_vectors) {
    constexpr int kLanes = 4;
    if (in_vectors) {
      versions.require_vectors(product.left.operand);
      versions.require_vectors(product.right.operand);
    }
    const int warp_columns = tiling.side / 32;
    versions.launch(
        {.label = fmt::format("integer product, mma {0} x {0}{1}", tiling.side, in_vectors ? "" : ", ragged"),
         .entry = "opgraft_product",
         .header = "quantised/integers_with_mma.cuh",
         .config = {fmt::format("static constexpr int kRows = {0}, kColumns = {0}, kDepth = {1}, kStages = {2};",
                                tiling.side, tiling.depth, tiling.stages),
                    fmt::format("static constexpr int kWarpRows = 2, kWarpColumns = {};", warp_columns),
                    fmt::format("static constexpr bool kInVectors = {};", in_vectors), order()},
         .body = call("integers_with_mma", in_vectors && mod(columns, kLanes) == 0 ? kLanes : 1),
         .blocks = tiles(tiling.side, tiling.side),
         .threads = 2 * 32 * warp_columns,
         .shared_bytes = std::int64_t{2} * tiling.stages * tiling.side * tiling.depth,
         .blocks_per_multiprocessor = 2,
         .targets = kWithMma});
  }

  [[nodiscard]] bool depth_is_inner() const { return product.right.operand.strides[kColumnAxis] != 1; }
  [[nodiscard]] std::string order() const {
    return fmt::format("static constexpr bool kDepthIsInnerInB = {};", depth_is_inner());
  }

  std::string zero_point(const QuantisedProduct::ZeroPoint& zero) {
    return zero.stored ? strided(*zero.stored) : fmt::format("og::quantised::Fixed<{}>{{}}", zero.fixed);
  }

  Lines call(const char* function, int lanes) {
    return {
        fmt::format("const auto a = {};", strided(product.left)),
        fmt::format("const auto b = {};", strided(product.right)),
        fmt::format("auto a_zero = {};", zero_point(product.left_zero)),
        fmt::format("auto b_zero = {};", zero_point(product.right_zero)),
        fmt::format("const og::quantised::Integers<{}, {}, decltype(a_zero), decltype(b_zero), Index> operands{{{}, "
                    "a, b, a_zero, b_zero}};",
                    type_name(product.left.dtype), type_name(product.right.dtype), sizes()),
        fmt::format("og::quantised::{}<Config>(operands, {});", function, versions.epilogue(part, lanes))};
  }
};

class PackedWriter : Writer {
 public:
  PackedWriter(const AnchoredKernel& kernel, const QuantisedProduct::Blocks& blocks, Versions& versions)
      : Writer(kernel, versions), blocks_(blocks) {}

  void add_plain() {
    versions.add(at_most(rows, kFewRows), [&] { launch_few_rows(false); });
    versions.add(1, [&] {
      versions.launch({.label = label("plain"),
                       .entry = "opgraft_product",
                       .header = "quantised/packed_in_tiles.cuh",
                       .config = config(fmt::format("static constexpr int kRows = {0}, kColumns = {0};", kPlainTile)),
                       .body = call("packed_in_tiles", 1),
                       .blocks = tiles(kPlainTile, kPlainTile),
                       .threads = kPlainThreads});
    });
  }

  void add_in_vectors() {
    constexpr int kRun = 32;
    const Operand& codes = product.right.operand;
    const std::int64_t run_bytes = std::min(kRun * blocks_.bits / 8, 16);
    const Index is_whole = equal(mod(product.depth, kRun), 0) * equal(mod(codes.offset, run_bytes), 0) *
                           equal(mod(codes.strides[kRowAxis], run_bytes), 0);
    if (is_half(product.left.dtype) && mod(columns, kLanes) == 0) {
      const std::vector<Tiling> all = tilings();
      for (const Tiling& tiling : all)
        versions.add(is_whole * (&tiling == &all.back() ? 1 : at_most(rows, tiling.rows)),
                     [&] { launch_mma(fitted(tiling)); });
    } else {
      versions.add(is_whole * at_most(rows, kFewRows), [&] { launch_few_rows(true); });
    }
  }

 private:
  static constexpr int kFewRows = 16;
  static constexpr int kLanes = 8;

  /// The fields are those of kernels/quantised/packed_with_mma.cuh. Each fits the 99 KB that all GPUs from sm_80 allow.
  struct Tiling {
    int rows, warp_columns, warp_depth, ahead;

    static constexpr int kStages = 3;
    [[nodiscard]] int width() const { return 32 * warp_columns; }
    [[nodiscard]] int threads() const { return width() * warp_depth; }
    [[nodiscard]] int shared_bytes() const { return rows * warp_depth * std::max(256 * kStages, 4 * (width() + 4)); }
  };

  /// From few rows to many. With few columns, more warps share each sum, so that every multiprocessor has work.
  [[nodiscard]] std::vector<Tiling> tilings() const {
    constexpr int kManyColumns = 64 * 100;
    if (at_most(kManyColumns, columns) == 1) return {{8, 1, 4, 2}, {16, 2, 4, 1}, {32, 2, 4, 1}, {64, 2, 2, 1}};
    return {{8, 1, 8, 2}, {16, 1, 8, 2}, {32, 1, 4, 2}};
  }

  /// With no warp that a short sum would leave idle, and no more codes on their way than the registers hold.
  [[nodiscard]] Tiling fitted(Tiling tiling) const {
    while (tiling.warp_depth > 1 && at_most(product.depth, 64 * tiling.warp_depth) == 1) tiling.warp_depth /= 2;
    if (blocks_.bits > 4 || product.right_zero.stored) tiling.ahead = 1;
    return tiling;
  }

  void require_vectors() {
    versions.require_vectors(product.left.operand);
    versions.require_vectors(product.right.operand);
  }

  void launch_few_rows(bool in_vectors) {
    if (in_vectors) require_vectors();
    versions.launch({.label = label(in_vectors ? "few rows" : "few rows, plain"),
                     .entry = "opgraft_product",
                     .header = "quantised/packed.cuh",
                     .config = config(fmt::format("static constexpr bool kInVectors = {};", in_vectors)),
                     .body = call("packed_few_rows", 1),
                     .blocks = tiles(4, 16),
                     .threads = 128});
  }

  void launch_mma(const Tiling& tiling) {
    require_vectors();
    const int width = tiling.width();
    const int bytes = tiling.shared_bytes();
    const std::optional<Stored>& zeros = product.right_zero.stored;
    const bool are_constant = versions.is_weight(product.right.operand) && versions.is_weight(blocks_.scales.operand) &&
                              (!zeros || versions.is_weight(zeros->operand));
    Lines body = call("packed_with_mma", kLanes);
    body.push_back(fmt::format("static_assert(og::quantised::kPackedSharedBytes<Config> <= {});", bytes));
    Lines own = config(fmt::format("static constexpr int kRows = {}, kWarpColumns = {}, kWarpDepth = {};", tiling.rows,
                                   tiling.warp_columns, tiling.warp_depth));
    own.push_back(fmt::format("static constexpr int kStages = {}, kAhead = {};", Tiling::kStages, tiling.ahead));
    own.push_back(fmt::format("static constexpr bool kWeightsAreConstant = {};", are_constant));
    versions.launch({.label = label(fmt::format("mma {} x {}", tiling.rows, width)),
                     .entry = "opgraft_product",
                     .header = "quantised/packed_with_mma.cuh",
                     .config = std::move(own),
                     .body = std::move(body),
                     .blocks = tiles(tiling.rows, width),
                     .threads = tiling.threads(),
                     .shared_bytes = bytes,
                     .blocks_per_multiprocessor = tiling.rows <= kFewRows ? std::min(512 / tiling.threads(), 4) : 2,
                     .targets = kWithMma});
  }

  [[nodiscard]] std::string label(const std::string& version) const {
    return fmt::format("product with {}-bit weights, {}", blocks_.bits, version);
  }

  [[nodiscard]] Lines config(const std::string& own) const {
    const std::optional<Stored>& zeros = product.right_zero.stored;
    const char* stored_kind = zeros && is_float(zeros->dtype) ? "Real" : "Packed";
    return {fmt::format("using Zero = {};", type_name(zeros ? zeros->dtype : DType::UInt8)),
            fmt::format("static constexpr auto kZeros = og::quantised::Zeros::{};", zeros ? stored_kind : "Middle"),
            fmt::format("static constexpr int kBits = {}, kBlock = {};", blocks_.bits, blocks_.steps), own};
  }

  Lines call(const char* function, int lanes) {
    const std::optional<Stored>& zeros = product.right_zero.stored;
    const Lines weights{strided(product.right), strided(blocks_.scales), zeros ? strided(*zeros) : "{}"};
    return {fmt::format("const og::quantised::Weights<Config> weights{{{}}};", fmt::join(weights, ", ")),
            fmt::format("const auto a = {};", strided(product.left)),
            fmt::format("const og::quantised::PackedProduct<Config> operands{{{}, a, weights}};", sizes()),
            fmt::format("og::quantised::{}(operands, {});", function, versions.epilogue(part, lanes))};
  }

  const QuantisedProduct::Blocks& blocks_;
};

}  // namespace

KernelVersions quantised_versions(const AnchoredKernel& kernel, Tier tier, AnchorContext& context) {
  const auto& product = std::get<QuantisedProduct>(kernel.anchor().work);
  Versions versions(context, product.left.dtype);
  if (product.blocks) {
    PackedWriter writer(kernel, *product.blocks, versions);
    tier == Tier::Plain ? writer.add_plain() : writer.add_in_vectors();
  } else {
    IntegerWriter writer(kernel, versions);
    tier == Tier::Plain ? writer.add_plain() : writer.add_mma();
  }
  return std::move(versions).finish();
}

}  // namespace opgraft::compiler
