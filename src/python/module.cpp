#include "python/bindings.hpp"
#include "python/errors.hpp"

NB_MODULE(_core, module) {
  using namespace opgraft::python;
  nanobind::set_leak_warnings(false);  // PyTorch keeps users' modules, and so our objects, alive at exit
  bind_errors(module);
  bind_program(module);
  bind_parts(module);
  bind_compiler(module);
  bind_toolchain(module);
  bind_runtime(module);
}
