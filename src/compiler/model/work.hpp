// How much each node has to do, so that a build can say what share it has grafted and what matters most of the rest.
#pragma once

#include <set>
#include <vector>

#include "compiler/interface/grafting.hpp"
#include "compiler/model/model.hpp"

namespace opgraft::compiler {

/// One for each node.
std::vector<Work> find_work(const Model& model, const std::set<int>& lacking_input);

/// A free size counts as 64.
double typical_count(const Shape& shape);

}  // namespace opgraft::compiler
