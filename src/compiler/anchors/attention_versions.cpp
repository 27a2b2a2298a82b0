// The versions of an attention's kernel, by class of sizes.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "compiler/anchors/versions.hpp"

namespace opgraft::compiler {
namespace {

constexpr int kStateTile = 64;    ///< as in kernels/attention/problem.cuh
constexpr int kUnitRows = 64;     ///< the queries of one warpgroup
constexpr int kElementBytes = 2;  ///< of a column, of which a float32 takes two
constexpr program::Targets kTensorCores{.architecture = 80};
constexpr program::Targets kHopper{.architecture = 90, .specific = true, .emulator = false};

/// The head sizes that tensor cores can take, with their padding.
struct Heads {
  int key_columns, value_columns;

  [[nodiscard]] int query_bytes() const { return kUnitRows * key_columns * kElementBytes; }
  [[nodiscard]] int stage_bytes(int keys) const { return keys * (key_columns + value_columns) * kElementBytes; }
  /// Larger heads take more registers and shared memory, so less else fits.
  [[nodiscard]] int by_size(int up_to_64, int up_to_128, int larger) const {
    const int columns = std::max(key_columns, value_columns);
    if (columns <= 64) return up_to_64;
    return columns <= 128 ? up_to_128 : larger;
  }
};

std::optional<Heads> heads_of(const Anchor& anchor) {
  const int halves = size_of(anchor.result->dtype) / kElementBytes;
  const auto padded = [&](Index head_size) {
    const std::int64_t size = head_size.constant().value_or(0);
    return size % 8 != 0 || size * halves > 256 ? 0 : static_cast<int>((size + 15) / 16 * 16) * halves;
  };
  const Heads heads{padded(std::get<Attention>(anchor.work).head_size), padded(anchor.result.size(kColumnAxis))};
  return heads.key_columns > 0 && heads.value_columns > 0 ? std::optional(heads) : std::nullopt;
}

/// A configuration of kernels/attention/hopper_prefill.cuh.
struct HopperTiling {
  const char* name;
  int consumers;
  int blocks_per_multiprocessor = 1;
  bool splits_keys = false;
  int keys = 64, stages = 0, query_stages = 0, shared_bytes = 0;

  [[nodiscard]] int units() const { return splits_keys ? 1 : consumers; }
  [[nodiscard]] int threads() const { return consumers == 1 ? 160 : 128 * (consumers + 1); }

  /// Fills shared memory. A consumer reads two stages at once, so the third is the first that hides a copy.
  [[nodiscard]] HopperTiling fitted(const Heads& heads) const {
    constexpr int kMultiprocessorBytes = 228 << 10;
    constexpr int kReservedBytes = 1 << 10;  // by the driver, for each block
    constexpr int kBookkeepingBytes = 1 << 10;
    constexpr int kLeastStages = 3;
    constexpr int kMostStages = 4;
    const int partial_bytes = splits_keys ? (consumers - 1) * 128 * (2 * heads.value_columns + 16) : 0;
    const int fixed_bytes = kBookkeepingBytes + partial_bytes;
    const int query_bytes = units() * heads.query_bytes();
    const int room = kMultiprocessorBytes / blocks_per_multiprocessor - kReservedBytes - fixed_bytes;
    HopperTiling tiling = *this;
    while (query_bytes + kLeastStages * heads.stage_bytes(tiling.keys) > room) tiling.keys -= 16;
    const int stage_bytes = heads.stage_bytes(tiling.keys);
    tiling.query_stages = !splits_keys && 2 * query_bytes + kLeastStages * stage_bytes <= room ? 2 : 1;
    tiling.stages = std::min((room - tiling.query_stages * query_bytes) / stage_bytes, kMostStages);
    tiling.shared_bytes = fixed_bytes + tiling.query_stages * query_bytes + tiling.stages * stage_bytes;
    return tiling;
  }
};

Lines call_of(const char* function, const Lines& arguments) {
  return {fmt::format("og::attention::{}(\n      {});", function, fmt::join(arguments, ",\n      "))};
}

class AttentionWriter {
 public:
  AttentionWriter(const AnchoredKernel& kernel, Versions& versions)
      : part_(kernel.parts.front()),
        versions_(versions),
        shape_(kernel.anchor().result->shape),
        attention_(std::get<Attention>(kernel.anchor().work)) {
    if (attention_.state) states_ = versions.once(attention_.state.get(), [&] { return sum_up_mask(); });
  }

