#include "compiler/anchors/tiling_costs.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

namespace opgraft::compiler {
namespace {

constexpr double kNever = std::numeric_limits<double>::infinity();

// clang-format off
constexpr std::array<WgmmaTiling, 27> kTilings{{
    // Two teams, for many tiles.
    {128, 192, 2, 1}, {128, 128, 2, 1}, {128, 128, 2, 2}, {128, 96, 2, 2}, {128, 64, 2, 2},
    // One team, for about one tile to a multiprocessor.
    {128, 128, 1, 2}, {128, 96, 1, 2},
    {128, 64, 1, 2}, {128, 64, 1, 2, 2}, {128, 64, 1, 2, 4},
    {64, 128, 1, 1}, {64, 128, 1, 1, 2}, {64, 128, 1, 1, 4},
    {64, 64, 1, 1}, {64, 64, 1, 1, 2}, {64, 64, 1, 1, 4},
    {64, 32, 1, 1}, {64, 32, 1, 1, 2}, {64, 32, 1, 1, 4},
    // A few rows, which leave nearly all of the ring to the weights.
    {64, 128, 1, 1, 1, 16}, {64, 128, 1, 1, 2, 16}, {64, 128, 1, 1, 4, 16},
    {64, 64, 1, 1, 1, 16}, {64, 64, 1, 1, 2, 16}, {64, 64, 1, 1, 4, 16},
    {64, 32, 1, 1, 1, 16}, {64, 32, 1, 1, 4, 16},
}};

constexpr std::array<WgmmaTiling, 17> kLayerTilings{{
    {128, 128, 2, 1}, {128, 128, 2, 2}, {128, 96, 2, 2}, {128, 64, 2, 2}, {128, 32, 2, 2}, {256, 32, 2, 2},
    {128, 256, 1, 2}, {128, 128, 1, 2}, {128, 64, 1, 2}, {128, 32, 1, 2}, {64, 128, 1, 1},
    {64, 64, 1, 1}, {64, 64, 1, 1, 2}, {64, 64, 1, 1, 4},
    {64, 32, 1, 1}, {64, 32, 1, 1, 2}, {64, 32, 1, 1, 4},
}};
// clang-format on

double pieces(double whole, double piece) { return std::ceil(whole / piece); }

double all_columns(const ProductSizes& sizes) {
  return static_cast<double>(std::reduce(sizes.columns.begin(), sizes.columns.end()) * sizes.streams);
}

double tiles_across(const WgmmaTiling& tiling, const ProductSizes& sizes) {
  double across = 0;
  for (const std::int64_t columns : sizes.columns)
    across += pieces(static_cast<double>(columns * sizes.streams), tiling.width);
  return across;
}

double blocks_for(const WgmmaTiling& tiling, const ProductSizes& sizes, std::int64_t rows) {
  return static_cast<double>(sizes.batches) * pieces(static_cast<double>(rows), tiling.unit_rows()) *
         tiles_across(tiling, sizes) * tiling.split;
}

double waves_of(double blocks, const WgmmaTiling& tiling) {
  constexpr double kMultiprocessors = 132;
  constexpr double kInLargeClusters = 112;  // the others are left over in their groups
  return pieces(blocks, tiling.split > 2 ? kInLargeClusters : kMultiprocessors);
}

double steps_of(const WgmmaTiling& tiling, const ProductSizes& sizes) {
  return pieces(static_cast<double>(sizes.depth), tiling.depth * tiling.taps);
}

/// For long sums, which the tensor cores or the weights bound.
class ProductCost {
 public:
  ProductCost(const WgmmaTiling& tiling, const ProductSizes& sizes)
      : tiling_(tiling),
        sizes_(sizes),
        steps_(pieces(pieces(static_cast<double>(sizes.depth), tiling.depth), tiling.split)),
        blocks_(blocks_for(tiling, sizes, sizes.rows)),
        weight_bytes_(2 * all_columns(sizes) * static_cast<double>(sizes.depth)) {}

  [[nodiscard]] double time() const {
    if (tiling_.box_rows < WgmmaTiling::kGroupRows && sizes_.all_rows() > tiling_.box_rows) return kNever;
    const double work = tiling_.teams == 1 ? alone() : in_turns();
    const auto missing =
        static_cast<double>(std::max<std::int64_t>(tiling_.groups * tiling_.box_rows - sizes_.rows, 0));
    return kLaunch + waves() * steps_ * missing * kPerMissingRow + std::max(work, streaming()) +
           std::min(work, streaming()) / 8;
  }

