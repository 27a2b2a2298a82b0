#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "program/describe.hpp"
#include "program/graft_names.hpp"
#include "program/manifest.hpp"
#include "program/payload.hpp"
#include "program/shapes.hpp"
#include "program/validate.hpp"
#include "python/bindings.hpp"

namespace opgraft::python {
namespace {

namespace nb = nanobind;
using namespace nb::literals;
using program::Program;
using Shapes = std::vector<program::Shape>;

template <typename Tensor>
std::vector<int> dtype_codes(const std::vector<Tensor>& tensors) {
  std::vector<int> codes;
  for (const Tensor& tensor : tensors) codes.push_back(static_cast<int>(tensor.dtype));
  return codes;
}

std::vector<std::optional<std::pair<int, int>>> exact_sizes(const Program& self) {
  std::vector<std::optional<std::pair<int, int>>> sizes;
  for (const program::Output& output : self.outputs) {
    sizes.push_back(output.exact ? std::optional(std::pair(output.exact->axis, output.exact->count)) : std::nullopt);
  }
  return sizes;
}

std::vector<std::string> sources(const Program& self) {
  std::vector<std::string> texts;
  for (const program::Module& module : self.modules) texts.push_back(module.source);
  return texts;
}

void read_into(Program* self, const nb::bytes& payload) {
  const std::string_view bytes(payload.c_str(), payload.size());
  const nb::gil_scoped_release unlocked;
  new (self) Program(program::read_payload(bytes));
}

Program from_manifest(const std::string& manifest, const nb::bytes& blobs) {
  Program result = program::read_manifest(manifest, {blobs.c_str(), blobs.size()});
  program::validate(result);
  return result;
}

nb::bytes payload(const Program& self) {
  const std::string bytes = program::write_payload(self);
  return nb::bytes(bytes.data(), bytes.size());
}

std::pair<std::string, nb::bytes> manifest(const Program& self) {
  const program::Content content = program::write_manifest(self);
  return {content.manifest, nb::bytes(content.blobs.data(), content.blobs.size())};
}

}  // namespace

void bind_program(nb::module_& module) {
  module.attr("GRAFT_NAMES") = program::kGraftNames;

  nb::class_<Program>(module, "Program")
      .def("__init__", read_into, "payload"_a)
      .def_static("from_manifest", from_manifest, "manifest"_a, "blobs"_a)
      .def("manifest", manifest)
      .def("payload", payload)
      .def("describe", [](const Program& self) { return program::describe(self); })
      .def_prop_ro("sources", sources)
      .def_prop_ro("input_dtypes", [](const Program& self) { return dtype_codes(self.inputs); })
      .def_prop_ro("output_dtypes", [](const Program& self) { return dtype_codes(self.outputs); })
      .def_prop_ro("exact_sizes", exact_sizes)
      .def_prop_ro("size_names", [](const Program& self) { return self.usage.sizes; })
      .def(
          "input_shapes",
          [](const Program& self, const program::Shape& sizes) { return program::input_shapes(self, sizes); },
          "sizes"_a)
      .def(
          "index_limits", [](const Program& self, const Shapes& shapes) { return program::index_limits(self, shapes); },
          "shapes"_a)
      .def(
          "output_shapes",
          [](const Program& self, const Shapes& shapes) { return program::output_shapes(self, shapes); }, "shapes"_a);
}

}  // namespace opgraft::python