  void add_plain() {
    versions_.add(1, [&] {
      const Lines arguments{sizes(), operands(false), states(), versions_.score(attention_, 1),
                            versions_.epilogue(part_, 1)};
      versions_.launch({.label = "attention, plain",
                        .entry = "opgraft_attention",
                        .header = "attention/plain.cuh",
                        .config = config(),
                        .body = call_of("plain<Config>", arguments),
                        .blocks = units(),
                        .threads = 256});
    });
  }

  /// For a few queries. Their keys are split among as many blocks as fill the GPU once.
  ///
  /// A block that has a multiprocessor to itself needs twice the warps to keep up with memory. Their stages take more
  /// shared memory than other GPUs have, so only Hopper gets that `is_wide` version.
  void add_decode(const Heads& heads, bool is_wide) {
    constexpr int kStages = 2;
    constexpr int kKeysOfSplit = 256;
    constexpr int kMostSplits = 32;
    const int keys = heads.by_size(32, 16, 16);
    const int warps = heads.by_size(4, 4, 3) * (is_wide ? 2 : 1);
    const Index queries = shape_[kRowAxis];
    const Index streams = matrices() * ceil_div(attention_.group * queries, 16);
    const Index useful = min(ceil_div(attention_.keys, kKeysOfSplit), kMostSplits);
    const Index splits = max(min(floor_div(multiprocessors(), streams), useful), 1);
    const Index suits_width =
        is_wide ? at_most(streams, multiprocessors()) * less(splits * kKeysOfSplit, attention_.keys) : 1;
    const Index rows = shape_[kBatchAxis] * shape_[kHeadAxis] * queries;
    const Lines own_config = config(fmt::format("int kWarps = {}, kKeys = {}, kStages = {}", warps, keys, kStages));
    // With few keys as well, most of a block's warps would have none.
    const Index most_queries = min(max(floor_div(attention_.keys, 8), 4), 16);
    versions_.add(has_keys() * at_most(queries, most_queries) * suits_width, [&] {
      const program::Buffer partials =
          versions_.scratch(less(1, splits) * rows * splits * (4 * shape_[kColumnAxis] + 16));
      const Lines arguments{sizes(),
                            operands(true),
                            states(),
                            versions_.score(attention_, 1),
                            versions_.epilogue(part_, 8),
                            versions_.pointer("void", partials),
                            versions_.index(splits)};
      versions_.launch({.label = is_wide ? "attention, decode, wide" : "attention, decode",
                        .entry = "opgraft_attention",
                        .header = "attention/decode.cuh",
                        .config = own_config,
                        .body = call_of("decode<Config>", arguments),
                        .blocks = streams * splits,
                        .threads = 32 * warps,
                        .shared_bytes = warps * kStages * heads.stage_bytes(keys),
                        .targets = is_wide ? kHopper : kTensorCores});
      if (splits == 1) return;
      constexpr int kMergeThreads = 64;
      const Lines merged{sizes(), versions_.epilogue(part_, 8), versions_.pointer("const void", partials),
                         versions_.index(splits)};
      versions_.launch({.label = "attention, merging the splits",
                        .entry = "opgraft_attention_merge",
                        .header = "attention/decode.cuh",
                        .config = config(fmt::format("auto kZeroRows = og::attention::ZeroRows({})",
                                                     static_cast<int>(attention_.zero_rows))),
                        .body = call_of("merge_splits<Config>", merged),
                        .blocks = less(1, splits) * ceil_div(rows * floor_div(shape_[kColumnAxis], 8), kMergeThreads),
                        .threads = kMergeThreads,
                        .targets = kTensorCores});
    });
  }