 private:
  static constexpr double kLaunch = 1.7;
  static constexpr double kPerSum = 0.15 / (128 * 64);  ///< of one step, on the tensor cores
  static constexpr double kPerLine = 0.105 / 128;       ///< of one step, from L2
  static constexpr double kPerColumn = 0.6 / 64;        ///< of the epilogue, for one warpgroup
  static constexpr double kPerSentSum = 1.1 / (128 * 64);
  static constexpr double kPerTile = 0.3;
  static constexpr double kPerWave = 0.7;
  static constexpr double kCrowding = 1.2;              ///< when every multiprocessor reads from L2
  static constexpr double kPerMissingRow = 0.035 / 64;  ///< of one step: the copy engine is slow to give zeros
  static constexpr double kExchange = 0.3;
  static constexpr double kMemoryRate = 3e6;
  static constexpr double kBlockRate = 5.5e4;

  [[nodiscard]] double waves() const { return waves_of(blocks_, tiling_); }

  /// Boxes of 32 columns take as long as those of 64.
  [[nodiscard]] int lines_of_b() const {
    return tiling_.width * 64 / tiling_.box_columns(sizes_.streams, sizes_.interleave);
  }

  [[nodiscard]] double step() const {
    return std::max(kPerSum * tiling_.unit_rows() * tiling_.width,
                    kPerLine * (tiling_.groups * tiling_.box_rows + lines_of_b()));
  }

  [[nodiscard]] double epilogue() const { return kPerColumn * tiling_.width * (tiling_.groups == 1 ? 1 : 1.7); }

  [[nodiscard]] double alone() const {
    const double sent = tiling_.groups * tiling_.box_rows * tiling_.width;
    const double exchange = tiling_.split > 1 ? kExchange + kPerSentSum * sent : 0;
    return waves() * (steps_ * step() * (waves() > 1 ? kCrowding : 1) + exchange + epilogue()) +
           (waves() - 1) * kPerWave;
  }

  [[nodiscard]] double in_turns() const {
    // At full load the GPU's power is the limit, and wider tiles take less for each sum.
    const double narrowness = (2600.0 / (tiling_.width * tiling_.width) - 0.07) * (steps_ <= 16 ? 1.2 : 0.4);
    const double power = 1 + narrowness + (lines_of_b() > tiling_.width ? 0.2 : 0);
    const double loads = kPerLine * (tiling_.rows + tiling_.width) * tiling_.unit_rows() / tiling_.rows;
    const double sums = steps_ * std::max(kPerSum * tiling_.unit_rows() * tiling_.width * power, loads);
    const double last = epilogue() * std::min<double>(waves(), tiling_.groups == 1 ? 2 : 1);
    return 0.5 + waves() * std::max(sums, epilogue() + kPerTile) + last;
  }

  /// Each weight comes from memory once.
  [[nodiscard]] double streaming() const {
    return weight_bytes_ / std::min(kMemoryRate, blocks_ * kBlockRate * tiling_.width / lines_of_b());
  }

