// The compiler's errors that name a node. Others give only a cause, to which whoever knows the node adds its name.
#pragma once

#include <string>

#include "compiler/interface/graph.hpp"
#include "opgraft/error.hpp"
#include "program/text.hpp"

namespace opgraft::compiler {

class NodeError : public Error {
 public:
  NodeError(const Node& node, const std::string& cause)
      : Error(program::printable("cannot graft " + describe(node) + ": " + cause + ".")) {}
};

/// For a chosen node that we cannot generate. The remedy is for the caller to add.
class Refused : public NodeError {
 public:
  using NodeError::NodeError;
};

}  // namespace opgraft::compiler
