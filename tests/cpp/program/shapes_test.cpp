#include "program/shapes.hpp"

#include "program/limits.hpp"
#include "program/sample_programs.hpp"

namespace opgraft::samples {
namespace {

using Shapes = std::vector<Shape>;

/// The sum of `terms` different multiples of the first size.
Expr wide_expression(int terms) {
  std::vector<Expr> sums;
  for (int term = 0; term < terms; ++term) sums.push_back(Expr::axis(0, 0) * term);
  for (std::size_t at = 0; at + 1 < sums.size(); at += 2) sums.push_back(sums[at] + sums[at + 1]);
  return sums.back();
}

auto computing(const Program& program, const Shapes& inputs) {
  return [=] { output_shapes(program, inputs); };
}

TEST(Shapes, OutputsFollowInputs) {
  EXPECT_EQ(output_shapes(everything(), Shapes{{5, 2}, {5}}), (Shapes{{5, 2}}));
  EXPECT_EQ(output_shapes(everything(), Shapes{{0, 2}, {0}}), (Shapes{{0, 2}}));
}

TEST(Shapes, RefusalsSayWhatWasGivenAndExpected) {
  EXPECT_THAT(computing(increment(), {}), FailsWith("given 0 inputs", "takes 1"));
  EXPECT_THAT(computing(increment(), {{4}}), FailsWith("'x' has rank 1", "rank 2"));
  EXPECT_THAT(computing(increment(), {{4, 3}}), FailsWith("'x' has shape [4, 3]", "[?, 2]", "axis 1 must be 2"));
  EXPECT_THAT(computing(increment(), {{-4, 2}}), FailsWith("negative size -4"));
  EXPECT_THAT(computing(everything(), {{5, 2}, {6}}), FailsWith("rows are 5 and 6"));
}

TEST(Shapes, ImpossibleOutputsAreRefused) {
  Program program = increment();
  EXPECT_THAT(computing(program, {{std::int64_t{1} << 60, 2}}), FailsWith("'y'", "overflows"));
  program.outputs[0].shape[0] = floor_div(8, Expr::axis(0, 0)) - 4;
  EXPECT_THAT(computing(program, {{0, 2}}), FailsWith("divides by zero"));
  EXPECT_THAT(computing(program, {{8, 2}}), FailsWith("axis 0 of output 'y'", "-3"));
}

TEST(Shapes, AConditionComesBeforeTheShapeThatItProtects) {
  Program program = increment();
  program.outputs[0].shape[0] = floor_div(8, Expr::axis(0, 0));
  program.conditions = {{less(0, Expr::axis(0, 0)), {"x is empty"}}};
  EXPECT_THAT(computing(program, {{0, 2}}), FailsWith("x is empty"));
}

TEST(Shapes, AnEmptyOutputMayHaveHugeAxes) {
  Program program = increment();
  program.outputs[0].shape = {Expr::axis(0, 0), Expr::axis(0, 0), 0};
  const std::int64_t huge = std::int64_t{1} << 40;
  EXPECT_EQ(output_shapes(program, Shapes{{huge, 2}}), (Shapes{{huge, huge, 0}}));
}

TEST(Shapes, UsageMakesUpInputs) {
  EXPECT_EQ(input_shapes(everything(), Shape{3}), (Shapes{{6, 2}, {6}}));
  EXPECT_EQ(input_shapes(increment(), {}), (Shapes{{1, 2}}));
  EXPECT_THAT(index_limits(everything(), Shapes{{6, 2}, {6}}), testing::ElementsAre(std::nullopt, 2));
  EXPECT_THAT([] { input_shapes(everything(), {}); }, FailsWith("0 sizes", "has 1"));
  EXPECT_THAT([] { input_shapes(everything(), Shape{-1}); }, FailsWith("negative"));
}

TEST(Shapes, SizesThatShareALargeExpressionAreComputedTogether) {
  Program program = increment();
  program.inputs.assign(kMaxListLength, {"x", DType::Int8, Shape(kMaxRank, kAnySize)});
  const Expr one = min(wide_expression(8000), 1);
  program.usage = {{"n"}, std::vector(kMaxListLength, Usage::Input{std::vector(kMaxRank, one), one})};
  const Shapes shapes = input_shapes(program, Shape{5});  // hours, if each size starts afresh
  EXPECT_EQ(shapes, Shapes(kMaxListLength, Shape(kMaxRank, 1)));
  EXPECT_EQ(index_limits(program, shapes).back(), 1);
}

}  // namespace
}  // namespace opgraft::samples
