#include "program/evaluation.hpp"

#include <limits>
#include <random>

#include "program/sample_programs.hpp"
#include "program/wide_arithmetic.hpp"

namespace opgraft::samples {
namespace {

using Op = Expr::Op;

constexpr std::int64_t kMax = std::numeric_limits<std::int64_t>::max();
constexpr std::int64_t kMin = std::numeric_limits<std::int64_t>::min();

TEST(Evaluation, RandomExpressionsMatchWideArithmeticAcrossTapes) {
  std::mt19937_64 random(3);
  int flawed = 0;
  for (int round = 0; round < 300; ++round) {
    const std::vector<std::int64_t> shape{static_cast<std::int64_t>(random() % 100), std::int64_t{1} << (round % 63)};
    std::vector<std::pair<Expr, Exact>> pool{{Expr::axis(0, 0), shape[0]}, {Expr::axis(0, 1), shape[1]}};
    for (const std::int64_t constant : std::initializer_list<std::int64_t>{kMin, kMax, -7, -1, 0, 1, 3})
      pool.emplace_back(constant, constant);
    while (pool.size() < (round == 0 ? 5000 : 80)) {  // the first is too large for the stack
      const auto op = static_cast<Op>(static_cast<int>(Op::Add) + (random() % 9));
      const auto [a, exact_a] = pool[random() % pool.size()];
      const auto [b, exact_b] = pool[random() % pool.size()];
      pool.emplace_back(Expr::binary(op, a, b), wide_apply(op, exact_a, exact_b));
    }
    std::ranges::shuffle(pool, random);

    ExprTable table;
    Recorder recorder(table);
    std::vector<std::pair<Slot, Tape>> tapes;
    std::size_t recorded = 0;
    for (const auto& entry : pool) {
      const Slot slot = recorder.need(entry.first);
      recorded += tapes.emplace_back(slot, recorder.cut()).second.size();
    }
    EXPECT_EQ(recorded, table.rows().size());

    const std::vector<Tensor> inputs{{DType::Int8, shape, nullptr}};
    Evaluation evaluation(table.rows(), {.inputs = inputs});
    for (std::size_t index = 0; index < pool.size(); ++index) {
      evaluation.run(tapes[index].second);
      const Value value = evaluation.value(tapes[index].first);
      ASSERT_EQ(value.flaw == Flaw::None, pool[index].second.has_value()) << round;
      ASSERT_EQ(value.number, static_cast<std::int64_t>(pool[index].second.value_or(0))) << round;
      if (value.flaw != Flaw::None) ++flawed;
    }
  }
  EXPECT_GT(flawed, 100);
}

TEST(Evaluation, EqualExpressionsShareARow) {
  ExprTable table;
  EXPECT_EQ(table.add(Expr::axis(0, 1) * 4), table.add(Expr::axis(0, 1) * 4));
  EXPECT_EQ(table.rows().size(), 3);
}

}  // namespace
}  // namespace opgraft::samples
