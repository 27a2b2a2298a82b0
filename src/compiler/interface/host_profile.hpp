// All that the choice of nodes knows about a host. The compiler itself names none.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

namespace opgraft::compiler {

/// Picks out nodes. A field that is 0 or empty asks nothing, and an attribute that a node lacks counts as 0.
struct NodePattern {
  using Choices =
      std::map<std::string, std::vector<std::variant<std::int64_t, std::string, std::vector<std::int64_t>>>>;

  std::string op_type;  ///< as `qualified_op_type` gives it
  int version = 0;
  std::vector<int> dtypes{};   ///< ONNX's codes
  int typed_input = -1;        ///< the input that has one of `dtypes`, or -1 for the first output
  Choices having{};            ///< each of these attributes has one of its values
  Choices lacking{};           ///< none of these has
  std::int64_t head_size = 0;  ///< the last size of the first output, over the attribute `num_heads`
};

/// What the host makes of the nodes next to its convolutions and products, which a graft must not take from it.
struct HostFusions {
  using OpTypes = std::vector<std::string>;

  OpTypes into_weights{};       ///< folded into the convolution before them, given a constant operand
  OpTypes activations{};        ///< part of a quantised operator, and as fast as a graft between two convolutions
  OpTypes product_scales{};     ///< folded into a product, given one constant number
  bool padding = false;         ///< before a convolution
  bool transposes = false;      ///< of the last two axes, before a product
  bool biases = false;          ///< after a product that it can make a Gemm of
  bool bert_attention = false;  ///< the blocks of BERT and DistilBERT
  bool quantised = false;       ///< whole stretches between quantised tensors
  /// It launches a kernel of its own for the bias of these, which a graft that follows can save.
  OpTypes separate_biases{};
};

/// Only the ratios of these matter.
struct HostCosts {
  double node_microseconds = 0;  ///< to get to a node
  double launch_microseconds = 0;
  double bytes_per_microsecond = 1;
  /// How far the host's kernel is from the speed of a copy, by op type. A key that ends in `*` is a prefix.
  std::map<std::string, double> slowdowns{};
};

struct HostProfile {
  /// The host fuses so much itself that it gives up only `refused` nodes, and whatever must go with those.
  bool keeps_what_it_runs = false;
  std::vector<int> refused{};      ///< positions in the graph
  std::vector<int> inner_types{};  ///< the only ones that may pass between nodes, unless empty

  std::vector<NodePattern> on_cpu{};     ///< it has no GPU kernel, so that any graft is faster
  std::vector<NodePattern> faster{};     ///< its kernel beats ours in a way that the costs cannot see
  std::vector<NodePattern> different{};  ///< its results depart from ONNX's, which a graft would follow
  HostFusions fusions{};
  HostCosts costs{};
};

}  // namespace opgraft::compiler
