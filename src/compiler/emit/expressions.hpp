// Writes values and indices as statements, each once and in the outermost loop that can hold it.
#pragma once

#include <array>
#include <map>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "compiler/emit/parameters.hpp"
#include "compiler/schedule/access.hpp"

namespace opgraft::compiler {

using Lines = std::vector<std::string>;

Lines block(const std::string& head, const Lines& body);
Lines unrolled(const char* variable, int count, const Lines& body);

/// The loops of a kernel, from the outside in. The text within them may use `item`, `chunk`, `lanes` and `lane`.
/// Where a thread has several rows, each level also has loops of its own over `r`, and what depends on that is an
/// array.
enum class Level : std::uint8_t { Row, Chunk, Lane };

class Expressions {
 public:
  Expressions(const Schedule& schedule, Parameters& parameters);

  // Each gives text that stands for it, after adding the statements that it needs.
  std::string value(Value value);
  std::string index(Index index);

  /// Adds a statement after all that its level has so far.
  void add(Level level, std::string line);
  /// The same, once for each of the thread's rows.
  void add_for_rows(Level level, std::string line);
  /// The subscript for the current one of those.
  [[nodiscard]] const char* row() const { return schedule_.row_lanes > 1 ? "[r]" : "[0]"; }
  /// Hands over a level's statements. Its loop ends there, unless it is the row's.
  Lines take(Level level);

  /// Has `value` computed into registers that outlive its loop.
  void carry(const ValueNode* value) { to_carry_.insert(value); }
  void forget_carried() { carried_.clear(); }
  /// `value` is in the variable `name` from now on.
  void bind(Value value, std::string name);

  /// The same in every loop, for a value that the code is given rather than computes.
  void hand_in(Value value, std::string name) { carried_[value.get()] = std::move(name); }

  std::string fresh_name(const char* role) { return role + std::to_string(next_name_++); }

 private:
  struct Scope {
    Lines lines;
    Lines for_rows;  ///< the loop that follows `lines`
    std::unordered_map<const void*, std::string> names;
  };

  Scope& scope(Level level) { return scopes_[static_cast<std::size_t>(level)]; }
  static Level level_of(VarSet vars);

  void close_rows(Level level);
  /// Lets the loads so far be used up before more are issued, where there are too many to hold in registers.
  void end_batch();
  /// Declares a variable for what varies with `vars`, and returns the text for its current element.
  std::string assign(const char* role, const std::string& type, VarSet vars, const std::string& text,
                     bool is_carried = false);
  std::string define(Value value);
  std::string formula(Value value);
  /// What a load reads from: its buffer, with a cache policy if that is small and read many times over.
  std::string source(Value load);
  std::string vector_load(Value load, const Run& run);
  /// The load that `value` widens, if it is a vector of a half type, and `value` is the identity where it is masked.
  [[nodiscard]] Value half_vector(Value value, Function function) const;
  /// The operands of a chain of maximums or of minimums, if each is a `half_vector`.
  [[nodiscard]] std::vector<Value> half_vectors(Value value, Function function) const;
  /// Compares them two lanes at a time, as they lie in memory.
  std::string packed_extreme(Value value, const std::vector<Value>& loads);
  /// The element that a load reads where its mask holds. Elsewhere it is any.
  std::string span_element(Value load, const Span& span);
  /// The text of `value` where `condition` holds, which may spare a load its mask.
  std::string value_where(Value condition, Value value);
  /// When a Load or a Checked is really needed; empty for always.
  std::string condition(Value access, Level level);
  /// The factors of a product. Both bounds of a range become one unsigned comparison.
  std::vector<std::string> atoms(std::vector<const Atom*> factors);
  std::string atom(const Atom& atom);
  std::string atom_formula(const Atom& atom);

  const Schedule& schedule_;
  Parameters& parameters_;
  std::array<Scope, 3> scopes_;
  std::unordered_set<const ValueNode*> for_row_stores_;
  std::unordered_set<const ValueNode*> to_carry_;
  std::unordered_map<const void*, std::string> carried_;
  std::unordered_map<std::int64_t, int> loads_of_;  ///< by tensor
  std::unordered_map<int, std::string> reused_;
  std::map<std::pair<std::int64_t, const void*>, std::string> vectors_;  ///< of spans, by tensor and start
  bool is_batched_;
  int loads_in_batch_ = 0;
  int next_name_ = 0;
};

}  // namespace opgraft::compiler