  void add_hopper(const Heads& heads) {
    // With fewer units than multiprocessors, the time is the latency of one unit.
    if (heads.by_size(1, 1, 0) == 1) {
      const HopperTiling split{.name = "keys split", .consumers = 2, .splits_keys = true};
      add_hopper(at_most(units(), multiprocessors()) * less(split.keys, attention_.keys), split.fitted(heads), heads);
    }
    // Warpgroups that share their keys are faster by the unit, and more so on long rows, but fill the GPU in larger
    // steps.
    const HopperTiling shared{.name = "keys shared", .consumers = heads.by_size(4, 3, 2)};
    const Index percent = select(less(512, attention_.keys), 75, 90);
    const Index cost = ceil_div(items(shared), multiprocessors()) * shared.consumers * percent;
    const Index has_enough = less(shared.consumers, 2 * units_of_matrix());
    add_hopper(has_enough * at_most(cost, ceil_div(units(), multiprocessors()) * 100), shared.fitted(heads), heads,
               true);
    const HopperTiling alone{
        .name = "one warpgroup", .consumers = 1, .blocks_per_multiprocessor = heads.by_size(3, 2, 1)};
    add_hopper(1, alone.fitted(heads), heads);
  }

  void add_mma(const Heads& heads) {
    // Two tiles of queries to a warp halve the reads of shared memory, which long rows repay.
    if (heads.by_size(1, versions_.is_tf32() ? 1 : 0, 0) == 1)
      add_mma(less(512, min(attention_.keys, shape_[kRowAxis])) * less(4 * multiprocessors(), units()), 2, heads);
    add_mma(1, 1, heads);
  }

 private:
  [[nodiscard]] Index has_keys() const { return less(0, attention_.keys); }
  /// Heads of keys, in all sequences.
  [[nodiscard]] Index matrices() const { return shape_[kBatchAxis] * key_heads(); }
  [[nodiscard]] Index key_heads() const { return floor_div(shape_[kHeadAxis], attention_.group); }
  [[nodiscard]] Index units() const {
    return shape_[kBatchAxis] * shape_[kHeadAxis] * ceil_div(shape_[kRowAxis], kUnitRows);
  }
  [[nodiscard]] Index units_of_matrix() const { return attention_.group * ceil_div(shape_[kRowAxis], kUnitRows); }
  [[nodiscard]] Index items(const HopperTiling& tiling) const {
    return matrices() * ceil_div(units_of_matrix(), tiling.units());
  }

  /// A mask that is summed up is read only in the few tiles that it crosses, but a matrix of biases in all.
  [[nodiscard]] bool loads_every_score() const {
    constexpr VarSet kMatrix = bit(kRowAxis) | bit(kColumnAxis);
    return !attention_.state && std::ranges::any_of(reachable({attention_.score}), [](Value value) {
      return value->kind == ValueNode::Kind::Load && (value->vars & kMatrix) == kMatrix;
    });
  }

  /// A formula reads masks and biases for two keys at once, if their number is even. Where that is open, it takes a
  /// second version, which the `is_main` one is worth, and any other that has a load for every score.
  void add_by_lanes(Index when, bool is_main, const std::function<void(int)>& write) {
    if (attention_.score && (is_main || mod(attention_.keys, 2) == 0 || loads_every_score()))
      versions_.add(has_keys() * when, [&] { write(2); });
    versions_.add(has_keys() * when, [&] { write(1); });
  }

