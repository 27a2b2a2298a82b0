#include "fuzz/seed_programs.hpp"

#include <utility>

namespace fuzz {

using namespace opgraft;           // NOLINT(google-build-using-namespace)
using namespace opgraft::program;  // NOLINT(google-build-using-namespace)

static_assert(std::variant_size_v<Action> == 5 && std::variant_size_v<Argument> == 7, "give the new kind a seed");

std::vector<Program> seed_programs() {
  using Op = Expr::Op;
  constexpr Buffer kX{Buffer::Kind::Input, 0};
  constexpr Buffer kY{Buffer::Kind::Output, 0};
  constexpr Buffer kScratch{Buffer::Kind::Scratch, 0};
  const Expr n = Expr::axis(0, 0);

  std::vector<Program> seeds;
  const auto with_steps = [&](std::vector<Step> steps) -> Program& {
    return seeds.emplace_back(Program{.inputs = {{"x", DType::Float32, {kAnySize}}},
                                      .outputs = {{"y", DType::Float32, {n}}},
                                      .plans = {{.steps = std::move(steps)}}});
  };
  const auto with_launch = [&](Launch launch) -> Program& {
    launch.entry = "k";
    Program& program = with_steps({{.action = std::move(launch)}});
    program.modules = {{"", {{Image::Kind::Cubin, 90, 12000, "c"}}}};
    return program;
  };

  with_steps({}).conditions = {{less(n, 4), {"n is \xff%", n}}};
  with_steps({}).usage = {{"n"}, {{{n * 2}, min(n, 2)}}};
  with_steps({}).outputs = {{"y", DType::Int8, {max(n, 1)}, ExactSize{0, 1}}, {"n", DType::Int64, {}}};
  with_steps({}).modules = {{"s", {{Image::Kind::Ptx, 90, 0, "p", true}}, "triton", {.emulator = false}}};
  with_steps({{"no", equal(n, 0), Refusal{}}});
  with_steps({{.action = Copy{kY, kX, n * 4}}});

  Plan& scratch = with_steps({{.action = Fill{kScratch, n, 7}}}).plans.front();
  scratch.scratch = {n + Expr::leaf(Op::Multiprocessors), floor_div(Expr::leaf(Op::Architecture), n)};
  scratch.scratch_names = {"a", "b"};

  with_steps({}).plans = {{.steps = {{.action = LibraryCall{"f", {kX, std::nullopt}, {n}}}}}, {}};
  const Expr alignment = Expr::leaf(Op::InputAlignment) - Expr::leaf(Op::OutputAlignment);
  with_steps({}).plans = {{.guard = alignment + Expr::leaf(Op::SameAddress), .scratch = {n}}, {}};

  with_launch({.grid = {ceil_div(n, 2), 1, 1}, .arguments = {kX, kY, StatusWord{}}}).faults = {"bad"};
  with_launch({.arguments = {Integer{n, 4}, Divider{n, 8}, Literal{"\1\2"}}});
  with_launch({.arguments = {CheckedInteger{n, 1, true}, CheckedInteger{n, 8, false}}});
  with_launch({.arguments = {TensorMap{kX, 0, 4, {1, n}, {4}, {1, 1}, 32}}});
  with_launch({.grid = {Expr::leaf(Op::Occupancy), 1, 1}, .cooperative = true, .overlaps = true}).occupancies = {
      {0, "k", 32}};
  return seeds;
}

}  // namespace fuzz
