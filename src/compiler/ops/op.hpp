// What an operator's rule sees of its node, and the few things that it may do.
#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "compiler/interface/graph.hpp"
#include "compiler/ir/sizes.hpp"
#include "compiler/ir/tensor.hpp"

namespace opgraft::compiler {

/// What the rules of one pass over some nodes have built.
struct Formulas {
  struct IndexUse {
    Tensor indices;
    Index limit;
  };

  int opset;
  Sizes sizes;
  Tensors tensors{};
  std::vector<std::string> faults{};
  std::vector<IndexUse> index_uses{};
  std::vector<Tensor> nan_sources{};  ///< what `Op::define_gathered` has made with a check
  std::size_t checks_without_nan = 0;
  /// Only the passes over a whole model have it: there, a size that data decides is no error.
  std::function<Index()> fresh_symbol{};
  /// Products with so many rows unpack their weights into memory first, and are then ordinary ones.
  std::optional<Index> unpacking_rows{};
  bool is_proof = false;     ///< a constant size will be taken as proven
  bool rank_varies = false;  ///< a rule has given a rank that only holds at some sizes
};

using Axes = std::vector<int>;
/// Axes [begin, end).
Axes axes_between(int begin, int end);

class Op {
 public:
  Op(const Node& node, std::vector<std::optional<Tensor>> inputs, Formulas& formulas)
      : node_(node), inputs_(std::move(inputs)), formulas_(formulas) {}

  [[nodiscard]] const Node& node() const { return node_; }
  /// For a node of the function that this one calls.
  Formulas& formulas() { return formulas_; }
  [[nodiscard]] int opset() const { return formulas_.opset; }
  [[nodiscard]] int input_count() const { return static_cast<int>(inputs_.size()); }
  [[nodiscard]] int output_count() const { return static_cast<int>(node_.outputs.size()); }
  [[nodiscard]] bool has(int input) const;
  [[nodiscard]] Tensor input(int input) const;
  [[nodiscard]] Tensor float_input(int input, int min_rank = 0) const;

  /// An attribute. One that no rule reads is refused, never ignored.
  template <class T>
  std::optional<T> attribute(const std::string& name);
  std::int64_t integer(const std::string& name, std::optional<std::int64_t> fallback = std::nullopt);
  bool flag(const std::string& name, bool fallback = false) { return integer(name, fallback ? 1 : 0) != 0; }
  double real(const std::string& name, double fallback) { return attribute<double>(name).value_or(fallback); }
  /// The first choice is the default.
  std::string choice(const std::string& name, const std::vector<std::string>& choices);
  void ignore(const std::string& name) { read_.insert(name); }
  void refuse_unread_attributes() const;

  /// The elements of an input that decides a shape, so that the host has to know it.
  std::vector<Index> sizes_in(int input);
  /// One such element, an int64 that was computed from `what`.
  Index size_in(Value element, const std::string& what);
  /// The same for a list that was the attribute `name` in older opsets.
  std::optional<std::vector<Index>> list(const std::string& name, int input);
  [[nodiscard]] std::int64_t constant(Index size, const std::string& what) const;
  [[nodiscard]] int axis(std::int64_t axis, int rank) const;
  /// In the order given.
  std::optional<Axes> axes(int input, int rank);

  Sizes& sizes() { return formulas_.sizes; }
  void require(Index truth, const Message& otherwise);
  /// A size that both must be.
  Index same(Index a, Index b, const Message& otherwise);
  [[noreturn]] static void fail(const std::string& reason);
  /// A size that data decides, which the shape pass can carry on with but no graft can.
  Index unknown_size(const std::string& reason);
  /// The same for anything else that keeps the node from a graft but leaves its shapes known.
  void refuse(const std::string& reason);
  /// A size on which hosts and ONNX's shape inference differ, so that nothing may rely on it outside a graft.
  Index disputed(Index size) { return formulas_.is_proof ? formulas_.fresh_symbol() : size; }
  /// For a rule whose result has another rank if one of these has another value.
  void rank_depends_on(const Shape& sizes);
  /// A size that data decides, for a built-in that counts it on the device.
  Index counted_size() { return formulas_.fresh_symbol(); }
  [[nodiscard]] const std::string& refusal() const { return refusal_; }

  Shape broadcast(const std::vector<Shape>& shapes);
  /// The element of `tensor` that lands on `coords` when it is broadcast to `shape`.
  Value read_broadcast(Tensor tensor, const Coords& coords, const Shape& shape);
  /// An element of `indices` as a position along an axis of `extent`. A bad one is a fault.
  Index lookup(Tensor indices, const Coords& coords, Index extent);
  /// The same for any value, where a bad one has "met `what`". A negative one counts from the end.
  Index checked(Value value, Index extent, const std::string& what);
  /// As `define`, for a formula that only picks an element at places from `lookup` and `checked`. Where one of those
  /// is bad, a float is NaN.
  Tensor define_gathered(DType dtype, Shape shape, const Tensors::Formula& formula);
  void note_index_use(Tensor indices, Index limit) { formulas_.index_uses.push_back({indices, limit}); }

  Tensor define(DType dtype, Shape shape, const Tensors::Formula& formula) {
    return formulas_.tensors.define(dtype, std::move(shape), formula);
  }
  /// An output of an operator that stays with the host.
  Tensor opaque(DType dtype, Shape shape) { return formulas_.tensors.in_memory(dtype, std::move(shape)); }
  /// Tells the choice of index width that positions get this far, although no tensor is that large.
  void reach(Index position) { opaque(DType::Int64, {position}); }

 private:
  const Node& node_;
  std::vector<std::optional<Tensor>> inputs_;
  Formulas& formulas_;
  std::vector<Value> are_good_;  ///< one for each call of `checked`
  std::set<std::string> read_;
  std::string refusal_;
};

template <class T>
std::optional<T> Op::attribute(const std::string& name) {
  const auto found = node_.attributes.find(name);
  if (found == node_.attributes.end()) return std::nullopt;
  read_.insert(name);
  if (const T* value = std::get_if<T>(&found->second)) return *value;
  fail("its attribute '" + name + "' has the wrong type");
}

/// `items[begin, end)`.
inline std::vector<Index> range(const std::vector<Index>& items, int begin, int end) {
  return {items.begin() + begin, items.begin() + end};
}

inline std::vector<Index> joined(std::initializer_list<std::vector<Index>> lists) {
  std::vector<Index> all;
  for (const auto& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

inline std::vector<Index> replaced(std::vector<Index> items, int at, Index item) {
  items[at] = item;
  return items;
}

/// `element(k)` for k = `which`, one of [0, count).
Value choose(Index which, int count, const std::function<Value(int)>& element);

}  // namespace opgraft::compiler
