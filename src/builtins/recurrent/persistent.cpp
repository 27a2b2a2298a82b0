#include "builtins/recurrent/persistent.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "builtins/expressions.hpp"
#include "builtins/recurrent/placement.hpp"
#include "builtins/recurrent/projection.hpp"

namespace opgraft::builtins::recurrent {
namespace {

using program::Buffer;
using program::Integer;

constexpr int kAmpere = 80;
constexpr int kHopper = 90;
constexpr int kFewWeights = 8192;  // in words
constexpr int kPortableCluster = 8;
constexpr int kTooLargeToShare = 120 << 10;  // bytes of shared memory
constexpr std::int64_t kLargestCount = std::numeric_limits<std::int32_t>::max();

constexpr const char* kRecurrence = R"(
{}
extern "C" __global__ void __launch_bounds__({}, 1)
    {}(OG_RNN_PARAMETERS(Layer), const float* projection, og::rnn::Chunk* history, int per_job) {{
  og::rnn::persist<Layer, Placement>(OG_RNN_TENSORS(Layer), projection, history, per_job);
}}
)";

const char* plan_of(Reach reach) {
  return reach == Reach::Block ? "block" : reach == Reach::Cluster ? "cluster" : "grid";
}

/// A placement's kernel, and how a call's batch is shared among its teams.
class Teams {
 public:
  Teams(const Layer& layer, const Placement& team, ProgramBuilder& builder)
      : layer_(layer), team_(team), builder_(builder), entry_(fmt::format("recurrent_{}", plan_of(team.reach))) {
    module_ = builder.module({"recurrent/persistent.cuh"},
                             device_source(layer) + fmt::format(kRecurrence, team.source(), team.threads(), entry_),
                             {team.reach == Reach::Cluster ? kHopper : kAmpere, false, team.reach == Reach::Block});
    resident_ = multiprocessors();
    if (team.reach == Reach::Block) return;
    const auto blocks = [&](int bytes) {
      return builder.occupancy({module_, entry_, team.threads(), cluster(), bytes});
    };
    // Blocks that share a multiprocessor slow each other down, so each is counted once. Clusters do not fill the GPU,
    // and only blocks too large to share tell how many there is room for.
    resident_ = min(blocks(team.shared_bytes), resident_);
    if (team.reach == Reach::Cluster) {
      const Expr alone = blocks(kTooLargeToShare);
      resident_ = select(less(0, alone), alone, resident_);
    }
    resident_ = floor_div(resident_, team.blocks);
  }

  /// Whether all the work fits on the GPU at once, with at most `sequences` to a team.
  [[nodiscard]] Expr hold_batch(int sequences) const {
    return at_most(ceil_div(layer_.batch, sequences) * layer_.directions(), resident_);
  }

  /// cuBLASLt is optional, so there is a plan with it and one without.
  void add_plans(const Expr& is_wanted, std::vector<program::Plan>& plans) const {
    const Expr serves = all_of({is_wanted, less(0, resident_), can_project(layer_), is_aligned(layer_.r, 16),
                                less(jobs() * team_.blocks, kLargestCount)});
    // Below this, starting the steps early gains more than the library's faster product.
    const Expr is_large =
        less(std::int64_t{1} << (team_.tensor_cores ? 29 : 26), layer_.rows() * layer_.columns() * layer_.input_size);
    plans.push_back(plan(serves * is_large, true));
    plans.push_back(plan(serves, false));
  }

 private:
  [[nodiscard]] int cluster() const { return team_.reach == Reach::Cluster ? team_.blocks : 1; }

  /// The fewest sequences to a job that need no more waves of teams than the most would.
  [[nodiscard]] Expr per_job() const {
    const Expr at_once = max(floor_div(resident_, layer_.directions()), 1);
    const Expr waves = ceil_div(layer_.batch, at_once * team_.sequences);
    return ceil_div(layer_.batch, at_once * waves);
  }
  [[nodiscard]] Expr jobs() const { return ceil_div(layer_.batch, per_job()) * layer_.directions(); }

