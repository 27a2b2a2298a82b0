// The nodes that a host folds into a product, a convolution or an attention kernel of its own.
//
// It finds them by pattern, so a graft that took one would turn work that was free into a kernel.
#pragma once

#include <string_view>
#include <vector>

#include "compiler/interface/host_profile.hpp"
#include "compiler/select/products.hpp"

namespace opgraft::compiler {

struct HostFusion {
  std::string_view reason{};  ///< empty for a node that is part of none
  bool is_free = false;       ///< it costs the host nothing, so no graft could do better
  bool yields_bias = false;   ///< its third input is better added by the graft that follows
};

/// For each node. `is_fixed` says which nodes the host computes when it loads the model, and `is_wanted`
/// which would get a generated kernel but for these fusions.
std::vector<HostFusion> find_host_fusions(const Model& model, const HostFusions& host,
                                          const std::vector<bool>& is_fixed, const std::vector<bool>& is_wanted,
                                          const std::vector<ProductRole>& products);

}  // namespace opgraft::compiler
