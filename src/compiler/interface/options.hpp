// What the user may say about a build.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace opgraft::compiler {

struct Options {
  bool tf32 = false;                       ///< float32 products may round their operands to TF32
  std::string plan{};                      ///< grafts keep only the plans whose label starts with this
  std::optional<std::int64_t> capacity{};  ///< the most rows of a sparse tensor, or of a Range from data
  int oldest_architecture = 80;            ///< of those that the model is built for
};

/// Which nodes to graft, as far as the caller has a say. Nodes are positions in the graph.
struct Choice {
  std::optional<std::vector<int>> nodes;  ///< none leaves the choice to the compiler
  std::size_t room;                       ///< how many kinds of graft the model still has names for
  bool takes_fused_nodes = false;         ///< also chooses the nodes that the host would fuse into its own kernels
  std::map<int, std::string> left{};      ///< nodes that stay with the host if they can, each with the reason
  bool is_nested = false;                 ///< the graph is a subgraph, which the host cannot replay in a CUDA graph
};

}  // namespace opgraft::compiler