  [[nodiscard]] program::Plan plan(const Expr& guard, bool with_library) const {
    const bool is_grid = team_.reach == Reach::Grid;
    const std::string size = team_.reach == Reach::Block ? "" : fmt::format(" of {}", team_.blocks);
    const std::string label = fmt::format("{}{}, {}{}", plan_of(team_.reach), size,
                                          with_library ? "cuBLASLt" : "own projection", layer_.tf32 ? ", tf32" : "");
    PlanBuilder plan;
    const Buffer projection = add_projection(layer_, with_library ? Product::Library : Product::Own, plan, builder_);

    program::Argument history = Integer{0, 8};
    if (is_grid) {
      const int rounds = layer_.cell == Cell::Gru && !layer_.linear_before_reset ? 2 : 1;
      const Expr bytes =
          layer_.rows() * layer_.directions() * rounds * team_.blocks * team_.units * size_of(layer_.dtype);
      const Buffer states = plan.scratch("every step's states", bytes);
      plan.then({"mark the states as unsent", 1, program::Fill{states, bytes, 0xff}});
      history = states;
    }
    plan.then({"all steps", 1,
               program::Launch{.module = module_,
                               .entry = entry_,
                               .grid = {(is_grid ? min(jobs(), resident_) : jobs()) * team_.blocks, 1, 1},
                               .block = {team_.threads(), 1, 1},
                               .cluster = cluster(),
                               .shared_bytes = team_.shared_bytes,
                               .arguments = layer_.arguments({projection, history, Integer{per_job(), 4}}),
                               .cooperative = is_grid,
                               // The kernel reads the layer's inputs before it waits, and only our
                               // projection is known to start after they are complete.
                               .overlaps = !is_grid && !with_library}});
    return guarded(std::move(plan).finish(label), guard);
  }

  const Layer& layer_;
  Placement team_;
  ProgramBuilder& builder_;
  std::string entry_;
  int module_;
  Expr resident_;  ///< teams that run at once
};

}  // namespace

std::vector<program::Plan> persistent_plans(const Layer& layer, const std::string& forced, ProgramBuilder& builder) {
  const auto allowed = [&](Reach reach) {
    const std::string_view name = plan_of(reach);
    return name.starts_with(forced) || forced.starts_with(name) ? placements(layer, reach) : std::vector<Placement>{};
  };
  const std::vector<Placement> block = allowed(Reach::Block);
  const std::vector<Placement> clusters = allowed(Reach::Cluster);
  const std::vector<Placement> grids = allowed(Reach::Grid);

  std::vector<program::Plan> plans;
  // A team serves if the whole batch runs at once with so many sequences to a team, or any batch if it is the last.
  const auto offer = [&](const Placement& team, bool is_last, int sequences = 0) {
    const Teams teams(layer, team, builder);
    teams.add_plans(is_last ? 1 : teams.hold_batch(sequences), plans);
  };
  const int few = uses_tensor_cores(layer) ? 8 : 2;  // more would make the step much longer

  // With few weights, one block's whole product takes less time than an exchange between blocks.
  if (block.empty() || block.front().registers * block.front().threads() > kFewWeights) {
    const auto portable =
        std::ranges::find_if(clusters, [](const Placement& team) { return team.blocks <= kPortableCluster; });
    for (auto team = clusters.begin(); team != clusters.end(); ++team) {
      const bool is_last = block.empty() && team + 1 == clusters.end();
      if (is_last || team <= portable) offer(*team, is_last, team < portable ? 1 : few);
    }
  }
  if (!block.empty()) {
    offer(block.front(), true);
  } else if (!grids.empty()) {
    if (grids.size() > 1) offer(grids.front(), false, few);
    offer(grids.back(), true);
  }
  return plans;
}

std::optional<Expr> where_whole_products_win(const Layer& layer) {
  // On an H100 the two draw level near this many multiplications in a step, in every type.
  constexpr std::int64_t kBreakEven = 700'000'000;
  // Smaller layers would need a batch of many thousands.
  if (layer.hidden <= 256) return std::nullopt;
  return less(kBreakEven / layer.gates() / layer.hidden / layer.hidden, layer.batch);
}

}  // namespace opgraft::builtins::recurrent
