// Builds a Program from lowered formulas: its signature, and a plan for each way of running them.
#pragma once

#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "compiler/fusion/kernel.hpp"
#include "compiler/ir/host_expr.hpp"
#include "compiler/lower.hpp"
#include "compiler/schedule/schedule.hpp"
#include "program/program.hpp"

namespace opgraft::compiler {

class Assembler {
 public:
  /// The exact lowering gives the Program its signature and its conditions.
  Assembler(const Boundary& boundary, const Lowered& exact);

  /// Vectorised plans, for calls whose sizes are as `likely` has them and whose buffers are aligned.
  void add_fast_plans(const Boundary& boundary, const Lowered& likely);
  /// Adds the plan for everything else. Small constants that some kernel loads have become the last inputs.
  /// Call it once.
  program::Program finish();

  /// What the inputs that hold positions must stay below, by name.
  std::map<std::string, Expr> index_limits();

 private:
  struct Style {
    std::string label;
    int index_bytes;
    Effort effort;
  };

  void add_plan(const Lowered& lowered, const std::vector<Kernel>& kernels, const Style& style,
                std::optional<Index> guard);
  program::Buffer buffer_for(const Lowered& lowered, Tensor tensor, Index is_needed, program::Plan& plan);
  int module_for(std::string source);

  const Boundary& boundary_;
  const Lowered& exact_;
  HostExprs host_;
  program::Program program_;
  std::unordered_map<std::string, int> modules_;  ///< by source; `finish` moves the sources, which are large
};

}  // namespace opgraft::compiler
