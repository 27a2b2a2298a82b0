// The compiler's entry points: from a graph to grafts, each with a Program that has source but no device code yet.
#pragma once

#include <string>
#include <vector>

#include "compiler/interface/errors.hpp"
#include "compiler/interface/grafting.hpp"
#include "compiler/interface/host_profile.hpp"
#include "compiler/interface/model_graph.hpp"
#include "compiler/interface/options.hpp"

namespace opgraft::compiler {

struct Builtin;

Preparation prepare(const ModelGraph& graph, const HostProfile& host, const Choice& choice, const Options& options,
                    const std::vector<Builtin>& builtins);

/// Throws `Error` for a node that cannot be grafted, if the user chose it or the host needs it to be.
Grafting plan_grafts(const ModelGraph& graph, const HostProfile& host, const Choice& choice, const Options& options,
                     const std::vector<Builtin>& builtins);

/// One for each node.
std::vector<Obstacle> obstacles(const ModelGraph& graph, const std::vector<Builtin>& builtins);

/// By node.
std::map<int, std::vector<Subgraph>> infer_subgraphs(const ModelGraph& graph, const std::vector<Builtin>& builtins);

/// Every tensor whose type and rank are known, with the sizes that are `proven`, or else with those expected.
std::vector<Declared> infer_tensors(const ModelGraph& graph, const std::vector<Builtin>& builtins, bool proven);

/// The op types that have a formula.
std::vector<std::string> supported_operators();

}  // namespace opgraft::compiler