  void add_hopper(Index when, const HopperTiling& tiling, const Heads& heads, bool is_main = false) {
    add_by_lanes(when, is_main, [&](int lanes) {
      const Shape keys{attention_.head_size, attention_.keys, key_heads(), shape_[kBatchAxis]};
      const Shape values{shape_[kColumnAxis], attention_.keys, key_heads(), shape_[kBatchAxis]};
      const Shape queries{attention_.head_size, shape_[kRowAxis], shape_[kHeadAxis], shape_[kBatchAxis]};
      const Lines maps{mapped(attention_.query, queries, kUnitRows, heads.key_columns),
                       mapped(attention_.key, keys, tiling.keys, heads.key_columns),
                       mapped(attention_.value, values, tiling.keys, heads.value_columns)};
      const Lines arguments{sizes(), fmt::format("og::attention::TensorMaps{{{}}}", fmt::join(maps, ", ")), states(),
                            versions_.score(attention_, lanes), versions_.epilogue(part_, 8)};
      Lines own_config =
          config(fmt::format("int kConsumers = {}, kKeys = {}, kStages = {}, kQueryStages = {}, kSharedBytes = {}",
                             tiling.consumers, tiling.keys, tiling.stages, tiling.query_stages, tiling.shared_bytes));
      own_config.push_back(fmt::format("static constexpr bool kSplitsKeys = {};", tiling.splits_keys));
      versions_.launch({.label = fmt::format("attention, wgmma, {}", tiling.name),
                        .entry = "opgraft_attention",
                        .header = "attention/hopper_prefill.cuh",
                        .config = own_config,
                        .body = call_of("with_wgmma<Config>", arguments),
                        .blocks = min(items(tiling), multiprocessors() * tiling.blocks_per_multiprocessor),
                        .threads = tiling.threads(),
                        .shared_bytes = spread_out(tiling),
                        .blocks_per_multiprocessor = tiling.blocks_per_multiprocessor,
                        .targets = kHopper});
    });
  }

  /// Blocks that start early crowd onto the multiprocessors that the kernel ahead leaves first. So where two to each
  /// are enough, they ask for so much shared memory that a third does not fit.
  [[nodiscard]] Index spread_out(const HopperTiling& tiling) const {
    constexpr int kOverAThird = 77 << 10;
    if (tiling.blocks_per_multiprocessor < 3) return tiling.shared_bytes;
    return select(at_most(items(tiling), 2 * multiprocessors()), kOverAThird, tiling.shared_bytes);
  }

  /// A box is one panel of a `SwizzledTile` that is `columns` wide.
  std::string mapped(const Operand& operand, const Shape& sizes, int rows, int columns) {
    const int panel = std::gcd(columns, 64);
    const std::string map = versions_.tensor_map(operand, {kColumnAxis, kRowAxis, kHeadAxis, kBatchAxis}, sizes,
                                                 {panel, rows, 1, 1}, panel * kElementBytes);
    return fmt::format("{{{}, {}, {}}}", map, operand.strides[kBatchAxis] != 0, operand.strides[kHeadAxis] != 0);
  }

  void add_mma(Index when, int row_tiles, const Heads& heads) {
    const int keys = heads.by_size(64, versions_.is_tf32() ? 32 : 64, 32);
    add_by_lanes(when, false, [&](int lanes) {
      const Lines arguments{sizes(), operands(true), states(), versions_.score(attention_, lanes),
                            versions_.epilogue(part_, 8)};
      versions_.launch(
          {.label = fmt::format("attention, mma, {} queries", kUnitRows * row_tiles),
           .entry = "opgraft_attention",
           .header = "attention/mma_prefill.cuh",
           .config = config(fmt::format("int kKeys = {}, kRowTiles = {}", keys, row_tiles)),
           .body = call_of("with_mma<Config>", arguments),
           .blocks = shape_[kBatchAxis] * shape_[kHeadAxis] * ceil_div(shape_[kRowAxis], kUnitRows * row_tiles),
           .threads = 128,
           .shared_bytes = (at_most(attention_.keys, keys) == 1 ? 1 : 2) * heads.stage_bytes(keys),
           .blocks_per_multiprocessor = row_tiles == 1 ? heads.by_size(3, versions_.is_tf32() ? 3 : 2, 1) : 2,
           .targets = kTensorCores});
    });
  }

  /// The size of one of the mask's axes: 1 if it does not vary along it.
  [[nodiscard]] Index of_mask(VarId axis) const { return (attention_.state->vars & bit(axis)) != 0 ? shape_[axis] : 1; }
  [[nodiscard]] Index key_tiles() const { return ceil_div(attention_.keys, kStateTile); }
  [[nodiscard]] Index row_tiles() const { return ceil_div(of_mask(kRowAxis), kStateTile); }

