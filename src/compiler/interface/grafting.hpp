// What the compiler answers: the grafts, and what keeps a node from being in one.
#pragma once

#include <string>
#include <vector>

#include "compiler/interface/graph.hpp"
#include "program/program.hpp"

namespace opgraft::compiler {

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

/// Why a node can have no kernel.
struct Obstacle {
  std::string reason;        ///< empty if it can have one
  bool is_shape_arithmetic;  ///< it needs none: hosts compute it on the CPU on purpose
};

}  // namespace opgraft::compiler
