#include "hosts/tensorrt/grafts/scratch_bound.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <queue>
#include <utility>

#include "hosts/tensorrt/grafts/interval.hpp"
#include "opgraft/error.hpp"
#include "program/evaluation.hpp"
#include "program/expr_table.hpp"

namespace opgraft::tensorrt {
namespace {

using Op = Expr::Op;
using program::Row;
using program::Slot;

constexpr std::size_t kUnbounded = std::size_t{1} << 62U;
constexpr std::int64_t kNewestArchitecture = 1000;

/// A range for each axis that the scratch depends on.
using Box = std::vector<Interval>;

/// The guards and scratch sizes of a Program, over boxes.
class ScratchFormula {
 public:
  explicit ScratchFormula(const program::Program& program) {
    for (const program::Plan& plan : program.plans) {
      Plan& added = plans_.emplace_back(Plan{table_.add(plan.guard.value_or(1)), {}});
      for (const Expr& bytes : plan.scratch) added.scratch.push_back(table_.add(bytes));
    }
  }

  [[nodiscard]] Box box_of(std::span<const ShapeRange> inputs) const {
    Box box;
    for (const Row& row : table_.rows()) {
      if (row.op != Op::Axis) continue;
      const ShapeRange& input = inputs[static_cast<std::size_t>(row.first)];
      const auto axis = static_cast<std::size_t>(row.second);
      box.push_back({input.least[axis], input.most[axis]});
    }
    return box;
  }

  [[nodiscard]] std::size_t most(const Box& box) const {
    const std::vector<Interval> values = evaluate(box);
    std::size_t most = 0;
    for (const Plan& plan : plans_) {
      // An earlier plan never rules this one out, since the GPU may have no code for it.
      const Interval& guard = values[plan.guard];
      if (guard.least != 0 || guard.most != 0) most = std::max(most, end_of_scratch(plan, values));
    }
    return most;
  }

  /// In proportion to the time of one `most`, and at least to the size of a box.
  [[nodiscard]] std::size_t cost() const {
    std::size_t cost = table_.rows().size();
    for (const Plan& plan : plans_) cost += plan.scratch.size();
    return cost;
  }

 private:
  struct Plan {
    Slot guard;
    std::vector<Slot> scratch;
  };

  static std::size_t end_of_scratch(const Plan& plan, const std::vector<Interval>& values) {
    constexpr auto kAlignment = static_cast<std::size_t>(program::kMaxAlignment);
    std::size_t end = 0;
    for (const Slot slot : plan.scratch) {
      const std::size_t start = (end + kAlignment - 1) / kAlignment * kAlignment;
      end = std::min(start + static_cast<std::size_t>(std::max<std::int64_t>(values[slot].most, 0)), kUnbounded);
    }
    return end;
  }

  static Interval leaf(const Row& row) {
    switch (row.op) {
      case Op::Constant:
        return {row.first, row.first};
      case Op::InputAlignment:
      case Op::OutputAlignment:
        return {1, program::kMaxAlignment};
      case Op::Architecture:
        return {0, kNewestArchitecture};
      case Op::Multiprocessors:
        return {1, kMostMultiprocessors};
      default:
        return {std::numeric_limits<std::int64_t>::min(), std::numeric_limits<std::int64_t>::max()};
    }
  }

  [[nodiscard]] std::vector<Interval> evaluate(const Box& box) const {
    std::vector<Interval> values;
    values.reserve(table_.rows().size());
    auto axis = box.begin();
    for (const Row& row : table_.rows()) {
      if (program::is_binary(row.op)) {
        values.push_back(apply(row.op, values[row.left()], values[row.right()]));
      } else {
        values.push_back(row.op == Op::Axis ? *axis++ : leaf(row));
      }
    }
    return values;
  }

  program::ExprTable table_;
  std::vector<Plan> plans_;
};

double growth(const Interval& axis) {
  return axis.least == axis.most ? 0 : (static_cast<double>(axis.most) + 1) / (static_cast<double>(axis.least) + 1);
}

/// Cuts the axis that grows by the largest factor at its geometric middle. The box is not a point.
std::pair<Box, Box> halve(const Box& box) {
  const auto axis = static_cast<std::size_t>(std::ranges::max_element(box, {}, growth) - box.begin());
  const auto [least, most] = box[axis];
  const double middle = (static_cast<double>(least) + 1) * std::sqrt(growth(box[axis])) - 1;
  const std::int64_t cut = std::clamp(static_cast<std::int64_t>(std::min(middle, 0x1p62)), least, most - 1);
  std::pair halves(box, box);
  halves.first[axis].most = cut;
  halves.second[axis].least = cut + 1;
  return halves;
}

Box corner(Box box) {
  for (Interval& axis : box) axis.least = axis.most;
  return box;
}

}  // namespace

// Intervals overstate a formula that uses an axis twice, and less so on a smaller box. So the box with the highest
// bound is halved until some shape comes close to that bound. Stopping at any time leaves a true one.
std::size_t scratch_bound(const program::Program& program, std::span<const ShapeRange> inputs) {
  constexpr std::size_t kMostCuts = 4096;
  constexpr std::size_t kMostCost = kMostCuts * 2048;  // a huge formula gets fewer cuts, or it could take minutes
  constexpr std::size_t kCloseEnough = 32;             // within one part in this many

  struct Part {
    std::size_t bound;
    Box box;
    bool operator<(const Part& other) const { return bound < other.bound; }
  };
  const ScratchFormula formula(program);
  std::priority_queue<Part> parts;
  std::size_t reached = 0;
  const auto add = [&](const Box& box) {
    reached = std::max(reached, formula.most(corner(box)));
    parts.push({formula.most(box), box});
  };

  add(formula.box_of(inputs));
  const std::size_t most_cuts = std::min(kMostCuts, kMostCost / formula.cost());
  for (std::size_t cuts = 0; cuts < most_cuts && parts.top().bound > reached + reached / kCloseEnough; ++cuts) {
    const auto [lower, upper] = halve(parts.top().box);
    parts.pop();
    add(lower);
    add(upper);
  }
  if (parts.top().bound == kUnbounded) {
    throw Error("its scratch has no bound in 64 bits over this optimisation profile. Lower the profile's maximum");
  }
  return parts.top().bound;
}

}  // namespace opgraft::tensorrt