  program::Buffer sum_up_mask() {
    const Index blocks = of_mask(kBatchAxis) * of_mask(kHeadAxis) * row_tiles();
    // A warp takes 8 rows of a tile at a time. Small blocks fill the GPU better where there are many.
    const Index strips = key_tiles() * min(ceil_div(of_mask(kRowAxis), 8), 8);
    const std::int64_t warps = std::clamp<std::int64_t>(ceil_div(strips, 2).constant().value_or(16), 1, 32);
    const program::Buffer table = versions_.scratch(blocks * key_tiles());
    const Lines arguments{versions_.state(attention_, 1), versions_.pointer("og::uint8", table),
                          versions_.index(of_mask(kHeadAxis)), versions_.index(of_mask(kRowAxis)),
                          versions_.index(attention_.keys)};
    versions_.launch({.label = "attention's mask, summed up in tiles",
                      .entry = "opgraft_mask_tiles",
                      .header = "attention/summary.cuh",
                      .body = {fmt::format("og::attention::summarize<Index>({});", fmt::join(arguments, ", "))},
                      .blocks = blocks,
                      .threads = 32 * static_cast<int>(warps)});
    return table;
  }

  /// `constants` declares those of one kernel alone.
  [[nodiscard]] Lines config(const std::string& constants = "") const {
    Lines members{fmt::format("static constexpr int kHeadSize = {}, kValueSize = {};", to_string(attention_.head_size),
                              to_string(shape_[kColumnAxis])),
                  fmt::format("static constexpr bool kHasStates = {};", states_.has_value())};
    if (!constants.empty()) members.push_back(fmt::format("static constexpr {};", constants));
    return members;
  }

  // Braces evaluate in order, so equal kernels number their parameters alike.

  std::string sizes() {
    const Lines fields{versions_.index(shape_[kBatchAxis]), versions_.index(shape_[kHeadAxis]),
                       versions_.index(attention_.group), versions_.index(shape_[kRowAxis]),
                       versions_.index(attention_.keys)};
    return fmt::format("og::attention::Sizes<Index>{{{}}}", fmt::join(fields, ", "));
  }

  std::string operands(bool in_vectors) {
    Lines all;
    for (const Operand* operand : {&attention_.query, &attention_.key, &attention_.value}) {
      Lines fields{versions_.pointer(*operand, in_vectors)};
      for (const Index stride : operand->strides) fields.push_back(versions_.index(stride));
      all.push_back(fmt::format("{{{}}}", fmt::join(fields, ", ")));
    }
    return fmt::format("og::attention::Operands<Config::Element, Index>{{{}}}", fmt::join(all, ", "));
  }

  std::string states() {
    if (!states_) return "og::attention::TileStates<Index>{}";
    const auto stride = [&](VarId axis, Index step) { return versions_.index(of_mask(axis) == 1 ? 0 : step); };
    const Index matrix = row_tiles() * key_tiles();
    const Lines fields{versions_.pointer("const og::uint8", *states_), stride(kBatchAxis, of_mask(kHeadAxis) * matrix),
                       stride(kHeadAxis, matrix), stride(kRowAxis, key_tiles())};
    return fmt::format("og::attention::TileStates<Index>{{{}}}", fmt::join(fields, ", "));
  }

  const AnchoredKernel::Part& part_;
  Versions& versions_;
  Shape shape_;
  const Attention& attention_;
  std::optional<program::Buffer> states_;
};

}  // namespace

void add_attention_versions(const AnchoredKernel& kernel, Tier tier, Versions& versions) {
  AttentionWriter writer(kernel, versions);
  if (tier == Tier::Plain) return writer.add_plain();
  const std::optional<Heads> heads = heads_of(kernel.anchor());
  if (!heads || !(is_half(kernel.anchor().result->dtype) || versions.is_tf32())) return;
  if (tier == Tier::Hopper) writer.add_decode(*heads, true);
  writer.add_decode(*heads, false);
  // The values have their columns innermost, which wgmma cannot take in TF32.
  if (tier == Tier::Hopper && !versions.is_tf32()) return writer.add_hopper(*heads);
  writer.add_mma(*heads);
}

bool heads_suit_tensor_cores(const Anchor& attention) { return heads_of(attention).has_value(); }

}  // namespace opgraft::compiler
