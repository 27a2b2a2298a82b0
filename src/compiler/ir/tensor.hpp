// Tensors: each is either in memory already, or a formula for its elements.
#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "compiler/interface/graph.hpp"
#include "compiler/ir/value.hpp"

namespace opgraft::compiler {

struct TensorData {
  int id;  ///< above the ids of the tensors that it reads
  DType dtype;
  Shape shape;
  Value formula{};  ///< over `axis_vars(shape)`; none for a tensor in memory
  /// The elements in terms of sizes and constants, for a small tensor that needs nothing else.
  std::optional<std::vector<Value>> elements{};
  bool is_guessed = false;  ///< some of `elements` are fresh symbols that stand for data
};

class Tensor {
 public:
  explicit Tensor(const TensorData& data) : data_(&data) {}

  const TensorData* operator->() const { return data_; }
  [[nodiscard]] int rank() const { return static_cast<int>(data_->shape.size()); }
  [[nodiscard]] Index size(int axis) const { return data_->shape[static_cast<std::size_t>(axis)]; }
  /// Follows from constants and sizes, whatever the data.
  [[nodiscard]] bool is_known() const { return data_->elements && !data_->is_guessed; }

  /// The element at `coords`, in its compute type.
  Value operator()(const Coords& coords) const;

 private:
  const TensorData* data_;
};

class Tensors {
 public:
  using Formula = std::function<Value(const Coords&)>;

  Tensor in_memory(DType dtype, Shape shape);
  Tensor constant(const Constant& constant);
  /// In memory, with symbols for its elements so that shapes made from them at least have a rank.
  Tensor guessed(DType dtype, Shape shape, const std::function<Index()>& fresh_symbol);
  Tensor define(DType dtype, Shape shape, const Formula& formula);

  [[nodiscard]] int size() const { return static_cast<int>(tensors_.size()); }
  [[nodiscard]] Tensor at(int id) const { return Tensor(tensors_[static_cast<std::size_t>(id)]); }

 private:
  TensorData& add(DType dtype, Shape shape);
  void evaluate(TensorData& tensor) const;

  std::deque<TensorData> tensors_;
};

/// The elements of a constant whose data is there, in their compute type.
std::vector<Value> decode(const Constant& constant);
/// Throws for a type that we have no kernels for.
DType supported_dtype(std::int64_t onnx_code);

}  // namespace opgraft::compiler
