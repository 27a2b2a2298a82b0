// What only declared kernels use: checked and literal arguments, and plans for one architecture each.
#include "program/payload.hpp"
#include "program/sample_programs.hpp"
#include "runtime/cuda/image_choice.hpp"
#include "runtime/recording_device.hpp"
#include "runtime/runner.hpp"

namespace opgraft::samples {
namespace {

using runtime::cuda::require_runnable;

/// Through a payload, so that whatever the format loses is missed.
runtime::RunResult run_once(const Program& program, const std::shared_ptr<RecordingDevice>& device) {
  const std::vector<std::uint8_t> bytes(8);
  const std::vector<runtime::HostTensor> inputs{{DType::Float32, {1, 2}, bytes}};
  return runtime::Runner(read_payload(write_payload(program)), device, "n").run(inputs, false);
}

/// Plans for sm_90a and for sm_80: one each behind the same guard, and one each with none.
Program by_architecture() {
  Program program = increment();
  program.modules = {{"", {{Image::Kind::Ptx, 90, 13000, "90a", true}}, "triton"},
                     {"", {{Image::Kind::Cubin, 80, 12000, "80"}}, "triton"}};
  const Plan general = program.plans.front();
  program.plans.clear();
  for (const int module : {0, 1}) {
    for (const bool guarded : {true, false}) {
      Plan& plan = program.plans.emplace_back(general);
      plan.label = program.modules.at(module).images.front().bytes + (guarded ? ", small" : "");
      if (guarded) plan.guard = less(Expr::axis(0, 0), 10);
      std::get<Launch>(plan.steps.front().action).module = module;
    }
  }
  return program;
}

TEST(DeclaredPrograms, PassLiteralsOfAnyLength) {
  Program program = increment();
  const std::string value("\0\xff%41 and more bytes than any other argument has", 48);
  first_launch(program).arguments = {Literal{value}};
  first_launch(program).cooperative = true;
  const auto device = std::make_shared<RecordingDevice>();
  std::string received;
  device->on_launch = [&](const runtime::LaunchShape& shape, std::span<void*> arguments) {
    EXPECT_TRUE(shape.cooperative);
    received.assign(static_cast<const char*>(arguments[0]), value.size());
  };
  run_once(program, device);
  EXPECT_EQ(received, value);
}

TEST(DeclaredPrograms, RefuseAnIntegerJustOutsideItsRange) {
  const auto passing = [](std::int64_t value, int bytes, bool is_signed) {
    return [=] {
      Program program = increment();
      first_launch(program).arguments = {CheckedInteger{value, bytes, is_signed}};
      run_once(program, std::make_shared<RecordingDevice>());
    };
  };
  constexpr std::int64_t kTwoTo31 = std::int64_t{1} << 31U;
  EXPECT_NO_THROW(passing(kTwoTo31 - 1, 4, true)());
  EXPECT_NO_THROW(passing(-kTwoTo31, 4, true)());
  EXPECT_NO_THROW(passing(2 * kTwoTo31 - 1, 4, false)());
  EXPECT_THAT(passing(kTwoTo31, 4, true), FailsWith("32-bit argument 1 is 2147483648"));
  EXPECT_THAT(passing(-kTwoTo31 - 1, 4, true), FailsWith("outside the range"));
  EXPECT_THAT(passing(256, 1, false), FailsWith("0 to 255"));
  EXPECT_THAT(passing(-1, 8, false), FailsWith("is -1"));
  EXPECT_THAT(passing(0, 3, true), FailsWith("3 bytes wide"));
}

TEST(DeclaredPrograms, PassOverPlansThatTheGpuHasNoCodeFor) {
  const auto plan_on = [](int architecture) {
    const auto device = std::make_shared<RecordingDevice>();
    device->on_load = [=](const Module& module) { runtime::cuda::choose_image(module, architecture, 13000); };
    return run_once(by_architecture(), device).plan;
  };
  EXPECT_EQ(plan_on(90), "90a, small");
  EXPECT_EQ(plan_on(86), "80, small");
  EXPECT_THAT([&] { plan_on(100); }, FailsWith("GPU is sm_100"));
}

TEST(DeclaredPrograms, AreRunnableWhereAnyUnguardedPlanIs) {
  EXPECT_NO_THROW(require_runnable(by_architecture(), 90, 13000));
  EXPECT_NO_THROW(require_runnable(by_architecture(), 89, 12000));
  EXPECT_THAT([] { require_runnable(by_architecture(), 100, 13000); }, FailsWith("built for sm_80, sm_90"));
  EXPECT_THAT([] { require_runnable(by_architecture(), 90, 12040); }, FailsWith("driver for CUDA 13.0"));
}

}  // namespace
}  // namespace opgraft::samples
