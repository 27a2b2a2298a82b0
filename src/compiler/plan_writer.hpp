// The last passes, from kernels to a plan: each kernel is scheduled and emitted, and given buffers and a guard.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "compiler/anchors/versions.hpp"
#include "compiler/coverage.hpp"
#include "compiler/lower/lower.hpp"

namespace opgraft::compiler {

struct PlanStyle {
  std::string label;
  int index_bytes;
  Effort effort;
  Tier tier = Tier::Plain;
  bool yields_to_library = false;  ///< the plan is not for sizes at which one of its products would be plain
  bool allows_tf32 = false;
};

/// Writes plans for a Program that has its signature, and adds to it the modules and weights that they use.
class PlanWriter {
 public:
  PlanWriter(program::Program& program, HostExprs& host, const Model& model, const std::vector<int>& body)
      : program_(program), host_(host), coverage_(model, body) {}

  /// With no `guard`, the plan serves every call, so its style must be scalar.
  program::Plan write(const Lowered& lowered, const std::vector<AnyKernel>& kernels, const PlanStyle& style,
                      const std::optional<Expr>& guard);
  /// Moves the modules' sources, which are large, and the nodes that the kernels cover into the Program.
  void finish() &&;

 private:
  class Draft;

  program::Program& program_;
  HostExprs& host_;
  Coverage coverage_;
  std::unordered_map<std::string, int> modules_;  ///< by source
};

}  // namespace opgraft::compiler
