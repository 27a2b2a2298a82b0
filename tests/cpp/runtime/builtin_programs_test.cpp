// What only the built-ins use: tensor maps, library calls, occupancies, refusals and exact sizes.
#include <bit>

#include "program/library_calls.hpp"
#include "program/payload.hpp"
#include "program/sample_programs.hpp"
#include "runtime/recording_device.hpp"
#include "runtime/runner.hpp"

namespace opgraft::samples {
namespace {

constexpr Buffer kInput{Buffer::Kind::Input, 0};

/// On a float32 [2, 8], and through a payload, so that whatever the format loses is missed.
runtime::RunResult run(const Program& program,
                       const std::shared_ptr<RecordingDevice>& device = std::make_shared<RecordingDevice>()) {
  const std::vector<std::uint8_t> bytes(64);
  const std::vector<runtime::HostTensor> inputs{{DType::Float32, {2, 8}, bytes}};
  return runtime::Runner(read_payload(write_payload(program)), device, "n").run(inputs, false);
}

Program any_width() {
  Program program = increment();
  program.inputs.front().shape = {kAnySize, kAnySize};
  program.conditions.clear();
  return program;
}

Program mapping(const Expr& offset, const Expr& columns, const Expr& rows) {
  Program program = any_width();
  first_launch(program).arguments = {TensorMap{kInput, offset, 4, {columns, rows}, {32}, {4, 2}, 64}};
  first_launch(program).overlaps = true;
  return program;
}

TEST(BuiltinPrograms, PassATensorMapThatEndsWithItsBuffer) {
  const auto device = std::make_shared<RecordingDevice>();
  std::uint64_t received = 0;
  device->on_encode = [](const runtime::TiledTensor& tensor) {
    EXPECT_EQ(std::bit_cast<std::uintptr_t>(tensor.address) % 256, 16);
    EXPECT_THAT(tensor.sizes, testing::ElementsAre(4, 2));
    EXPECT_THAT(tensor.strides, testing::ElementsAre(32));
    EXPECT_THAT(tensor.box, testing::ElementsAre(4, 2));
    EXPECT_EQ(tensor.swizzle_bytes, 64);
  };
  device->on_launch = [&](const runtime::LaunchShape& shape, std::span<void*> arguments) {
    EXPECT_TRUE(shape.overlaps);
    EXPECT_EQ(std::bit_cast<std::uintptr_t>(arguments[0]) % 128, 0);
    received = static_cast<const runtime::EncodedTensorMap*>(arguments[0])->words.back();
  };
  run(mapping(16, 4, Expr::axis(0, 0)), device);
  EXPECT_EQ(received, 1);
  run(mapping(16, 4, 0), device);
  EXPECT_EQ(received, 0);
}

TEST(BuiltinPrograms, RefuseATensorMapThatLeavesItsBuffer) {
  EXPECT_THAT([] { run(mapping(16, 5, 2)); }, FailsWith("past the end"));
  EXPECT_THAT([] { run(mapping(0, 4, 3)); }, FailsWith("past the end"));
  EXPECT_THAT([] { run(mapping(64, 1, 1)); }, FailsWith("offset"));
  EXPECT_THAT([] { run(mapping(-16, 1, 1)); }, FailsWith("offset"));
}

Program preferring(Plan plan) {
  Program program = any_width();
  program.plans.front().label = "general";
  program.plans.insert(program.plans.begin(), std::move(plan));
  return program;
}

TEST(BuiltinPrograms, PassOverAPlanWhoseLibraryIsMissing) {
  const LibraryCall call{matmul::kFunction, {kInput, std::nullopt}, {1}};
  EXPECT_EQ(run(preferring({"library", std::nullopt, {}, {{"product", 1, call}}})).plan, "general");
}

TEST(BuiltinPrograms, GuardByOccupancyAndAddress) {
  const auto chosen = [](const Expr& guard) {
    Program program = preferring({"guarded", guard, {}, {}});
    const Launch& launch = std::get<Launch>(program.plans.back().steps.front().action);
    program.occupancies = {{launch.module, launch.entry, 32}, {launch.module, launch.entry, 32, 2}};
    return run(program).plan;
  };
  EXPECT_EQ(chosen(Expr::leaf(Expr::Op::Occupancy, 0)), "guarded");
  EXPECT_EQ(chosen(Expr::leaf(Expr::Op::Occupancy, 1)), "general");
  EXPECT_EQ(chosen(Expr::leaf(Expr::Op::SameAddress, 0, 0)), "general");
  EXPECT_THAT([&] { chosen(Expr::leaf(Expr::Op::Occupancy, 2)); }, FailsWith("occupancy 2"));
  EXPECT_THAT([&] { chosen(Expr::leaf(Expr::Op::SameAddress, 0, 9)); }, FailsWith("output 9"));
}

TEST(BuiltinPrograms, RefuseWithTheStepsLabel) {
  EXPECT_THAT(
      [] {
        run(preferring({"none", 1, {}, {{"build it again", 1, Refusal{}}}}));
      },
      FailsWith("'n'", "build it again"));
}

TEST(BuiltinPrograms, NeedVersionTwoOnlyForAnExactSize) {
  EXPECT_EQ(format_version(mapping(0, 4, 2)), 1);
  Program program = any_width();
  program.outputs.push_back({"count", DType::Int32, {}});
  program.outputs.front().exact = {0, static_cast<int>(program.outputs.size()) - 1};
  const std::string payload = write_payload(program);
  EXPECT_EQ(payload[8], 2);
  EXPECT_EQ(read_payload(payload).outputs.front().exact, program.outputs.front().exact);
  program.outputs.back().dtype = DType::Float32;
  EXPECT_THAT([&] { write_payload(program); }, FailsWith("not an int32 or int64 scalar"));
}

}  // namespace
}  // namespace opgraft::samples
