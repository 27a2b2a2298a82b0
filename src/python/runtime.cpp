#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "emulator/emulator.hpp"
#include "opgraft/error.hpp"
#include "python/bindings.hpp"
#include "runtime/cuda/cuda.hpp"
#include "runtime/runner.hpp"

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
};

RunResult run(const Runner& runner, const std::vector<InputBytes>& inputs, const std::vector<std::int64_t>& dtypes,
              const std::vector<program::Shape>& shapes, bool misalign) {
  if (dtypes.size() != inputs.size() || shapes.size() != inputs.size()) {
    throw nb::value_error("inputs, dtypes and shapes must have the same length");
  }
  std::vector<runtime::HostTensor> tensors;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const std::optional<DType> dtype = dtype_from_onnx(dtypes[index]);
    if (!dtype) {
      throw Error("input " + std::to_string(index) + " has ONNX element type " + std::to_string(dtypes[index]) +
                  ", which opgraft has no kernels for");
    }
    tensors.push_back({*dtype, shapes[index], {inputs[index].data(), inputs[index].size()}});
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

  const nb::class_<DeviceHandle> device(module, "Device");
  module.def(
      "cuda_device", [](int ordinal) { return DeviceHandle{runtime::cuda::cuda_device(ordinal)}; }, "ordinal"_a,
      WithoutGil());
  module.def(
      "emulator_device",
      [](const std::string& compiler, const std::string& cache_folder) {
        return DeviceHandle{emulator::emulator_device(compiler, cache_folder)};
      },
      "compiler"_a, "cache_folder"_a);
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
      .def("run", run, "inputs"_a, "dtypes"_a, "shapes"_a, "misalign"_a = false);
}

}  // namespace

void bind_runtime(nb::module_& module) {
  bind_devices(module);
  bind_runner(module);
}

}  // namespace opgraft::python