  const WgmmaTiling& tiling_;
  const ProductSizes& sizes_;
  double steps_;
  double blocks_;
  double weight_bytes_;
};

/// Work that overlaps takes a little longer than its longest part.
template <class... Times>
double overlapped(Times... times) {
  return std::pow((std::pow(times, 4) + ...), 0.25);
}

/// For short sums and gathered windows, which shared memory, the overhead of a tile or the results bound.
double layer_cost(const WgmmaTiling& tiling, const ProductSizes& sizes, const ProductSizes::Layer& layer) {
  constexpr double kLaunch = 2.2;
  constexpr double kPerSum = 2.1e-5;       // of 64 steps
  constexpr double kPerSharedLine = 5e-4;  // of 128 bytes, which a gather moves twice
  constexpr double kPerFetchedLine = 1.1e-3;
  constexpr double kPerSampledLine = 0.015;
  constexpr double kPerStage = 0.16;
  constexpr double kPerTile = 0.47;
  constexpr double kPerGatheredTile = 0.38;
  constexpr double kPerColumn = 0.006;
  constexpr double kPerSentSum = 1.35e-4;
  constexpr double kPerWave = 0.19;
  constexpr double kFirstTurn = 0.4;
  constexpr double kMemoryRate = 3.5e6;

  // All is for one unit of rows.
  const double unit = tiling.unit_rows();
  const double share = unit / tiling.rows;
  const double deep = tiling.taps * tiling.depth / 64.0;
  const double lines_of_a = (tiling.rows + tiling.halo()) * share * tiling.depth / 64;
  const double lines_of_b = tiling.slots > 0 ? 0 : tiling.width * share * deep;
  const double shared_lines =
      tiling.groups * (64 + tiling.width) * deep + lines_of_a * (layer.gathers ? 2 : 1) + lines_of_b;
  const double stage = overlapped(kPerSum * unit * tiling.width * deep, kPerSharedLine * shared_lines,
                                  (layer.samples ? kPerSampledLine : kPerFetchedLine) * lines_of_a, kPerStage * share);
  const double loop =
      pieces(steps_of(tiling, sizes), tiling.split) * stage + (layer.gathers ? kPerGatheredTile * share : 0);
  const double epilogue = kPerColumn * tiling.width + (tiling.split > 1 ? kPerSentSum * unit * tiling.width : 0);
  const double waves = waves_of(blocks_for(tiling, sizes, tiling.taps > 1 ? layer.line_rows : sizes.rows), tiling);
  const double work = tiling.teams == 1 ? waves * (loop + epilogue) + (waves - 1) * kPerWave
                                        : kFirstTurn + waves * overlapped(loop, kPerTile * share) +
                                              epilogue * std::min<double>(waves, 3 - tiling.groups);
  // Windows overlap, so their image is about as large as the result.
  const auto depth = static_cast<double>(sizes.depth);
  const double columns = all_columns(sizes);
  const double row = columns + (layer.gathers ? std::min(depth, columns) : depth);
  return kLaunch + overlapped(work, 2 * (static_cast<double>(sizes.all_rows()) * row + columns * depth) / kMemoryRate);
}

bool takes_layer_cost(const ProductSizes& sizes) {
  constexpr std::int64_t kLongSum = 512;
  return sizes.layer && (sizes.layer->gathers || sizes.depth < kLongSum);
}

bool suits(const WgmmaTiling& tiling, const ProductSizes& sizes) {
  constexpr int kFewLoads = 6;
  constexpr int kMostPasses = 10;  // each takes three registers
  const bool is_tight = tiling.teams * tiling.width > (tiling.groups == 1 ? 256 : 128);
  return tiling.width % (std::max(WgmmaTiling::kPatchColumns, sizes.interleave) * sizes.streams) == 0 &&
         !(is_tight && sizes.loaded_registers > kFewLoads) && tiling.stages(sizes.streams) >= 3 &&
         !(tiling.gatherers > 0 && tiling.passes() > kMostPasses);
}

WgmmaTiling with_shared_memory(WgmmaTiling tiling, const ProductSizes& sizes, const ProductSizes::Layer& layer) {
  constexpr int kResidentBytes = 80 << 10;
  constexpr int kBesideNextKernel = 110;  // which can then load its weights while this one runs
  constexpr int kBesideL1 = 163;          // through which samples and a picture's few channels come
  const int slots = kResidentBytes / tiling.slot_bytes();
  const double needed = tiles_across(tiling, sizes) * steps_of(tiling, sizes);
  if (tiling.teams == 2 && layer.has_fixed_weights && needed <= slots) {
    // Layers with equal numbers have one source.
    tiling.slots = 2 * needed <= slots ? slots / 2 : slots;
    if (layer.gathers && tiling.taps == 1 && tiling.slots < slots) tiling.most_kilobytes = kBesideL1;
  }
  if (layer.samples) tiling.most_kilobytes = kBesideL1;
  if (tiling.rows == WgmmaTiling::kGroupRows && tiling.width <= 64 && tiling.taps == 1 &&
      tiling.split * tiling.width < 256)
    tiling.most_kilobytes = kBesideNextKernel;
  return tiling;
}

std::vector<WgmmaTiling> layer_tilings(const ProductSizes& sizes, const ProductSizes::Layer& layer) {
  std::vector<WgmmaTiling> all;
  for (WgmmaTiling tiling : kLayerTilings) {
    // Two warpgroups of gatherers leave too few registers for more sums than these.
    if (layer.samples && tiling.width > 128) tiling = {WgmmaTiling::kGroupRows, tiling.width, 1, 1};
    if (layer.samples && tiling.teams > 1) continue;
    tiling.gatherers = layer.samples ? 2 : layer.gathers ? 1 : 0;
    all.push_back(with_shared_memory(tiling, sizes, layer));
    tiling.taps = layer.taps;
    tiling.dilation = layer.dilation;
    for (const int depth : {64, 32}) {
      tiling.depth = depth;
      if (layer.taps > 1 && layer.line_channels % depth == 0 && tiling.split == 1)
        all.push_back(with_shared_memory(tiling, sizes, layer));
    }
  }
  return all;
}

}  // namespace

std::vector<WgmmaTiling> possible_tilings(const ProductSizes& sizes) {
  std::vector all = sizes.layer && takes_layer_cost(sizes) ? layer_tilings(sizes, *sizes.layer)
                                                           : std::vector(kTilings.begin(), kTilings.end());
  std::erase_if(all, [&](const WgmmaTiling& tiling) { return !suits(tiling, sizes); });
  return all;
}

double estimate_time(const WgmmaTiling& tiling, const ProductSizes& sizes) {
  return sizes.layer && takes_layer_cost(sizes) ? layer_cost(tiling, sizes, *sizes.layer)
                                                : ProductCost(tiling, sizes).time();
}

}  // namespace opgraft::compiler
