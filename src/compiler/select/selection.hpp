// Which nodes to graft.
#pragma once

#include <string>
#include <vector>

#include "compiler/interface/grafting.hpp"
#include "compiler/interface/host_profile.hpp"
#include "compiler/select/products.hpp"

namespace opgraft::compiler {

struct Selection {
  std::vector<int> nodes{};             ///< sorted
  std::vector<std::string> why_left{};  ///< for each node of the graph, why the host keeps it if it does
  std::vector<ProductRole> products;    ///< for each node of the graph
  std::vector<bool> is_on_cpu{};  ///< for each node, if the choice is for speed: the host has no GPU kernel for it
  std::vector<int> biases{};      ///< as in `Preparation`
};

/// Throws `Refused` for a node that the user chose and we cannot generate.
Selection select_nodes(const Model& model, const HostProfile& host, const Choice& choice,
                       std::vector<std::string>& notes);

Preparation find_preparation(const Model& model, const HostProfile& host, const Choice& choice);

}  // namespace opgraft::compiler
