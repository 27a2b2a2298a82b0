// Tells which matrix products we expect to run faster than the host, and which nodes make up an attention.
#pragma once

#include <string_view>
#include <vector>

#include "compiler/model/model.hpp"

namespace opgraft::compiler {

/// For one node.
struct ProductRole {
  std::string_view why_left{};  ///< not empty if it has a product that the host is better at
  bool is_anchor = false;       ///< it has products, and all get a tuned kernel
  /// It lies between an attention's two products, or is one of them. No graft may end there.
  bool is_in_attention = false;
  /// It gives an anchor its weights from the order in which they are stored, so the host must not compute it.
  bool is_filter = false;
};

std::vector<ProductRole> find_product_roles(const Model& model, bool is_nested = false);

}  // namespace opgraft::compiler
