// Sizes and positions: integer polynomials over symbols, loop variables and a few non-linear atoms.
//
// One canonical form serves shapes and addressing alike. It is what lets a Reshape of a Reshape vanish, and what
// proves that a vector load is contiguous when no size is known.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace opgraft::compiler {

/// Loop variables. Those below kMaxRank are the axes of the tensor being defined.
using VarId = int;
inline constexpr int kMaxRank = 16;
inline constexpr VarId kRow = 16;
inline constexpr VarId kColumn = 17;   ///< also what a reduction runs over
inline constexpr VarId kChunk = 18;    ///< a run of columns that one thread moves at once
inline constexpr VarId kLane = 19;     ///< a column within its chunk
inline constexpr VarId kShift = 20;    ///< how far a row starts past a chunk boundary
inline constexpr VarId kRowLane = 21;  ///< a row among the neighbours that one thread takes together

using VarSet = std::uint32_t;
constexpr VarSet bit(VarId id) { return VarSet{1} << static_cast<unsigned>(id); }

struct Atom;
struct ValueNode;

struct Term {
  std::int64_t coefficient;
  std::vector<const Atom*> factors;  ///< sorted
  bool operator==(const Term&) const = default;
};

class Index {
 public:
  Index(std::int64_t constant = 0);  // NOLINT(google-explicit-constructor)
  explicit Index(std::vector<Term> terms);
  explicit Index(const Atom& atom) : Index(std::vector<Term>{{1, {&atom}}}) {}

  /// A size: at least 0, and known when the kernel is launched.
  static Index symbol(int id);
  /// Runs over [0, extent).
  static Index var(VarId id, Index extent);
  /// A position in [0, extent) that `value` computes from tensor data.
  static Index lookup(const ValueNode* value, std::uint64_t hash, VarSet vars, Index extent);

  [[nodiscard]] const std::vector<Term>& terms() const;
  [[nodiscard]] std::optional<std::int64_t> constant() const;
  /// The atom, if the index is nothing else.
  [[nodiscard]] const Atom* atom() const;
  [[nodiscard]] VarSet vars() const;
  /// Depends on symbols alone, so the host can compute it.
  [[nodiscard]] bool is_size() const;
  [[nodiscard]] std::uint64_t hash() const;
  [[nodiscard]] const void* identity() const { return polynomial_; }

  bool operator==(const Index&) const = default;

 private:
  struct Polynomial;
  const Polynomial* polynomial_;
};

struct Atom {
  enum class Kind : std::uint8_t {
    Symbol,
    Var,     ///< below `a`
    Lookup,  ///< below `a`
    Div,     ///< rounds down; a divisor of 0 counts as 1
    Mod,     ///< what Div leaves
    Min,
    Max,
    Positive,  ///< 1 if a > 0, else 0
    Zero,      ///< 1 if a == 0, else 0
  };
  static constexpr char kTag = 'a';

  Kind kind;
  int id = 0;
  Index a;
  Index b;
  const ValueNode* value = nullptr;
  VarSet vars = 0;
  bool is_size = true;
  bool non_negative = true;
  std::uint64_t hash = 0;

  bool operator==(const Atom&) const = default;
  [[nodiscard]] bool is_truth() const { return kind == Kind::Positive || kind == Kind::Zero; }
  [[nodiscard]] bool is_division() const { return kind == Kind::Div || kind == Kind::Mod; }
  [[nodiscard]] bool is_leaf() const { return kind == Kind::Symbol || kind == Kind::Var || kind == Kind::Lookup; }
};

/// The atom as it stands, with no simplification: for algebra.cpp.
Index make_atom(Atom::Kind kind, Index a, Index b, bool non_negative);

Index operator+(Index a, Index b);
Index operator-(Index a, Index b);
Index operator*(Index a, Index b);
inline Index operator-(Index a) { return Index(0) - a; }

/// One summand of an index: a product of atoms that vary within a kernel, times a size.
struct ScaledPart {
  Index varying;  ///< 1 for the summand that is only a size
  Index scale;
};
std::vector<ScaledPart> scaled_parts(Index index);

/// Calls `visit` once for each atom, nested ones too, but not for the extents of variables.
void for_each_atom(Index index, const std::function<void(const Atom&)>& visit);

std::string to_string(Index index);

}  // namespace opgraft::compiler
