// How a hand-written operator plugs into the compiler: it brings shape rules, and turns its nodes into a Program.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/model/model.hpp"
#include "compiler/ops/rules.hpp"
#include "program/program.hpp"

namespace opgraft::compiler {

struct Builtin {
  std::string name;  ///< that of its folder
  /// By `qualified_op_type`. A rule returns opaque tensors, and reads or ignores every
  /// attribute. Its `Op::fail` is the reason why the node cannot be grafted.
  Rules rules;
  /// The Program for `members`, which are sorted. Its inputs and outputs are named after the model's tensors. It writes
  /// at least `outputs`; the count of an exact size is one more output, under an unused name. Throws `Error`.
  std::function<program::Program(const Model&, const std::vector<int>& members,
                                 const std::vector<std::string>& outputs)>
      compile;
  /// Given its own nodes, the standard ones that it takes over too. All of those that touch then share a graft, as far
  /// as convexity allows. Without this, each node is a graft.
  std::function<std::vector<int>(const Model&, const std::vector<int>& own)> absorb{};
  /// Of a group's members, one that it took over but cannot do with only these others. That node is given back, and the
  /// groups are formed again.
  std::function<std::optional<int>(const Model&, const std::vector<int>& members)> misfit{};
  /// No host runs its nodes, so they are grafted whatever the user chooses, and a refusal is an error.
  bool is_required = false;
  /// Its graft may be joined with those that touch it (compiler/join.hpp). Its kernels must use `og::report_fault`.
  bool may_share_graft = false;
  /// It selects or sorts. Its kernels are plain and take blocks of any size, so they can read counted axes
  /// (compiler/plan/counted.hpp). Its results jump with the last bit of its data, so `verify` looks at that data.
  bool selects = false;
  /// Its outputs' ranks follow those of its inputs, which must therefore be certain.
  bool takes_any_rank = false;
  /// By op type, an input that decides a shape. The graft redoes the shape arithmetic that gives it.
  std::map<std::string, int> size_inputs{};
  /// Op types that are its own only where an input's values come from data. Otherwise they are generated.
  std::set<std::string> only_from_data{};
  /// Why the host keeps a node that it runs on the GPU, unless the user chooses it. Empty for one that is taken.
  std::function<std::string_view(const Model&, const Node&)> why_left{};
};

}  // namespace opgraft::compiler
