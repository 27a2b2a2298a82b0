// The index algebra against plain integer arithmetic, on seeded random expressions.
#include "compiler/ir/algebra.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>

#include "compiler/ir/arena.hpp"

namespace opgraft::compiler {
namespace {

using Assignment = std::map<const Atom*, std::int64_t>;

std::int64_t floored(std::int64_t a, std::int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

/// Shares nothing with the simplifier.
std::int64_t evaluate(Index index, const Assignment& at) {
  std::int64_t total = 0;
  for (const Term& term : index.terms()) {
    std::int64_t product = term.coefficient;
    for (const Atom* atom : term.factors) {
      if (atom->is_leaf()) {
        product *= at.at(atom);
        continue;
      }
      const std::int64_t a = evaluate(atom->a, at);
      const std::int64_t b = evaluate(atom->b, at);
      if (atom->kind == Atom::Kind::Div) product *= floored(a, b);
      if (atom->kind == Atom::Kind::Mod) product *= a - b * floored(a, b);
      if (atom->kind == Atom::Kind::Min) product *= std::min(a, b);
      if (atom->kind == Atom::Kind::Max) product *= std::max(a, b);
      if (atom->kind == Atom::Kind::Positive) product *= a > 0 ? 1 : 0;
      if (atom->kind == Atom::Kind::Zero) product *= a == 0 ? 1 : 0;
    }
    total += product;
  }
  return total;
}

/// Builds random indices, and beside each the number that it must have at one random point.
class Generator {
 public:
  struct Sample {
    Index index;
    std::int64_t number;
  };

  explicit Generator(unsigned seed) : random_(seed) {
    for (int id = 0; id < 3; ++id) at[Index::symbol(id).atom()] = between(1, 9);
    for (const VarId id : {0, 1, 2, kLane}) {
      const Sample extent = id == kLane ? Sample{4, 4} : size();
      const Index var = Index::var(id, extent.index);
      vars_.push_back({var, between(0, extent.number - 1)});
      if (var != 0) at[var.atom()] = vars_.back().number;
    }
  }

  std::int64_t between(std::int64_t low, std::int64_t high) {
    return std::uniform_int_distribution(low, high)(random_);
  }

  /// At least 1.
  Sample size() {
    Index size = between(0, 1) == 0 ? 1 : between(2, 8);
    for (auto factors = between(0, 2); factors > 0; --factors)
      size = size * Index::symbol(static_cast<int>(between(0, 2)));
    if (between(0, 5) == 0) size = size + between(1, 3);
    return {size, evaluate(size, at)};
  }

  Sample any(int depth) {
    if (depth == 0) return between(0, 3) == 0 ? size() : vars_[between(0, 3)];
    const Sample a = any(depth - 1);
    const Sample b = any(static_cast<int>(between(0, depth - 1)));
    const Sample s = size();
    switch (between(0, 10)) {
      case 0:
        return {a.index - b.index, a.number - b.number};
      case 1:
      case 2:
        return {floor_div(a.index, s.index), floored(a.number, s.number)};
      case 3:
      case 4:
        return {mod(a.index, s.index), a.number - s.number * floored(a.number, s.number)};
      case 5:
        return {min(a.index, b.index), std::min(a.number, b.number)};
      case 6:
        return {max(a.index, b.index), std::max(a.number, b.number)};
      case 7:
        return {less(a.index, b.index) + 2 * negate(equal(a.index, b.index)),
                (a.number < b.number) + 2 * (a.number != b.number)};
      default:
        return {a.index * s.index + b.index, a.number * s.number + b.number};
    }
  }

  Assignment at;

 private:
  std::mt19937 random_;
  std::vector<Sample> vars_;
};

TEST(Algebra, SimplifyingKeepsTheValue) {
  for (unsigned seed = 0; seed < 20000; ++seed) {
    const Arena arena;
    Generator generator(seed);
    const auto [index, number] = generator.any(1 + static_cast<int>(seed % 4));
    ASSERT_EQ(evaluate(index, generator.at), number) << "seed " << seed << ": " << to_string(index);
    ASSERT_TRUE(!is_non_negative(index) || number >= 0) << "seed " << seed << ": " << to_string(index);
  }
}

TEST(Algebra, SubstitutingKeepsTheValue) {
  for (unsigned seed = 0; seed < 5000; ++seed) {
    const Arena arena;
    Generator generator(seed);
    const Index index = generator.any(3).index;
    const Index source = generator.any(2).index;
    const auto replace = [&](const Atom& leaf) {
      return leaf.kind == Atom::Kind::Var && leaf.id == 0 ? std::optional(mod(source, leaf.a)) : std::nullopt;
    };
    Assignment moved = generator.at;
    for (auto& [leaf, number] : moved) number = evaluate(replace(*leaf).value_or(Index(*leaf)), generator.at);
    ASSERT_EQ(evaluate(Substitution(replace)(index), generator.at), evaluate(index, moved)) << "seed " << seed;
  }
}

TEST(Algebra, ReshapingThereAndBackLeavesNoDivision) {
  const Arena arena;
  const Index b = Index::symbol(0);
  const Index s = Index::symbol(1);
  const std::vector<Shape> shapes{{b, s, 384}, {b, s, 12, 32}, {b * s, 384}, {s, 3, b, 128}, {1, 384 * s, b, 1}};
  for (const Shape& from : shapes) {
    const Index offset = linearize(axis_vars(from), from);
    for (const Shape& to : shapes) EXPECT_EQ(to_string(linearize(delinearize(offset, to), to)), to_string(offset));
  }
}

TEST(Algebra, ALaneLeavesDivisionsAndBoundsThatItCannotCross) {
  const Arena arena;
  const Index chunk = Index::var(kChunk, Index::symbol(0));
  const Index lane = Index::var(kLane, 8);
  EXPECT_EQ(floor_div(8 * chunk + lane, 384), floor_div(chunk, 48));
  EXPECT_EQ(mod(8 * chunk + lane, 384), 8 * mod(chunk, 48) + lane);
  EXPECT_EQ(less(8 * chunk + lane, 64), less(chunk, 8));
  EXPECT_NE(less(8 * chunk + lane, 60).vars() & bit(kLane), 0U);
}

}  // namespace
}  // namespace opgraft::compiler
