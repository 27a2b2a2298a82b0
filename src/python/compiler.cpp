// Binds the compiler.
#include "compiler/compiler.hpp"

#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "builtins/builtins.hpp"
#include "python/bindings.hpp"

namespace opgraft::python {

namespace nb = nanobind;
using namespace nb::literals;
using Names = std::vector<std::string>;

namespace {

std::map<std::string, std::string> builtin_operators() {
  std::map<std::string, std::string> owners;
  for (const compiler::Builtin& builtin : builtins::all()) {
    for (const auto& [op_type, rule] : builtin.rules) {
      if (!builtin.only_from_data.contains(op_type)) owners.emplace(op_type, builtin.name);
    }
  }
  return owners;
}

void bind_host_profile(nb::module_& module) {
  using namespace compiler;
  using Integers = std::vector<int>;
  using Patterns = std::vector<NodePattern>;
  using Choices = NodePattern::Choices;

  nb::class_<NodePattern>(module, "NodePattern")
      .def(nb::init<std::string, int, Integers, int, Choices, Choices, std::int64_t>(), "op_type"_a, "version"_a = 0,
           "dtypes"_a = Integers(), "typed_input"_a = -1, "having"_a = nb::dict(), "lacking"_a = nb::dict(),
           "head_size"_a = 0);
  nb::class_<HostFusions>(module, "HostFusions")
      .def(nb::init<Names, Names, Names, bool, bool, bool, bool, bool, Names>(), "into_weights"_a = Names(),
           "activations"_a = Names(), "product_scales"_a = Names(), "padding"_a = false, "transposes"_a = false,
           "biases"_a = false, "bert_attention"_a = false, "quantised"_a = false, "separate_biases"_a = Names());
  nb::class_<HostCosts>(module, "HostCosts")
      .def(nb::init<double, double, double, std::map<std::string, double>>(), "node_microseconds"_a,
           "launch_microseconds"_a, "bytes_per_microsecond"_a, "slowdowns"_a);
  nb::class_<HostProfile>(module, "HostProfile")
      .def(nb::init<bool, Integers, Integers, Patterns, Patterns, Patterns, HostFusions, HostCosts>(),
           "keeps_what_it_runs"_a = false, "refused"_a = Integers(), "inner_types"_a = Integers(),
           "on_cpu"_a = Patterns(), "faster"_a = Patterns(), "different"_a = Patterns(), "fusions"_a = HostFusions(),
           "costs"_a = HostCosts());
}

}  // namespace

void bind_compiler(nb::module_& module) {
  using namespace compiler;

  const nb::exception<Refused> refused(module, "Refused", module.attr("Error"));

  nb::class_<Constant>(module, "Constant")
      .def(
          "__init__",
          [](Constant* self, int dtype, std::vector<std::int64_t> shape, const std::optional<nb::bytes>& data) {
            new (self) Constant{dtype, std::move(shape), std::nullopt};
            if (data) self->data.emplace(data->c_str(), data->size());
          },
          "dtype"_a, "shape"_a, "data"_a.none());

  nb::class_<Declared>(module, "Declared")
      .def(nb::init<std::string, int, std::optional<std::vector<Declared::Dim>>>(), "name"_a, "dtype"_a,
           "shape"_a.none())
      .def_ro("name", &Declared::name)
      .def_ro("dtype", &Declared::dtype)
      .def_ro("shape", &Declared::shape);

  nb::class_<compiler::Node>(module, "Node")
      .def(nb::init<std::string, std::string, std::string, Names, Names, Names, std::map<std::string, Attribute>,
                    decltype(compiler::Node::expand), int>(),
           "name"_a, "op_type"_a, "domain"_a, "inputs"_a, "outputs"_a, "captures"_a, "attributes"_a, "expand"_a.none(),
           "version"_a);

  nb::class_<Graph>(module, "Graph")
      .def(nb::init<int, std::vector<Declared>, Names, std::map<std::string, Constant>, std::vector<Declared>,
                    std::vector<compiler::Node>>(),
           "opset"_a, "inputs"_a, "outputs"_a, "constants"_a, "declared"_a, "nodes"_a);

  nb::class_<ModelGraph, Graph>(module, "ModelGraph")
      .def(nb::init<Graph, ModelGraph::Subgraphs, ModelGraph::Infer>(), "graph"_a, "subgraphs"_a, "infer"_a);

  nb::class_<Graft::End>(module, "End")
      .def_ro("node", &Graft::End::node)
      .def_ro("is_before", &Graft::End::is_before)
      .def_ro("reason", &Graft::End::reason);

  nb::class_<Graft>(module, "Graft")
      .def_ro("members", &Graft::members)
      .def_ro("body", &Graft::body)
      .def_ro("inputs", &Graft::inputs)
      .def_ro("constants", &Graft::constants)
      .def_ro("outputs", &Graft::outputs)
      .def_ro("program", &Graft::program)
      .def_ro("builtin", &Graft::builtin)
      .def_ro("ends", &Graft::ends);

  nb::enum_<Work::Kind>(module, "WorkKind")
      .value("FREE", Work::Kind::Free)
      .value("GRAFTABLE", Work::Kind::Graftable)
      .value("FLOAT32_PRODUCT", Work::Kind::Float32Product)
      .value("UNKNOWN", Work::Kind::Unknown)
      .value("LACKS_INPUT", Work::Kind::LacksInput)
      .value("REFUSED", Work::Kind::Refused);

  nb::class_<Work>(module, "Work").def_ro("kind", &Work::kind).def_ro("microseconds", &Work::microseconds);

  nb::class_<Subgraph>(module, "Subgraph")
      .def_ro("inputs", &Subgraph::inputs)
      .def_ro("never_runs", &Subgraph::never_runs);

  nb::class_<Grafting>(module, "Grafting")
      .def_ro("grafts", &Grafting::grafts)
      .def_ro("removed", &Grafting::removed)
      .def_ro("notes", &Grafting::notes)
      .def_ro("why_left", &Grafting::why_left)
      .def_ro("work", &Grafting::work);

  nb::class_<Preparation>(module, "Preparation")
      .def_ro("filters", &Preparation::filters)
      .def_ro("biases", &Preparation::biases);

  nb::class_<Obstacle>(module, "Obstacle")
      .def_ro("reason", &Obstacle::reason)
      .def_ro("is_shape_arithmetic", &Obstacle::is_shape_arithmetic);

  nb::class_<Options>(module, "Options")
      .def(nb::init<bool, std::string, std::optional<std::int64_t>, int>(), "tf32"_a, "plan"_a, "capacity"_a.none(),
           "oldest_architecture"_a)
      .def_ro("tf32", &Options::tf32);

  nb::class_<Choice>(module, "Choice")
      .def(nb::init<std::optional<std::vector<int>>, std::size_t, bool, std::map<int, std::string>, bool>(),
           "nodes"_a.none(), "room"_a, "takes_fused_nodes"_a, "left"_a, "is_nested"_a = false);
  bind_host_profile(module);

  module.def(
      "prepare",
      [](const ModelGraph& graph, const HostProfile& host, const Choice& choice, const Options& options) {
        return prepare(graph, host, choice, options, builtins::all());
      },
      "graph"_a, "host"_a, "choice"_a, "options"_a, nb::call_guard<nb::gil_scoped_release>());
  module.def(
      "plan_grafts",
      [](const ModelGraph& graph, const HostProfile& host, const Choice& choice, const Options& options) {
        return plan_grafts(graph, host, choice, options, builtins::all());
      },
      "graph"_a, "host"_a, "choice"_a, "options"_a, nb::call_guard<nb::gil_scoped_release>());
  module.def(
      "infer_tensors",
      [](const ModelGraph& graph, bool proven) { return infer_tensors(graph, builtins::all(), proven); }, "graph"_a,
      "proven"_a, nb::call_guard<nb::gil_scoped_release>());
  module.def(
      "infer_subgraphs", [](const ModelGraph& graph) { return infer_subgraphs(graph, builtins::all()); }, "graph"_a,
      nb::call_guard<nb::gil_scoped_release>());
  module.def(
      "obstacles", [](const ModelGraph& graph) { return obstacles(graph, builtins::all()); }, "graph"_a,
      nb::call_guard<nb::gil_scoped_release>());
  module.attr("NEWEST_OPSET") = kNewestOpset;
  module.def("supported_operators", &supported_operators);
  module.def("builtin_operators", &builtin_operators);
}

}  // namespace opgraft::python
