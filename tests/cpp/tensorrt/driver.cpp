// Does one job with a plugin library: `tensorrt_driver build|run|soak|time < JOB.json`, and prints the result as JSON.
// tests/support/plugin_driver.py writes the jobs.
#include <algorithm>
#include <chrono>
#include <future>
#include <iostream>
#include <latch>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>

#include "heap_bytes.hpp"
#include "opgraft/error.hpp"
#include "tensorrt/engine.hpp"

namespace opgraft::pretend {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Field, name, type, length, file)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Profile, least, typical, most)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Network, op_type, name_space, fields, inputs, profiles)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Size, kind, first, second, operation)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Engine, network, outputs, sizes, output_sizes, workspaces, timing_id, aliases)

namespace {

using Json = nlohmann::json;

/// An engine, deserialised.
struct Loaded {
  Loaded(const Json& job, const Library& from, const Machine& on)
      : library(from),
        machine(on),
        engine(job.at("engine").get<Engine>()),
        plugin(library.create(engine.network, nvinfer1::TensorRTPhase::Runtime)) {}

  [[nodiscard]] std::unique_ptr<ExecutionContext> new_context(std::size_t profile) const {
    return std::make_unique<ExecutionContext>(engine, *plugin, profile, machine);
  }

  const Library& library;
  const Machine& machine;
  Engine engine;
  std::unique_ptr<nvinfer1::IPluginV3> plugin;
};

void must_enqueue(ExecutionContext& context, const Bindings& bindings, bool changed = true) {
  if (!context.enqueue(bindings, changed)) throw Error("enqueue failed");
}

/// An output of many gigabytes is checked here to repeat with `period`, and only its start is kept.
std::string read_output(const Memory& memory, std::size_t bytes, std::size_t period) {
  std::string start = memory.read(0, period == 0 ? bytes : std::min(period, bytes));
  for (std::size_t offset = start.size(); offset < bytes; offset += period) {
    if (!start.starts_with(memory.read(offset, std::min(period, bytes - offset)))) {
      throw Error("an output stops repeating near byte " + std::to_string(offset));
    }
  }
  return start;
}

Json run_call(const Loaded& loaded, ExecutionContext& context, const Json& call) {
  Bindings bindings = context.bind(call.at("shapes").get<Shapes>());
  for (std::size_t output = 0; output < bindings.outputs.size(); ++output) {
    if (const std::int32_t input = loaded.engine.aliases.at(output); input >= 0 && call.at("in_place")) {
      bindings.outputs[output] = bindings.inputs.at(input);
      bindings.output_addresses[output] = bindings.input_addresses[input];
    }
  }
  bool succeeded = false;
  std::function<void()> launch = [&] { succeeded = context.enqueue(bindings); };
  // The inputs arrive after the capture, so only the replay can give the right result.
  if (call.at("capture")) launch = loaded.machine.capture(context.stream(), launch);
  for (std::size_t index = 0; index < bindings.inputs.size(); ++index) {
    bindings.inputs[index].fill_with(read_file(call.at("inputs").at(index)));
  }
  launch();
  if (!succeeded) return {{"errors", context.take_errors()}};

  Json outputs;
  for (const Shape& shape : context.finish(bindings)) {
    const std::size_t index = outputs.size();
    const std::string file = call.at("prefix").get<std::string>() + std::to_string(index);
    const std::size_t bytes = byte_size(loaded.engine.outputs[index], shape);
    write_file(file, read_output(bindings.outputs[index], bytes, call.at("period")));
    outputs.push_back({{"shape", shape}, {"file", file}});
  }
  return {{"outputs", outputs}, {"fault", call.at("take_fault") ? loaded.library.take_fault() : ""}};
}

/// Each context makes its calls on a thread of its own.
Json run(const Loaded& loaded, const Json& job) {
  std::vector<std::unique_ptr<ExecutionContext>> contexts;
  for (const Json& context : job.at("contexts")) contexts.push_back(loaded.new_context(context.at("profile")));

  std::latch start(std::ssize(contexts));
  std::vector<std::future<Json>> threads;
  for (std::size_t index = 0; index < contexts.size(); ++index) {
    threads.push_back(std::async(std::launch::async, [&, index] {
      start.arrive_and_wait();
      static_cast<void>(loaded.machine.new_stream());  // as cudaSetDevice would, it makes the context current
      Json results = Json::array();
      for (const Json& call : job.at("contexts").at(index).at("calls")) {
        results.push_back(run_call(loaded, *contexts[index], call));
      }
      return results;
    }));
  }
  Json results;
  for (std::future<Json>& thread : threads) results.push_back(thread.get());
  return {{"contexts", results}, {"launches", loaded.library.launch_count()}};
}

/// How much memory grows over many calls, after the first thousand have warmed everything.
Json soak(const Loaded& loaded, const Json& job) {
  const Profile& profile = loaded.engine.network.profiles.at(0);
  const auto context = loaded.new_context(0);
  Bindings bindings = context->bind(profile.most);
  const auto used_after = [&](std::int64_t first_call, std::int64_t calls) {
    for (std::int64_t call = first_call; call < first_call + calls; ++call) {
      Shapes shapes = profile.least;
      for (std::size_t input = 0; input < shapes.size(); ++input) {
        std::ranges::transform(
            shapes[input], profile.most[input], shapes[input].begin(),
            [&](std::int64_t least, std::int64_t most) { return least + call % (most - least + 1); });
      }
      context->reshape(bindings, shapes);
      must_enqueue(*context, bindings);
    }
    static_cast<void>(context->finish(bindings));
    return std::pair<std::int64_t, std::int64_t>(samples::heap_bytes().value(), loaded.machine.used_gpu_bytes());
  };
  constexpr std::int64_t kWarmUp = 1000;
  const std::int64_t third = job.at("calls").get<std::int64_t>() / 3;
  const auto before = used_after(0, kWarmUp);
  auto after = before;
  // Other processes move the GPU's figure too, but a leak shows in every third.
  std::vector<std::int64_t> gpu_growth;
  gpu_growth.reserve(3);
  for (int part = 0; part < 3; ++part) {
    const auto earlier = std::exchange(after, used_after(kWarmUp + part * third, third));
    gpu_growth.push_back(after.second - earlier.second);
  }
  return {{"heap_growth", after.first - before.first},
          {"gpu_growth", gpu_growth},
          {"launches", loaded.library.launch_count()}};
}

/// Median microseconds of host time for a call. The rivals take turns, in batches too short to fill the GPU's queue.
Json time_calls(const Loaded& loaded) {
  constexpr int kBatches = 201;
  constexpr int kCalls = 100;
  const auto context = loaded.new_context(0);
  const Bindings bindings = context->bind(loaded.engine.network.profiles.at(0).typical);
  for (const Memory& input : bindings.inputs) input.fill_with(std::string(input.size(), '\0'));
  must_enqueue(*context, bindings);
  const std::uint64_t launches = loaded.library.launch_count();

  const std::map<std::string, std::function<void()>> rivals{
      {"bare_launch", Machine::bare_launch(context->stream())},
      {"enqueue", [&] { must_enqueue(*context, bindings, false); }},
      {"with_shape_change", [&] { must_enqueue(*context, bindings, true); }}};
  std::map<std::string, std::vector<double>> samples;
  for (int batch = 0; batch < kBatches; ++batch) {
    for (const auto& [name, call] : rivals) {
      loaded.machine.device()->wait(context->stream());
      const auto start = std::chrono::steady_clock::now();
      for (int repeat = 0; repeat < kCalls; ++repeat) call();
      const std::chrono::duration<double, std::micro> elapsed = std::chrono::steady_clock::now() - start;
      samples[name].push_back(elapsed.count() / kCalls);
    }
  }
  static_cast<void>(context->finish(bindings));
  Json medians{{"launches", launches}};
  for (auto& [name, times] : samples) {
    std::ranges::sort(times);
    medians[name] = times[times.size() / 2];
  }
  return medians;
}

Json do_job(const std::string& command, const Json& job) {
  std::optional<Machine> machine;
  if (!job.at("device").is_null()) machine.emplace(job.at("device").get<std::string>());
  const Machine* const available = machine ? &*machine : nullptr;
  const Library library(job.at("library"), available);
  if (command == "build") return build(library, job.at("network").get<Network>(), available, job.at("folder"));

  if (!machine) throw Error("running an engine needs a device");
  const Loaded loaded(job, library, *machine);
  if (command == "run") return run(loaded, job);
  if (command == "soak") return soak(loaded, job);
  if (command == "time") return time_calls(loaded);
  throw Error("unknown command");
}

}  // namespace
}  // namespace opgraft::pretend

int main(int argc, char** argv) {
  try {
    std::cout << opgraft::pretend::do_job(argc == 2 ? argv[1] : "", nlohmann::json::parse(std::cin)) << '\n';
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "driver: " << error.what() << '\n';
    return 1;
  }
}
