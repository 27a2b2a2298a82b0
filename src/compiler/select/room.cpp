#include "compiler/select/room.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <unordered_map>

namespace opgraft::compiler {
namespace {

/// Spells out nodes with their tensors numbered, so that two spellings are equal only if the functions are.
class Spelling {
 public:
  void add(const std::string& tensor) {
    write(tensor.empty() ? 0 : numbers_.emplace(tensor, numbers_.size() + 1).first->second);
  }

  void add(const std::string& name, const Constant& constant) {
    add(name);
    write(constant);
    if (!constant.data) write(name);
  }

  void add(const Node& node) {
    write(qualified_op_type(node));
    for (const std::vector<std::string>* tensors : {&node.inputs, &node.outputs}) {
      write(tensors->size());
      for (const std::string& tensor : *tensors) add(tensor);
    }
    for (const auto& [name, attribute] : node.attributes) {
      write(name);
      std::visit([&](const auto& value) { write(value); }, attribute);
    }
    // A model's own functions may share a name.
    if (const auto body = node.expand && !node.domain.empty() ? node.expand({}) : std::nullopt) {
      Spelling inner;
      for (const Declared& input : body->inputs) inner.add(input.name);
      for (const auto& [name, constant] : body->constants) inner.add(name, constant);
      for (const Node& each : body->nodes) inner.add(each);
      write(inner.text());
    }
  }

  template <class T>
  void write(const T& value) {
    const std::string text = fmt::format("{}", value);
    fmt::format_to(std::back_inserter(text_), "{}:{}", text.size(), text);
  }

  void write(const Constant& constant) {
    write(constant.dtype);
    write(constant.shape);
    write(constant.data.value_or(""));
  }

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  std::unordered_map<std::string, std::size_t> numbers_;
  std::string text_;
};

std::string kind_of(const Model& model, const Graft& graft) {
  Spelling spelling;
  for (const program::Input& input : graft.program.inputs) {
    spelling.add(input.name);
    spelling.write(static_cast<int>(input.dtype));
    // A built-in's function is written for its sizes.
    if (!graft.builtin.empty()) spelling.write(input.shape);
  }
  for (const std::string& name : graft.constants) spelling.add(name, model.graph.constants.at(name));
  for (const int node : graft.body) spelling.add(model.graph.nodes[node]);
  for (const Declared& output : graft.outputs) spelling.add(output.name);
  return spelling.text();
}

struct GraftKind {
  bool is_builtin = false;
  double saving = 0;
  std::vector<std::size_t> grafts{};
};

}  // namespace

std::vector<bool> find_surplus(const Model& model, const std::vector<const Graft*>& grafts, std::size_t room) {
  std::vector<bool> is_surplus(grafts.size());
  if (grafts.size() <= room) return is_surplus;
  std::vector<GraftKind> kinds;
  std::unordered_map<std::string, std::size_t> places;
  for (std::size_t at = 0; at < grafts.size(); ++at) {
    const auto [place, is_new] = places.emplace(kind_of(model, *grafts[at]), kinds.size());
    if (is_new) kinds.push_back({!grafts[at]->builtin.empty()});
    kinds[place->second].saving += grafts[at]->saving;
    kinds[place->second].grafts.push_back(at);
  }
  std::ranges::stable_sort(kinds, std::greater<>(),
                           [](const GraftKind& kind) { return std::pair(kind.is_builtin, kind.saving); });
  for (std::size_t rank = room; rank < kinds.size(); ++rank) {
    for (const std::size_t at : kinds[rank].grafts) is_surplus[at] = true;
  }
  return is_surplus;
}

}  // namespace opgraft::compiler
