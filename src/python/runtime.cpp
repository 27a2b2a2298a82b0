#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "emulator/emulator.hpp"
#include "opgraft/error.hpp"
#include "python/bindings.hpp"
#include "python/lent_call.hpp"
#include "runtime/cuda/cuda.hpp"
#include "runtime/runner.hpp"
#include "sdk/loader.hpp"

namespace opgraft::python {
namespace {

namespace nb = nanobind;
using namespace nb::literals;
using runtime::Runner;
using runtime::RunResult;
using runtime::cuda::Gpu;
using InputBytes = nb::ndarray<const std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using OutputBytes = nb::ndarray<nb::numpy, std::uint8_t, nb::ndim<1>>;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

/// Holds a Device for Python. Passing the pointer itself would make C++ owners need the GIL to let go of it.
struct DeviceHandle {
  std::shared_ptr<runtime::Device> device;
  std::shared_ptr<emulator::Heap> heap;  ///< the emulator's
};

struct Adoption {
  std::shared_ptr<void> entry;
};

Adoption adopt(const DeviceHandle& handle, std::uintptr_t address, std::size_t bytes, std::size_t margin,
               const std::string& name, bool sparse) {
  if (!handle.heap) throw nb::value_error("only the emulator adopts memory");
  return {handle.heap->adopt({{address, bytes}, margin, name, sparse})};
}

/// The element type of each output and, where its size depends on the data, the axis and the output with the count.
auto output_types(const Runner& runner) {
  std::vector<std::tuple<int, std::optional<std::tuple<int, int>>>> types;
  for (const Signature::Output& output : runner.operation().signature().outputs) {
    types.emplace_back(static_cast<int>(output.dtype), std::nullopt);
    if (output.exact) std::get<1>(types.back()) = {output.exact->axis, output.exact->count};
  }
  return types;
}

sdk::Placement placement(bool on_gpu) { return on_gpu ? sdk::Placement::Cuda : sdk::Placement::Cpu; }

Runner sdk_runner(const sdk::OpType& type, const std::string& node_name, bool on_gpu,
                  const std::vector<std::int64_t>& dtypes, const std::vector<std::size_t>& ranks,
                  const Attributes& attributes) {
  sdk::Request request{node_name, placement(on_gpu), {}, ranks, attributes};
  for (const std::int64_t dtype : dtypes) request.types.push_back(input_dtype(dtype, request.types.size()));
  return {type.make_operator(request), nullptr, node_name};
}

RunResult run(const Runner& runner, const std::vector<InputBytes>& inputs, const std::vector<std::int64_t>& dtypes,
              const std::vector<program::Shape>& shapes, bool misalign) {
  if (dtypes.size() != inputs.size() || shapes.size() != inputs.size()) {
    throw nb::value_error("inputs, dtypes and shapes must have the same length");
  }
  std::vector<runtime::HostTensor> tensors;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    tensors.push_back({input_dtype(dtypes[index], index), shapes[index], {inputs[index].data(), inputs[index].size()}});
  }
  const nb::gil_scoped_release unlocked;
  return runner.run(tensors, misalign);
}

/// Views, which keep the result alive: an output may be gigabytes.
nb::list output_arrays(RunResult& result) {
  const nb::object owner = nb::find(result);
  nb::list arrays;
  for (std::vector<std::uint8_t>& bytes : result.outputs)
    arrays.append(OutputBytes(bytes.data(), {bytes.size()}, owner));
  return arrays;
}

void bind_devices(nb::module_& module) {
  nb::class_<Gpu>(module, "Gpu")
      .def_ro("name", &Gpu::name)
      .def_ro("architecture", &Gpu::architecture)
      .def_ro("memory", &Gpu::memory);
  module.def("driver_version", runtime::cuda::driver_version, WithoutGil());
  module.def("gpus", runtime::cuda::gpus, WithoutGil());
  module.def("why_not_served", runtime::cuda::why_not_served, "program"_a, "gpu"_a, WithoutGil());

  const nb::class_<Adoption> adoption(module, "Adoption");
  nb::class_<DeviceHandle>(module, "Device")
      .def("adopt", adopt, "address"_a, "bytes"_a, "margin"_a, "name"_a, "sparse"_a);
  module.def(
      "cuda_device", [](int ordinal) { return DeviceHandle{runtime::cuda::cuda_device(ordinal)}; }, "ordinal"_a,
      WithoutGil());
  module.def(
      "emulator_device",
      [](const std::string& compiler, const std::string& cache_folder, bool find_races) {
        const emulator::Options options{.find_races = find_races};
        return DeviceHandle{emulator::emulator_device(compiler, cache_folder, options), options.heap};
      },
      "compiler"_a, "cache_folder"_a, "find_races"_a = false);
}

void bind_runner(nb::module_& module) {
  nb::class_<RunResult>(module, "RunResult")
      .def_prop_ro("outputs", output_arrays)
      .def_ro("shapes", &RunResult::shapes)
      .def_ro("plan", &RunResult::plan)
      .def_ro("steps", &RunResult::steps)
      .def_ro("launches", &RunResult::launches)
      .def_ro("scratch_bytes", &RunResult::scratch_bytes);

  const auto construct = [](Runner* self, const program::Program& program, const DeviceHandle& handle,
                            const std::string& node_name) { new (self) Runner(program, handle.device, node_name); };
  nb::class_<Runner>(module, "Runner")
      .def("__init__", construct, "program"_a, "device"_a, "node_name"_a, WithoutGil())
      .def("run", run, "inputs"_a, "dtypes"_a, "shapes"_a, "misalign"_a = false)
      .def("enqueue", enqueue, "addresses"_a, "dtypes"_a, "shapes"_a, "stream"_a, "output"_a, "scratch"_a,
           "scratch_piece"_a = nb::none())
      .def("take_fault", [](const Runner& self) { return self.operation().take_fault(); })
      .def_prop_ro("output_types", output_types);
}

void bind_libraries(nb::module_& module) {
  using sdk::OpType;
  nb::class_<OpType>(module, "OpType")
      .def_prop_ro("domain", [](const OpType& self) { return self.common().domain; })
      .def_prop_ro("name", [](const OpType& self) { return self.common().name; })
      .def(
          "runs_on", [](const OpType& self, bool on_gpu) { return self.runs_on(placement(on_gpu)); }, "on_gpu"_a)
      .def("runner", sdk_runner, "node_name"_a, "on_gpu"_a, "dtypes"_a, "ranks"_a, "attributes"_a);
  module.def(
      "load_library", [](const std::string& path) { return sdk::load_library(path); }, "path"_a);
}

}  // namespace

void bind_runtime(nb::module_& module) {
  bind_devices(module);
  bind_runner(module);
  bind_libraries(module);
}

}  // namespace opgraft::python
