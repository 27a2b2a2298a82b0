// The versions of a depthwise convolution's kernel, by class of sizes.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <numeric>

#include "compiler/anchors/versions.hpp"

namespace opgraft::compiler {
namespace {

constexpr int kThreads = 128;

class DepthwiseWriter {
 public:
  DepthwiseWriter(const AnchoredKernel& kernel, Versions& versions)
      : kernel_(kernel),
        versions_(versions),
        work_(std::get<Depthwise>(kernel.anchor().work)),
        height_(work_.axes[1]),
        width_(work_.axes.back()),
        channels_(kernel.anchor().result.size(kColumnAxis).constant().value_or(1)),
        element_bytes_(size_of(kernel.anchor().result->dtype)) {}

  void add(Effort effort) {
    constexpr int kFewThreads = 100 * 2 * kThreads;  // too few to hide the loads' latency on every multiprocessor
    if (effort == Effort::Scalar) return add_version(1, 1, {1, 1});
    // Wide filters trade lanes for the registers that their taps take.
    const auto lanes = static_cast<int>(std::gcd<std::int64_t>(width_.taps <= 3 ? 4 : 2, channels_));
    const Patch patch = largest_patch(lanes);
    const Index has_few = less(threads(lanes, patch), kFewThreads);
    Substitution at_least([](const Atom& /*size*/) { return std::optional<Index>(1); });
    if (effort == Effort::AllVersions && patch.strip > 2 && at_least(has_few) != 0)
      add_version(has_few, lanes, {patch.lines > 1 ? 2 : 1, 2});
    add_version(1, lanes, patch);
  }

 private:
  /// The pixels of one thread.
  struct Patch {
    int lines, strip;
  };

  /// Whether neighbouring pixels share enough inputs to be taken together.
  static bool shares_inputs(const Depthwise::Axis& axis) { return axis.dilation <= 2 && axis.stride < axis.taps; }

  /// One whose sums take at most 32 registers, and that leaves the fewest pixels idle in a line of known length.
  [[nodiscard]] Patch largest_patch(int lanes) const {
    constexpr int kMostTaps = 81;  // the kernel unrolls over the lines of a patch
    const int lines = shares_inputs(height_) && height_.taps * width_.taps <= kMostTaps ? 2 : 1;
    if (!shares_inputs(width_)) return {lines, 1};
    const int most = lanes <= 2 ? 7 : width_.stride > 1 ? 2 : 4;
    const auto covered = [&](int strip) { return (ceil_div(width_.steps, strip) * strip).constant().value_or(0); };
    int best = most;
    for (int strip = most - 1; strip > most / 2; --strip) {
      if (covered(strip) < covered(best) && 8 * covered(strip) <= 7 * covered(best)) best = strip;
    }
    return {lines, best};
  }

  [[nodiscard]] Index threads(int lanes, Patch patch) const {
    return work_.images * work_.axes[0].steps * ceil_div(height_.steps, patch.lines) *
           ceil_div(width_.steps, patch.strip) * (channels_ / lanes);
  }

  void add_version(Index when, int lanes, Patch patch) {
    constexpr int kCacheLineBytes = 128;
    const std::int64_t chunks = channels_ / lanes;
    // A band of less than two sectors would waste most of each load.
    const std::int64_t divisor = std::gcd<std::int64_t>(chunks, kCacheLineBytes / (lanes * element_bytes_));
    const std::int64_t band = 2 * divisor * lanes * element_bytes_ < kCacheLineBytes ? chunks : divisor;
    versions_.add(when, [&] {
      Lines config{fmt::format("static constexpr int kThreads = {}, kLines = {}, kStrip = {}, kBand = {};", kThreads,
                               patch.lines, patch.strip, band)};
      Lines fields{versions_.pointer_to_runs(work_.image, lanes), versions_.index(work_.image.strides[kBatchAxis]),
                   versions_.index(work_.image.strides[kRowAxis]), versions_.pointer_to_runs(work_.filter, lanes),
                   versions_.index(work_.filter.strides[kRowAxis])};
      for (std::size_t at = 0; at < work_.axes.size(); ++at) {
        const Depthwise::Axis& axis = work_.axes.at(at);
        config.push_back(fmt::format("using {} = og::product::Taps<{}, {}, {}>;",
                                     std::array{"Depth", "Height", "Width"}.at(at), axis.taps, axis.stride,
                                     axis.dilation));
        const Lines sizes{versions_.index(axis.size), versions_.index(axis.before)};
        fields.push_back(fmt::format("{{{}}}", fmt::join(sizes, ", ")));
      }
      for (const Index size : {work_.images, height_.steps, width_.steps}) fields.push_back(versions_.index(size));
      for (const Index size : {work_.axes[0].steps, ceil_div(height_.steps, patch.lines), Index(chunks / band),
                               ceil_div(width_.steps, patch.strip)})
        fields.push_back(versions_.divider(size));
      const std::string epilogue = versions_.epilogue(kernel_.parts.front(), lanes);
      versions_.launch(
          {.label =
               fmt::format("depthwise convolution, {} x {} x {} elements a thread", patch.lines, patch.strip, lanes),
           .entry = "opgraft_depthwise",
           .header = "product/depthwise.cuh",
           .config = std::move(config),
           .body = {fmt::format("og::product::depthwise<Config>({{{}}}, {});", fmt::join(fields, ", "), epilogue)},
           .blocks = ceil_div(threads(lanes, patch), kThreads),
           .threads = kThreads,
           .blocks_per_multiprocessor = patch.lines * patch.strip * lanes < 24 ? 3 : 5});
    });
  }

  const AnchoredKernel& kernel_;
  Versions& versions_;
  const Depthwise& work_;
  const Depthwise::Axis& height_;
  const Depthwise::Axis& width_;
  std::int64_t channels_;
  int element_bytes_;
};

}  // namespace

void add_depthwise_versions(const AnchoredKernel& kernel, Effort effort, Versions& versions) {
  DepthwiseWriter(kernel, versions).add(effort);
}

}  // namespace opgraft::compiler
