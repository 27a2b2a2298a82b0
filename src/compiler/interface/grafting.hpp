// What the compiler answers: the grafts, and what keeps a node from being in one.
#pragma once

#include <cstdint>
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

/// What a node has to do, and what stands between it and a graft.
struct Work {
  enum class Kind : std::uint8_t {
    Free,  ///< it only handles constants, sizes or the view of a tensor
    Graftable,
    Float32Product,  ///< graftable too
    Unknown,         ///< we have no generator for its operator
    LacksInput,      ///< the type or rank of an input is unknown
    Refused,         ///< for any other reason
  };

  Kind kind;
  double microseconds;  ///< a rough estimate
};

struct Grafting {
  std::vector<Graft> grafts;
  std::vector<int> removed;  ///< the members, and shape arithmetic that nothing else reads
  std::vector<std::string> notes;
  std::vector<std::string> why_left{};  ///< for each node that is in no graft
  std::vector<Work> work{};             ///< for each node
};

/// How the caller should rewrite the graph before its grafts are planned. Nodes are positions in it.
struct Preparation {
  std::vector<int> filters;  ///< anchors that will be grafted, whose weights may be stored in our order
  std::vector<int> biases;   ///< nodes of the host whose third input should become an Add, for the graft that follows
};

/// What is known, from outside, of a branch or a loop's body.
struct Subgraph {
  /// Its own, and then the captured tensors that are no constants. Numbers are proven, and names are hints.
  std::vector<Declared> inputs;
  bool never_runs = false;
};

/// Why a node can have no kernel.
struct Obstacle {
  std::string reason;        ///< empty if it can have one
  bool is_shape_arithmetic;  ///< it needs none: hosts compute it on the CPU on purpose
};

}  // namespace opgraft::compiler
