#include "hosts/tensorrt/output_shapes.hpp"

#include <fmt/core.h>

#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "opgraft/error.hpp"
#include "program/expr_table.hpp"

namespace opgraft::tensorrt {
namespace {

using nvinfer1::DimensionOperation;
using nvinfer1::IDimensionExpr;
using Op = Expr::Op;

std::optional<DimensionOperation> operation_for(Op op) {
  switch (op) {
    case Op::Add:
      return DimensionOperation::Sum;
    case Op::Subtract:
      return DimensionOperation::Subtract;
    case Op::Multiply:
      return DimensionOperation::Product;
    case Op::Min:
      return DimensionOperation::Min;
    case Op::Max:
      return DimensionOperation::Max;
    case Op::Equal:
      return DimensionOperation::Equal;
    case Op::Less:
      return DimensionOperation::Less;
    case Op::FloorDiv:
      return DimensionOperation::FloorDiv;
    case Op::CeilDiv:
      return DimensionOperation::CeilDiv;
    default:
      return std::nullopt;
  }
}

const IDimensionExpr& made(const IDimensionExpr* expr) {
  if (expr == nullptr) throw Error("TensorRT refused the formula for an output's shape");
  return *expr;
}

/// Hands each distinct subexpression to TensorRT once.
class Translator {
 public:
  Translator(std::span<const nvinfer1::DimsExprs> inputs, nvinfer1::VExprBuilder& builder)
      : inputs_(inputs), builder_(builder) {}

  const IDimensionExpr& operator()(const Expr& expr) {
    const program::Slot slot = table_.add(expr);
    while (done_.size() < table_.rows().size()) done_.push_back(&translate(table_.rows()[done_.size()]));
    return *done_[slot];
  }

 private:
  const IDimensionExpr& translate(const program::Row& row) {
    if (row.op == Op::Constant) return made(builder_.constant(row.first));
    if (row.op == Op::Axis) {
      return made(inputs_[static_cast<std::size_t>(row.first)].sizes[static_cast<std::size_t>(row.second)]);
    }
    const std::optional<DimensionOperation> operation = operation_for(row.op);
    if (!operation) {
      throw Error(fmt::format("an output's shape uses '{}', which TensorRT cannot state", program::name_of(row.op)));
    }
    const bool divides = row.op == Op::FloorDiv || row.op == Op::CeilDiv;
    return made(
        builder_.operation(*operation, *done_[row.left()], divides ? divisor(row.right()) : *done_[row.right()]));
  }

  /// Our formulas may divide by zero in a branch that is not taken, and TensorRT's may not. So zero becomes one; where
  /// the quotient does matter, the operator refuses the call.
  const IDimensionExpr& divisor(program::Slot slot) {
    const program::Row& row = table_.rows()[slot];
    if (row.op == Op::Constant && row.first != 0) return *done_[slot];
    const IDimensionExpr& zero = made(builder_.constant(0));
    const IDimensionExpr& is_zero = made(builder_.operation(DimensionOperation::Equal, *done_[slot], zero));
    return made(builder_.operation(DimensionOperation::Sum, *done_[slot], is_zero));
  }

  std::span<const nvinfer1::DimsExprs> inputs_;
  nvinfer1::VExprBuilder& builder_;
  program::ExprTable table_;
  std::vector<const IDimensionExpr*> done_;
};

/// By the index of the count. TensorRT takes one bound for each count, so outputs that share it get the largest.
std::map<int, Expr> capacities(const Signature& signature) {
  std::map<int, Expr> by_count;
  for (const Signature::Output& output : signature.outputs) {
    if (!output.exact) continue;
    const Expr& capacity = output.shape[static_cast<std::size_t>(output.exact->axis)];
    const auto [entry, added] = by_count.emplace(output.exact->count, capacity);
    if (!added) entry->second = max(entry->second, capacity);
  }
  return by_count;
}

}  // namespace

void state_output_shapes(const Signature& signature, std::span<const nvinfer1::DimsExprs> inputs,
                         std::span<nvinfer1::DimsExprs> outputs, nvinfer1::VExprBuilder& builder) {
  Translator translate(inputs, builder);
  std::map<int, const IDimensionExpr*> size_tensors;
  for (const auto& [count, capacity] : capacities(signature)) {
    // TensorRT tunes the layers that follow for the typical size.
    const IDimensionExpr& typical = translate(ceil_div(capacity, 2));
    size_tensors[count] = &made(builder.declareSizeTensor(count, typical, translate(capacity)));
  }

  for (std::size_t index = 0; index < outputs.size(); ++index) {
    const Signature::Output& output = signature.outputs[index];
    if (std::cmp_greater(output.shape.size(), nvinfer1::kMaxDims)) {
      throw Error(fmt::format("output {} has rank {}, and TensorRT's limit is {}", index, output.shape.size(),
                              nvinfer1::kMaxDims));
    }
    outputs[index].rank = static_cast<std::int32_t>(output.shape.size());
    for (std::size_t axis = 0; axis < output.shape.size(); ++axis) {
      const bool exact = output.exact && std::cmp_equal(output.exact->axis, axis);
      outputs[index].sizes[axis] = exact ? size_tensors[output.exact->count] : &translate(output.shape[axis]);
    }
  }
}

}  // namespace opgraft::tensorrt
