#include "compiler/anchors/product_tiling.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace opgraft::compiler {
namespace {

constexpr int kSharedBytes = 227 << 10;
constexpr int kBarrierBytes = 512;
constexpr int kPatchRows = 16;
constexpr int kPatchColumns = 32;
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
// clang-format on

int ceil_div(int a, int b) { return (a + b - 1) / b; }
double pieces(double whole, double piece) { return std::ceil(whole / piece); }

int stage_bytes(const WgmmaTiling& tiling) {
  return (tiling.rows / WgmmaTiling::kGroupRows * tiling.box_rows + tiling.width) * WgmmaTiling::kDepth * 2;
}

int patch_bytes(const WgmmaTiling& tiling, int streams) {
  const int rows = tiling.rows / WgmmaTiling::kGroupRows * tiling.box_rows;
  const int in_tile = rows / kPatchRows * (tiling.width / streams / kPatchColumns);
  const int patches =
      tiling.split > 1 ? ceil_div(in_tile, tiling.split) * tiling.split * streams : 4 * tiling.teams * tiling.groups;
  return patches * kPatchRows * kPatchColumns * 4;
}

/// In microseconds.
class Estimate {
 public:
  Estimate(const WgmmaTiling& tiling, const ProductSizes& sizes)
      : tiling_(tiling),
        sizes_(sizes),
        steps_(pieces(pieces(static_cast<double>(sizes.depth), WgmmaTiling::kDepth), tiling.split)) {
    double across = 0;
    for (const std::int64_t columns : sizes.columns) {
      across += pieces(static_cast<double>(columns * sizes.streams), tiling.width);
      weight_bytes_ += 2.0 * static_cast<double>(columns * sizes.streams) * static_cast<double>(sizes.depth);
    }
    blocks_ = static_cast<double>(sizes.batches) * pieces(static_cast<double>(sizes.rows), tiling.unit_rows()) *
              across * tiling.split;
  }

  [[nodiscard]] double time() const {
    if (tiling_.width % (std::max(kPatchColumns, sizes_.interleave) * sizes_.streams) != 0) return kNever;
    if (spills() || (sizes_.gathers && (tiling_.box_rows < WgmmaTiling::kGroupRows || tiling_.width == 192)))
      return kNever;
    if (tiling_.box_rows < WgmmaTiling::kGroupRows && sizes_.all_rows() > tiling_.box_rows) return kNever;
    const double work = tiling_.teams == 1 ? alone() : in_turns();
    const auto missing =
        static_cast<double>(std::max<std::int64_t>(tiling_.groups * tiling_.box_rows - sizes_.rows, 0));
    return kLaunch + waves() * steps_ * missing * kPerMissingRow + std::max(work, streaming()) +
           std::min(work, streaming()) / 8;
  }

 private:
  static constexpr double kMultiprocessors = 132;
  static constexpr double kInLargeClusters = 112;  ///< the others are left over in their groups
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

  [[nodiscard]] double waves() const {
    return pieces(blocks_, tiling_.split > 2 ? kInLargeClusters : kMultiprocessors);
  }

  [[nodiscard]] bool spills() const {
    constexpr int kFewLoads = 6;
    const bool is_tight = tiling_.teams == 2 && tiling_.width > (tiling_.groups == 1 ? 128 : 64);
    return is_tight && sizes_.loaded_registers > kFewLoads;
  }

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
  double blocks_ = 0;
  double weight_bytes_ = 0;
};

/// Classes for the first samples, and the sum of the logarithms of their times.
struct Partition {
  double cost = kNever;
  std::vector<TilingClass> classes;
};

}  // namespace

int WgmmaTiling::box_columns(int streams, int interleave) const {
  return interleave > 0 || width / streams % 64 == 0 ? 64 : 32;
}

int WgmmaTiling::threads() const { return 128 * (teams * groups + 1); }

int WgmmaTiling::stages(int streams) const {
  return std::min(16, (kSharedBytes - kBarrierBytes - patch_bytes(*this, streams)) / stage_bytes(*this));
}

int WgmmaTiling::shared_bytes(int streams) const {
  return stages(streams) * stage_bytes(*this) + patch_bytes(*this, streams) + kBarrierBytes;
}

std::vector<TilingClass> choose_tilings(const std::vector<ProductSizes>& samples) {
  // A tiling is the best over about a factor of four in rows. A free length spans many more of those than a free batch.
  const double span = static_cast<double>(samples.back().all_rows()) / static_cast<double>(samples.front().all_rows());
  const int most_classes = std::max(4, static_cast<int>(std::ceil(std::log2(span) / 2)));
  constexpr double kCostOfClass = 0.1;  // its time to compile, and its room in the file
  std::vector<Partition> best(samples.size() + 1);
  best[0].cost = 0;
  for (int round = 0; round < most_classes; ++round) {
    const std::vector<Partition> fewer = best;
    for (const WgmmaTiling& tiling : kTilings) {
      for (std::size_t first = 0; first < samples.size(); ++first) {
        double cost = fewer[first].cost + kCostOfClass;
        for (std::size_t last = first; last < samples.size(); ++last) {
          // The least size, such as a batch of one, is also the commonest.
          cost += (last == 0 ? 3 : 1) * std::log(Estimate(tiling, samples[last]).time());
          if (cost >= best[last + 1].cost) continue;
          best[last + 1] = {cost, fewer[first].classes};
          best[last + 1].classes.push_back({tiling, samples[last].all_rows()});
        }
      }
    }
  }
  return best.back().classes;
}

}  // namespace opgraft::compiler
