// Running totals.
#include "compiler/ops/rules.hpp"

namespace opgraft::compiler {
namespace {

Rule running(Function function) {
  return {[function](Op& op) -> Outputs {
    const Tensor x = op.input(0);
    const std::vector<Index> given = op.sizes_in(1);
    if (given.size() != 1) Op::fail("it needs one axis");
    const int axis = op.axis(op.constant(given[0], "its axis"), x.rank());
    const Index size = x.size(axis);
    const bool is_exclusive = op.flag("exclusive");
    const bool is_reversed = op.flag("reverse");
    const auto turned = [&](Index at) { return is_reversed ? size - 1 - at : at; };
    const Tensor totals = op.define(compute_type(x->dtype), x->shape, [&](const Coords& at) {
      return scan(function, size, x(replaced(at, axis, turned(Index::var(kColumn, size)))), at[axis], is_exclusive);
    });
    return {
        op.define(x->dtype, x->shape, [&](const Coords& at) { return totals(replaced(at, axis, turned(at[axis]))); })};
  }};
}

}  // namespace

void add_scan_rules(Rules& rules) { rules["CumSum"] = running("add"); }

}  // namespace opgraft::compiler
