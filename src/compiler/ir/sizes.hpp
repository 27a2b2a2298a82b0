// Answers the questions about sizes that cannot be settled until run time.
//
// Is this axis broadcast? Does this slice end past its axis? A graft is lowered twice. Once the likely answer is
// taken and noted, which gives simple addressing behind a guard. Once both answers stay open, which is always right.
#pragma once

#include <string>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

#include "compiler/ir/algebra.hpp"

namespace opgraft::compiler {

/// Text with sizes in it, which are filled in when it is shown.
class Message {
 public:
  template <class... Parts>
  explicit Message(const Parts&... parts) {
    (append(parts), ...);
  }

  [[nodiscard]] const std::vector<std::variant<std::string, Index>>& parts() const { return parts_; }
  /// With "?" for each size that is not known yet.
  [[nodiscard]] std::string text() const;

 private:
  void append(const std::string& text) { parts_.emplace_back(text); }
  void append(Index size) { parts_.emplace_back(size); }
  void append(const Shape& shape);
  void append(const Message& other) { parts_.insert(parts_.end(), other.parts_.begin(), other.parts_.end()); }

  std::vector<std::variant<std::string, Index>> parts_;
};

class Sizes {
 public:
  enum class Mode : std::uint8_t { Likely, Exact };

  struct Requirement {
    Index holds;
    Message message;
  };

  explicit Sizes(Mode mode) : mode_(mode) {}

  /// Whether to go on as if `truth` held.
  bool assume(Index truth);
  /// As `assume`, and notes the pair, so that the shape pass can give both one symbol.
  bool assume_equal(Index a, Index b);
  Index pick(Index likely_truth, Index yes, Index no) {
    return assume(likely_truth) ? yes : select(likely_truth, yes, no);
  }
  /// `size`, which is likely to be in range already.
  Index at_least(Index size, Index low) { return assume(at_most(low, size)) ? size : max(size, low); }
  Index no_more_than(Index size, Index high) { return assume(at_most(size, high)) ? size : min(size, high); }

  /// The larger of two sizes, unless one is 0.
  Index broadcast(Index a, Index b);

  void require(Index truth, Message message);

  [[nodiscard]] const std::vector<Index>& assumptions() const { return assumptions_; }
  [[nodiscard]] const std::vector<std::pair<Index, Index>>& equalities() const { return equalities_; }
  [[nodiscard]] const std::vector<Requirement>& requirements() const { return requirements_; }

 private:
  Mode mode_;
  /// The sizes that went into each broadcast, so that a long chain of nodes does not make an ever longer expression.
  std::unordered_map<const void*, std::vector<Index>> broadcast_from_;
  std::vector<Index> assumptions_;
  std::vector<std::pair<Index, Index>> equalities_;
  std::vector<Requirement> requirements_;
};

}  // namespace opgraft::compiler
