#include "compiler/anchors/product_tiling.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace opgraft::compiler {
namespace {

/// Classes for the first samples, and the sum of the logarithms of their times.
struct Partition {
  double cost = std::numeric_limits<double>::infinity();
  std::vector<TilingClass> classes;
};

}  // namespace

std::vector<TilingClass> choose_tilings(const std::vector<ProductSizes>& samples) {
  // A tiling is the best over about a factor of four in rows. A free length spans many more of those than a free batch.
  const double span = static_cast<double>(samples.back().all_rows()) / static_cast<double>(samples.front().all_rows());
  const int most_classes = std::max(4, static_cast<int>(std::ceil(std::log2(span) / 2)));
  constexpr double kCostOfClass = 0.1;  // its time to compile, and its room in the file
  const std::vector<WgmmaTiling> tilings = possible_tilings(samples.front());
  std::vector<std::vector<double>> costs;  // by tiling and sample
  for (const WgmmaTiling& tiling : tilings) {
    std::vector<double>& own = costs.emplace_back();
    // The least size, such as a batch of one, is also the commonest.
    for (const ProductSizes& sizes : samples)
      own.push_back((own.empty() ? 3 : 1) * std::log(estimate_time(tiling, sizes)));
  }
  std::vector<Partition> best(samples.size() + 1);
  best[0].cost = 0;
  for (int round = 0; round < most_classes; ++round) {
    const std::vector<Partition> fewer = best;
    for (std::size_t at = 0; at < tilings.size(); ++at) {
      for (std::size_t first = 0; first < samples.size(); ++first) {
        double cost = fewer[first].cost + kCostOfClass;
        for (std::size_t last = first; last < samples.size(); ++last) {
          cost += costs[at][last];
          if (cost >= best[last + 1].cost) continue;
          best[last + 1] = {cost, fewer[first].classes};
          best[last + 1].classes.push_back({tilings[at], samples[last].all_rows()});
        }
      }
    }
  }
  return best.back().classes;
}

}  // namespace opgraft::compiler
