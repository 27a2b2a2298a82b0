#include "hosts/tensorrt/grafts/scratch_bound.hpp"

#include <gtest/gtest.h>

#include <ctime>
#include <limits>
#include <random>

#include "hosts/tensorrt/grafts/interval.hpp"
#include "opgraft/error.hpp"
#include "program/evaluation.hpp"

namespace opgraft::tensorrt {
namespace {

using Op = Expr::Op;

const Expr kRows = Expr::axis(0, 0);
const Expr kColumns = Expr::axis(0, 1);

std::size_t bound(std::vector<program::Plan> plans, std::int64_t most_rows, std::int64_t most_columns = 1) {
  const std::vector<ShapeRange> inputs{{DType::Float32, {0, 0}, {most_rows, most_columns}}};
  return scratch_bound({.plans = std::move(plans)}, inputs);
}

Op random_operation(std::mt19937& random) {
  return static_cast<Op>(
      std::uniform_int_distribution(static_cast<int>(Op::Add), static_cast<int>(Op::CeilDiv))(random));
}

Expr random_expr(std::mt19937& random, int depth) {
  if (depth > 0)
    return Expr::binary(random_operation(random), random_expr(random, depth - 1), random_expr(random, depth - 1));
  const int choice = std::uniform_int_distribution(-4, 12)(random);
  return choice > 9 ? kRows : choice > 6 ? kColumns : Expr(choice);
}

program::Value evaluate(const Expr::Node& node, std::int64_t rows, std::int64_t columns) {
  if (node.op == Op::Constant) return {node.first, program::Flaw::None};
  if (node.op == Op::Axis) return {node.second == 0 ? rows : columns, program::Flaw::None};
  return program::apply(node.op, evaluate(*node.left, rows, columns), evaluate(*node.right, rows, columns));
}

TEST(Interval, HoldsEveryResultUpToTheLimitsOf64Bits) {
  constexpr std::int64_t kMost = std::numeric_limits<std::int64_t>::max();
  const std::vector<std::int64_t> values{-kMost - 1, -kMost, -(1LL << 32), -7, -1, 0, 1, 2, 7, 1LL << 32, kMost};
  std::mt19937 random(1);
  const auto three_in_order = [&] {
    std::array<std::int64_t, 3> three{};
    for (std::int64_t& value : three) value = values[random() % values.size()];
    std::ranges::sort(three);
    return three;
  };
  for (int trial = 0; trial < 50000; ++trial) {
    const Op op = random_operation(random);
    const auto left = three_in_order();
    const auto right = three_in_order();
    const program::Value value = program::apply(op, {left[1], program::Flaw::None}, {right[1], program::Flaw::None});
    const Interval range = apply(op, Interval{left[0], left[2]}, Interval{right[0], right[2]});
    ASSERT_TRUE(value.flaw != program::Flaw::None || (range.least <= value.number && value.number <= range.most))
        << trial;
  }
}

TEST(ScratchBound, IsTrueAndCloseForRandomFormulas) {
  constexpr std::int64_t kMost = 12;
  std::mt19937 random(2);
  int needing_scratch = 0;
  for (int trial = 0; trial < 500; ++trial) {
    const Expr guard = random_expr(random, 2);
    const Expr bytes = random_expr(random, 3);
    std::int64_t most = 0;
    bool flawed = false;
    for (std::int64_t rows = 0; rows <= kMost; ++rows) {
      for (std::int64_t columns = 0; columns <= kMost; ++columns) {
        const program::Value holds = evaluate(guard.node(), rows, columns);
        const program::Value size = evaluate(bytes.node(), rows, columns);
        if (holds.number != 0) most = std::max(most, size.number);
        flawed = flawed || holds.flaw != program::Flaw::None || size.flaw != program::Flaw::None;
      }
    }
    const auto found = static_cast<std::int64_t>(bound({{.guard = guard, .scratch = {bytes}}}, kMost, kMost));
    ASSERT_GE(found, most) << trial;
    ASSERT_TRUE(flawed || found <= most + most / 32) << trial;
    needing_scratch += most > 0 ? 1 : 0;
  }
  EXPECT_GT(needing_scratch, 100);
}

TEST(ScratchBound, FindsAPlanThatOnlyOneSizeChooses) {
  EXPECT_EQ(bound({{.guard = equal(kRows, 77777), .scratch = {kRows * 1000}}, {.scratch = {kRows}}}, 1 << 20),
            77777000);
}

TEST(ScratchBound, CountsPlansAfterOneThatTheGpuMayHaveNoCodeFor) {
  EXPECT_EQ(bound({{.scratch = {8}}, {.scratch = {1, 100}}}, 5), 256 + 100);
}

TEST(ScratchBound, CoversEveryAlignmentArchitectureAndGpuSize) {
  const Expr guard = less(Expr::leaf(Op::InputAlignment), 16) * equal(Expr::leaf(Op::Architecture), 120);
  EXPECT_EQ(bound({{.guard = guard, .scratch = {Expr::leaf(Op::Multiprocessors) * 4}}}, 5), kMostMultiprocessors * 4);
}

TEST(ScratchBound, StaysSmallWhenFewRowsAreSplitOverManyBlocks) {
  const Expr parts = ceil_div(1024, max(kRows, 1));
  const std::size_t bytes = bound({{.guard = less(1, parts), .scratch = {kRows * parts * 4}}}, 1LL << 40);
  EXPECT_GE(bytes, 1023 * 2 * 4);
  EXPECT_LE(bytes, 1023 * 2 * 4 * 33 / 32);
}

TEST(ScratchBound, AHugeFormulaGetsALooserBoundAndNotMinutes) {
  const Expr always_zero = kRows * kColumns - kColumns * kRows;  // which no range can show
  const std::clock_t start = std::clock();
  EXPECT_GT(bound(std::vector(1000, program::Plan{.scratch = std::vector(1000, always_zero)}), 1000, 1000), 0);
  EXPECT_LT(std::clock() - start, 10 * CLOCKS_PER_SEC);
}

TEST(ScratchBound, CountsIn64BitsAndRefusesMore) {
  EXPECT_EQ(bound({{.scratch = {kRows * kColumns * 128}}}, 256, 314721), 256ULL * 314721 * 128);
  EXPECT_THROW(bound({{.scratch = {kRows * kColumns * 128}}}, 1LL << 31, 1LL << 31), Error);
}

}  // namespace
}  // namespace opgraft::tensorrt
