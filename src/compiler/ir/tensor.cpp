#include "compiler/ir/tensor.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "compiler/ir/rewrite.hpp"
#include "opgraft/error.hpp"

namespace opgraft::compiler {
namespace {

using Kind = ValueNode::Kind;

/// Shape arithmetic never needs more.
constexpr std::int64_t kMaxEvaluated = 64;

std::optional<std::int64_t> small_count(const Shape& shape) {
  const bool is_static = std::ranges::all_of(shape, [](Index size) { return size.constant().has_value(); });
  const auto elements = is_static ? count(shape).constant() : std::nullopt;
  return elements && *elements <= kMaxEvaluated ? elements : std::nullopt;
}

void check_rank(const Shape& shape) {
  if (shape.size() > kMaxRank) {
    throw Error(fmt::format("it has a tensor of rank {}, and opgraft stops at {}", shape.size(), kMaxRank));
  }
}

double from_float16(std::uint64_t bits) {
  const auto exponent = static_cast<int>((bits >> 10U) & 31U);
  const auto fraction = static_cast<double>(bits & 1023U);
  double magnitude = exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
  if (exponent == 31) magnitude = fraction == 0 ? std::numeric_limits<double>::infinity() : std::nan("");
  return (bits & 0x8000U) != 0 ? -magnitude : magnitude;
}

Value from_bits(DType dtype, std::uint64_t bits) {
  switch (dtype) {
    case DType::Float16:
      return literal(DType::Float32, from_float16(bits));
    case DType::BFloat16:
      return literal(DType::Float32, std::bit_cast<float>(static_cast<std::uint32_t>(bits << 16U)));
    case DType::Float32:
      return literal(dtype, std::bit_cast<float>(static_cast<std::uint32_t>(bits)));
    case DType::Float64:
      return literal(dtype, std::bit_cast<double>(bits));
    default:
      return integer(dtype, static_cast<std::int64_t>(bits));
  }
}

/// Where `read` finds its element, if the tensor that it reads only rearranges another.
Value element_read(const Tensors& tensors, Value read) {
  const Value formula = tensors.at(static_cast<int>(read->number))->formula;
  return formula && formula->kind == Kind::Read ? Rewriter(bind_axes(read->indices))(formula) : Value();
}

/// Exporters write a roll as two slices, joined. As one read, it does not compute what it rolls twice.
Value as_roll(const Tensors& tensors, Value element) {
  if (element->function != "select" || element->operands[0]->kind != Kind::Position) return {};
  if (element->operands[1]->kind != Kind::Read || element->operands[2]->kind != Kind::Read) return {};
  const Value head = element_read(tensors, element->operands[1]);
  const Value tail = element_read(tensors, element->operands[2]);
  if (!head || !tail || head->number != tail->number) return {};
  const Tensor source = tensors.at(static_cast<int>(head->number));
  Coords at = head->indices;
  for (int axis = 0; axis < source.rank(); ++axis) {
    const Index gap = at[axis] - tail->indices[axis];
    if (gap != 0 && gap != source.size(axis)) return {};
    if (gap != 0) at[axis] = mod(at[axis], gap);
  }
  return source(at);
}

}  // namespace

DType supported_dtype(std::int64_t onnx_code) {
  if (const auto dtype = dtype_from_onnx(onnx_code)) return *dtype;
  throw Error(
      fmt::format("it uses ONNX element type {}, and opgraft has kernels only for floats of 16 to 64 bits, "
                  "integers of 8 to 64 bits and bool",
                  onnx_code));
}

std::vector<Value> decode(const Constant& constant) {
  const DType dtype = supported_dtype(constant.dtype);
  const auto width = static_cast<std::size_t>(size_of(dtype));
  const std::string data = constant.data.value_or("");
  if (count(Shape(constant.shape.begin(), constant.shape.end())) * size_of(dtype) != std::ssize(data)) {
    throw Error("one of its constants has data that does not match its shape");
  }
  std::vector<Value> elements;
  for (std::size_t at = 0; at < data.size(); at += width) {
    std::uint64_t bits = 0;
    std::memcpy(&bits, &data[at], width);
    elements.push_back(from_bits(dtype, bits));
  }
  return elements;
}

Value Tensor::operator()(const Coords& coords) const {
  const DType dtype = compute_type(data_->dtype);
  // Only a side of a select that is never taken, or a loop that never runs, reads an empty tensor.
  if (std::ranges::count(data_->shape, Index(0)) > 0) return literal(dtype, 0);
  if (const auto& elements = data_->elements; elements && !data_->is_guessed) {
    const auto at = linearize(coords, data_->shape).constant();
    if (at && *at >= 0 && *at < std::ssize(*elements)) return (*elements)[static_cast<std::size_t>(*at)];
  }
  return intern({.kind = Kind::Read, .dtype = dtype, .number = data_->id, .indices = coords});
}

TensorData& Tensors::add(DType dtype, Shape shape) {
  check_rank(shape);
  return tensors_.emplace_back(TensorData{static_cast<int>(tensors_.size()), dtype, std::move(shape)});
}

Tensor Tensors::in_memory(DType dtype, Shape shape) { return Tensor(add(dtype, std::move(shape))); }

Tensor Tensors::constant(const Constant& constant) {
  TensorData& tensor = add(supported_dtype(constant.dtype), Shape(constant.shape.begin(), constant.shape.end()));
  if (constant.data && (small_count(tensor.shape) || !is_float(tensor.dtype))) tensor.elements = decode(constant);
  return Tensor(tensor);
}

Tensor Tensors::guessed(DType dtype, Shape shape, const std::function<Index()>& fresh_symbol) {
  TensorData& tensor = add(dtype, std::move(shape));
  const auto elements = small_count(tensor.shape);
  if (elements && tensor.shape.size() <= 1 && (dtype == DType::Int64 || dtype == DType::Int32)) {
    tensor.is_guessed = true;
    auto& symbols = tensor.elements.emplace();
    for (std::int64_t at = 0; at < *elements; ++at) symbols.push_back(cast(position(fresh_symbol()), dtype));
  }
  return Tensor(tensor);
}

Tensor Tensors::define(DType dtype, Shape shape, const Formula& formula) {
  check_rank(shape);
  const Value element = formula(axis_vars(shape));
  if (element->dtype != compute_type(dtype)) fail_on_mixed_types(dtype, element->dtype);
  const Value roll = as_roll(*this, element);
  TensorData& tensor = add(dtype, std::move(shape));
  tensor.formula = roll ? roll : element;
  evaluate(tensor);
  return Tensor(tensor);
}

void Tensors::evaluate(TensorData& tensor) const {
  const auto size = small_count(tensor.shape);
  if (tensor.formula->kind == Kind::Scan || tensor.formula->kind == Kind::Scatter) return;
  const bool reduces = tensor.formula->kind == Kind::Reduce;
  if (reduces && tensor.formula->indices.size() > 1) return;
  const auto extent = reduces ? small_count(tensor.formula->indices) : 1;
  if (!size || !extent) return;

  bool known = true;
  bool guessed = false;
  const auto resolve = [&](int id, const Coords& coords, Index /*mask*/) {
    const Tensor source = at(id);
    const auto offset = linearize(coords, source->shape).constant();
    const auto& elements = source->elements;
    known = known && elements && offset && *offset >= 0 && *offset < std::ssize(*elements);
    guessed = guessed || source->is_guessed;
    return known ? (*elements)[static_cast<std::size_t>(*offset)] : source(coords);
  };
  std::vector<Value> elements;
  for (std::int64_t offset = 0; offset < *size && known; ++offset) {
    Bindings bindings = bind_axes(delinearize(offset, tensor.shape));
    Value total;
    for (std::int64_t column = 0; column < *extent && known; ++column) {
      bindings.insert_or_assign(kColumn, column);
      const Value part = Rewriter(bindings, resolve)(reduces ? tensor.formula->operands[0] : tensor.formula);
      total = total ? call(tensor.formula->function, {total, part}) : part;
    }
    // An element that does not fold would grow with every node of a long chain.
    known = known && std::ssize(reachable({total})) <= kMaxEvaluated;
    elements.push_back(total);
  }
  if (!known) return;
  tensor.elements = std::move(elements);
  tensor.is_guessed = guessed;
}

}  // namespace opgraft::compiler
