#include "opgraft/error.hpp"
#include "program/allowed_payloads.hpp"
#include "python/bindings.hpp"

NB_MODULE(_core, module) {
  using namespace opgraft::python;
  nanobind::set_leak_warnings(false);  // PyTorch keeps users' modules, and so our objects, alive at exit
  const nanobind::exception<opgraft::Error> error(module, "Error");
  const nanobind::exception<opgraft::program::NotAllowed> not_allowed(module, "NotAllowed", error);
  bind_program(module);
  bind_compiler(module);
  bind_toolchain(module);
  bind_runtime(module);
}
