// Expressions, evaluated as in a call and bounded as for TensorRT's workspace, against arithmetic in 128 bits.
#include <fuzzer/FuzzedDataProvider.h>

#include <algorithm>
#include <array>

#include "fuzz/target.hpp"
#include "hosts/tensorrt/grafts/interval.hpp"
#include "program/evaluation.hpp"
#include "program/wide_arithmetic.hpp"

namespace fuzz {

using namespace opgraft;           // NOLINT(google-build-using-namespace)
using namespace opgraft::program;  // NOLINT(google-build-using-namespace)

namespace {

struct Term {
  Expr expr;
  samples::Exact exact;
  tensorrt::Interval range;
  Slot slot = 0;
  Tape tape{};
};

/// Small, or next to a power of two, or anything.
std::int64_t any_number(FuzzedDataProvider& data) {
  const auto kind = data.ConsumeIntegral<std::uint8_t>();
  if (kind < 64) return kind - 32;
  if (kind >= 192) return data.ConsumeIntegral<std::int64_t>();
  const std::uint64_t near = (std::uint64_t{1} << (kind % 64U)) + data.ConsumeIntegralInRange(-1, 1);
  return static_cast<std::int64_t>(kind < 128 ? near : -near);
}

Term next_term(FuzzedDataProvider& data, std::span<const Term> earlier) {
  constexpr auto kConstant = static_cast<int>(Expr::Op::Add) - 1;
  const int choice = data.ConsumeIntegralInRange(kConstant, static_cast<int>(Expr::Op::CeilDiv));
  if (choice == kConstant) {
    const std::int64_t number = any_number(data);
    return {number, number, {number, number}};
  }
  const auto op = static_cast<Expr::Op>(choice);
  const Term& left = earlier[data.ConsumeIntegralInRange<std::size_t>(0, earlier.size() - 1)];
  const Term& right = earlier[data.ConsumeIntegralInRange<std::size_t>(0, earlier.size() - 1)];
  return {Expr::binary(op, left.expr, right.expr), samples::wide_apply(op, left.exact, right.exact),
          tensorrt::apply(op, left.range, right.range)};
}

bool run_expressions(std::string_view input) {
  FuzzedDataProvider data(reinterpret_cast<const std::uint8_t*>(input.data()), input.size());
  const std::array shape{any_number(data), any_number(data)};
  std::vector<Term> terms;
  terms.reserve(input.size() + shape.size());
  for (const std::int64_t size : shape) {
    const std::int64_t other = any_number(data);
    terms.push_back(
        {Expr::axis(0, static_cast<int>(terms.size())), size, {std::min(size, other), std::max(size, other)}});
  }
  while (data.remaining_bytes() > 0) terms.push_back(next_term(data, terms));

  // From the last, so that the table meets whole graphs and later tapes find their rows done.
  std::ranges::reverse(terms);
  ExprTable table;
  Recorder recorder(table);
  for (Term& term : terms) {
    term.slot = recorder.need(term.expr);
    term.tape = recorder.cut();
  }
  const std::array<Tensor, 1> inputs{{{DType::Int8, shape, nullptr}}};
  Evaluation evaluation(table.rows(), {.inputs = inputs});
  for (const Term& term : terms) {
    evaluation.run(term.tape);
    const Value value = evaluation.value(term.slot);
    require((value.flaw == Flaw::None) == term.exact.has_value(), "a value is flawed just when it has none in 64 bits");
    require(value.number == term.exact.value_or(0), "a value is right");
    require(!term.exact || (term.range.least <= value.number && value.number <= term.range.most),
            "a value lies in its interval");
  }
  return true;
}

}  // namespace

const Target kExpressions{"expressions", run_expressions, [] { return std::vector<std::string>{"\1\2\3\4\5\6\7"}; },
                          mutate_bytes};

}  // namespace fuzz
