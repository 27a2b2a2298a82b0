// All that is known about the model being built.
#pragma once

#include "compiler/interface/graph.hpp"
#include "compiler/interface/options.hpp"
#include "compiler/model/connections.hpp"
#include "compiler/model/shapes.hpp"

namespace opgraft::compiler {

struct Model {
  const Graph& graph;
  const ModelShapes& shapes;
  const Connections& connections;
  const Options& options;
};

}  // namespace opgraft::compiler
