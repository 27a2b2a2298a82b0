// Groups chosen nodes that touch into grafts.
//
// A graft is one node, so no path may leave it and come back: fusing both sides of a MatMul would make a cycle.
#pragma once

#include <functional>
#include <vector>

namespace opgraft::compiler {

/// `producers[n]` are the nodes that node n waits for, all below n. Each group is sorted, and so is the list.
/// `may_join`, if given, says whether two chosen nodes may share a graft of that size, the sum of `sizes`.
std::vector<std::vector<int>> convex_groups(const std::vector<std::vector<int>>& producers,
                                            const std::vector<int>& chosen,
                                            const std::function<bool(int, int, std::size_t)>& may_join = {},
                                            std::vector<std::size_t> sizes = {});

}  // namespace opgraft::compiler
