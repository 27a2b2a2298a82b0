#include "compiler/ir/sizes.hpp"

#include <algorithm>

namespace opgraft::compiler {

void Message::append(const Shape& shape) {
  append("[");
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (axis > 0) append(", ");
    append(shape[axis]);
  }
  append("]");
}

std::string Message::text() const {
  std::string text;
  for (const auto& part : parts_) {
    if (const auto* size = std::get_if<Index>(&part)) {
      text += size->constant() ? to_string(*size) : "?";
    } else {
      text += std::get<std::string>(part);
    }
  }
  return text;
}

bool Sizes::assume(Index truth) {
  if (truth == 1) return true;
  if (truth == 0 || mode_ == Mode::Exact) return false;
  assumptions_.push_back(truth);
  return true;
}

bool Sizes::assume_equal(Index a, Index b) {
  if (a == b) return true;
  if (!assume(equal(a, b))) return false;
  equalities_.emplace_back(a, b);
  return true;
}

Index Sizes::broadcast(Index a, Index b) {
  std::vector<Index> sources;
  for (const Index size : {a, b}) {
    const auto known = broadcast_from_.find(size.identity());
    for (const Index source : known == broadcast_from_.end() ? std::vector{size} : known->second) {
      if (std::ranges::count(sources, source) == 0) sources.push_back(source);
    }
  }
  std::ranges::sort(sources, {}, &Index::hash);
  Index largest = 0;
  Index smallest = 1;
  for (const Index source : sources) {
    largest = max(largest, source);
    smallest = min(smallest, source);
  }
  const Index result = largest * smallest;
  broadcast_from_.emplace(result.identity(), std::move(sources));
  return result;
}

void Sizes::require(Index truth, Message message) {
  // The shape pass only guesses, and the exact lowering's requirements cover the likely one.
  if (truth == 1 || mode_ == Mode::Likely) return;
  if (std::ranges::find(requirements_, truth, &Requirement::holds) != requirements_.end()) return;
  requirements_.push_back({truth, std::move(message)});
}

}  // namespace opgraft::compiler
