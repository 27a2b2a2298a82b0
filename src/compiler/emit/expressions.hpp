// Writes values and indices as statements, each once and in the outermost loop that can hold it.
#pragma once

#include <array>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "compiler/emit/parameters.hpp"
#include "compiler/schedule/schedule.hpp"

namespace opgraft::compiler {

using Lines = std::vector<std::string>;

/// The loops of a kernel, from the outside in. The text within them may use `item`, `chunk`, `lanes` and `lane`.
enum class Level : std::uint8_t { Row, Chunk, Lane };

class Expressions {
 public:
  Expressions(const Schedule& schedule, Parameters& parameters);

  // Each gives text that stands for it, after adding the statements that it needs.
  std::string value(Value value);
  std::string index(Index index);

  void add(Level level, std::string line) { scope(level).lines.push_back(std::move(line)); }
  /// Hands over a level's statements. Its loop ends there, unless it is the row's.
  Lines take(Level level);

  /// Has `value` computed into registers that outlive its loop.
  void carry(const ValueNode* value) { to_carry_.insert(value); }
  void forget_carried() { carried_.clear(); }
  /// `value` is in the variable `name` from now on.
  void bind(Value value, std::string name) { scope(Level::Row).names[value.get()] = std::move(name); }

  std::string fresh_name(const char* role) { return role + std::to_string(next_name_++); }
  [[nodiscard]] std::string vector_type(DType dtype) const;

 private:
  struct Scope {
    Lines lines;
    std::unordered_map<const void*, std::string> names;
  };

  Scope& scope(Level level) { return scopes_[static_cast<std::size_t>(level)]; }
  static Level level_of(VarSet vars);

  [[nodiscard]] std::string packed_type(DType dtype) const;
  std::string define(Value value);
  std::string formula(Value value);
  /// What a load reads from: its buffer, with a cache policy if that is small and read many times over.
  std::string source(Value load);
  std::string vector_load(Value load);
  /// When a Load or a Checked is really needed; empty for always.
  std::string condition(Value access, Level level);
  std::string atom(const Atom& atom);
  std::string atom_formula(const Atom& atom);

  const Schedule& schedule_;
  Parameters& parameters_;
  std::array<Scope, 3> scopes_;
  std::unordered_set<const ValueNode*> for_row_stores_;
  std::unordered_set<const ValueNode*> to_carry_;
  std::unordered_map<const ValueNode*, std::string> carried_;
  std::unordered_map<int, std::string> reused_;
  int next_name_ = 0;
};

}  // namespace opgraft::compiler
