// The compiler's one entry point: from a graph to grafts, each with a Program that has source but no device code yet.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compiler/graph.hpp"
#include "compiler/options.hpp"
#include "program/program.hpp"

namespace opgraft::compiler {

struct Builtin;

struct Graft {
  /// A node next to the graft.
  struct End {
    int node;
    bool is_before;
    std::string reason;  ///< why it is no part of the graft
  };

  std::vector<int> members;  ///< the chosen nodes that it replaces
  std::vector<int> body;     ///< those, and the shape arithmetic that they need
  std::vector<std::string> inputs;
  std::vector<std::string> constants;  ///< compiled in
  std::vector<Declared> outputs;       ///< with the sizes that are proven
  program::Program program;
  std::string builtin{};  ///< empty for a generated one
  std::vector<End> ends{};
  double saving = 0;  ///< in microseconds, as estimated where the choice was ours
};

struct Grafting {
  std::vector<Graft> grafts;
  std::vector<int> removed;  ///< the members, and shape arithmetic that nothing else reads
  std::vector<std::string> notes;
};

/// Ways to depart from the usual plan, for a caller that has measured it.
struct Tuning {
  bool takes_fused_nodes = false;     ///< also chooses the nodes that the host would fuse into its own kernels
  std::map<int, std::string> left{};  ///< nodes that stay with the host if they can, each with the reason
};

/// Chooses the nodes itself when given none. Throws `Error` for a chosen node that cannot be grafted.
Grafting plan_grafts(const Graph& graph, const std::optional<std::vector<int>>& chosen, const Options& options,
                     const std::vector<Builtin>& builtins, const Tuning& tuning = {});

/// For each node, why it can have no kernel; empty if it can.
std::vector<std::string> obstacles(const Graph& graph, const std::vector<Builtin>& builtins);

std::vector<std::string> supported_operators();

}  // namespace opgraft::compiler
