// Programs and checks that the tests of the format, the runtime and the hosts share.
#pragma once

#include <gmock/gmock.h>

#include <string>

#include "opgraft/error.hpp"
#include "program/program.hpp"

namespace opgraft::samples {

using namespace program;  // NOLINT(google-build-using-namespace)

inline constexpr Buffer kX{Buffer::Kind::Input, 0};
inline constexpr Buffer kY{Buffer::Kind::Output, 0};
inline constexpr Buffer kScratch{Buffer::Kind::Scratch, 0};

/// Matches a callable that throws an `Error` whose message holds every one of the texts.
template <typename... Texts>
auto FailsWith(const Texts&... texts) {
  return testing::ThrowsMessage<Error>(testing::AllOf(testing::HasSubstr(std::string(texts))...));
}

/// y = x + 1 on float32 [?, 2], through scratch. A negative element is a fault. The mock driver has the kernel.
inline Program increment() {
  const Expr count = Expr::axis(0, 0) * Expr::axis(0, 1);
  const Launch launch{.module = 0,
                      .entry = "increment",
                      .grid = {ceil_div(count, 128), 1, 1},
                      .block = {128, 1, 1},
                      .arguments = {kX, kY, kScratch, Integer{count, 8}, StatusWord{}}};
  return {
      .inputs = {{"x", DType::Float32, {kAnySize, 2}}},
      .outputs = {{"y", DType::Float32, {Expr::axis(0, 0), 2}}},
      .modules = {{"source", {{Image::Kind::Cubin, 90, 12000, "cubin 90"}, {Image::Kind::Ptx, 80, 12000, "ptx 80"}}}},
      .plans = {{.label = "general", .scratch = {count * 4}, .steps = {{.label = "add", .action = launch}}}},
      .faults = {"x has a negative element"}};
}

inline Launch& first_launch(Program& program) { return std::get<Launch>(program.plans.at(0).steps.at(0).action); }

/// Uses every kind of step, argument and leaf.
inline Program everything() {
  Program program = increment();
  const Expr rows = Expr::axis(0, 0);
  program.inputs.push_back({std::string("any \0\xff%41\"\n/*\xc3\xa9", 15), DType::Int64, {kAnySize}});
  program.conditions = {{equal(rows, Expr::axis(1, 0)), {"rows are ", rows, " and ", Expr::axis(1, 0)}}};
  program.modules.push_back({std::string("\0\1\2", 3), {}});

  Launch launch = first_launch(program);
  launch.cluster = 2;
  launch.shared_bytes = min(rows, 7) - max(rows, 3);
  launch.arguments = {Divider{floor_div(rows, 3), 4}, Integer{Expr::leaf(Expr::Op::Multiprocessors), 4}};
  const Expr guard = less(15, Expr::leaf(Expr::Op::InputAlignment, 1) + Expr::leaf(Expr::Op::OutputAlignment, 0));
  program.plans.insert(program.plans.begin(),
                       {.label = "aligned",
                        .guard = guard,
                        .scratch = {64},
                        .steps = {{"launch", less(89, Expr::leaf(Expr::Op::Architecture)), launch},
                                  {"fill", 1, Fill{kScratch, 64, 200}},
                                  {"copy", 1, Copy{kY, kX, rows * 8}}}});
  program.usage = {{"batch"}, {{{rows * 2, 2}, std::nullopt}, {{rows * 2}, Expr::axis(0, 1)}}};
  return program;
}

}  // namespace opgraft::samples
