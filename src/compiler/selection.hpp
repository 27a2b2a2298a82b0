// Which nodes to graft.
#pragma once

#include <string>
#include <vector>

#include "compiler/connections.hpp"

namespace opgraft::compiler {

/// The nodes that we expect to run at least as fast as the host does, and that are no part of a fusion of its own.
std::vector<int> choose_nodes(const Graph& graph, const ModelShapes& shapes, const Connections& connections);

/// The user's choice, less its shape arithmetic, which `notes` then mentions. Throws for a node that we cannot
/// generate.
std::vector<int> accept_nodes(const Graph& graph, const ModelShapes& shapes, const Connections& connections,
                              std::vector<int> chosen, std::vector<std::string>& notes);

/// Whether a group does more than rename elements, which the host does for free and a graft by copying.
bool computes_anything(const Graph& graph, const std::vector<int>& group);

}  // namespace opgraft::compiler
