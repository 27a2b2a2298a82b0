// The primitives that every operator is a formula over. A Value is one element, as a function of its position.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "compiler/ir/algebra.hpp"
#include "opgraft/dtype.hpp"

namespace opgraft::compiler {

constexpr bool is_half(DType dtype) { return dtype == DType::Float16 || dtype == DType::BFloat16; }
constexpr bool is_float(DType dtype) { return is_half(dtype) || dtype == DType::Float32 || dtype == DType::Float64; }
constexpr bool is_unsigned(DType dtype) {
  return dtype == DType::UInt8 || dtype == DType::UInt16 || dtype == DType::UInt32 || dtype == DType::UInt64;
}
/// Half types exist only in memory: all arithmetic on them is in fp32.
constexpr DType compute_type(DType dtype) { return is_half(dtype) ? DType::Float32 : dtype; }

/// A scalar function, by its name in kernels/scalar.cuh.
using Function = std::string_view;

class Value {
 public:
  Value() = default;
  explicit Value(const ValueNode* node) : node_(node) {}

  const ValueNode* operator->() const { return node_; }
  [[nodiscard]] const ValueNode* get() const { return node_; }
  explicit operator bool() const { return node_ != nullptr; }
  bool operator==(const Value&) const = default;

 private:
  const ValueNode* node_ = nullptr;
};

struct ValueNode {
  enum class Kind : std::uint8_t {
    Constant,  ///< `number`: the integer, or the bits of a double
    Position,  ///< indices[0] as an int64 or a bool
    Read,      ///< tensor `number` at the coordinates `indices`; fusion turns it into its formula or a Load
    Load,      ///< the memory of tensor `number` at indices[0], where indices[1] holds
    Apply,     ///< `function` of the operands
    Reduce,    ///< operands[0], combined by `function` as kColumn runs up to indices[0], or indices[1] if given
    Checked,   ///< operands[0] as a position below indices[0]; if it is none and indices[1] holds, fault `number`
    Clamped,   ///< the position below indices[0] that is nearest to operands[0]
    Scan,      ///< as Reduce, but only up to column indices[1], which is left out if `number` is 1
    Scatter,   ///< operands[0], with operands[1] combined in at offset indices[0] for each place in the shape that
               ///< follows
  };
  static constexpr char kTag = 'v';

  Kind kind;
  DType dtype;
  Function function{};
  std::int64_t number = 0;
  std::vector<Value> operands{};
  std::vector<Index> indices{};
  VarSet vars = 0;
  std::uint64_t hash = 0;

  bool operator==(const ValueNode&) const = default;
};

[[noreturn]] void fail_on_mixed_types(DType a, DType b);

/// The node as it stands, with no simplification.
Value intern(ValueNode node);

Value integer(DType dtype, std::int64_t number);
/// `number` in any compute type.
Value literal(DType dtype, double number);
/// A size, or a bare coordinate, as an int64.
Value position(Index index);
Value truth(Index index);

/// The operands have one type, and so has the result; comparisons give a bool.
Value call(Function function, std::vector<Value> operands);
Value cast(Value value, DType dtype);
/// Given `truth(index)`, what is read for the side not taken is never touched, so it may be out of range.
Value select(Value condition, Value yes, Value no);
/// `function` is add, multiply, maximum or minimum.
Value reduce(Function function, Index extent, Value element);
/// The same for only the first `limit` columns, a position that may come from data. One thread runs the loop.
Value reduce_until(Function function, Index extent, Value element, Index limit);
/// The same for the columns up to `position`. Like a reduction, it must be the whole formula of a tensor.
Value scan(Function function, Index extent, Value element, Index position, bool is_exclusive);
/// The whole formula of a tensor of a 32-bit or 64-bit type that starts as `initial`. `update` and its row-major
/// `offset` in the tensor are over `axis_vars(updates)`. Updates that meet are combined in any order.
Value scatter(Function function, Value initial, const Shape& updates, Value update, Index offset);
Value identity_of(Function function, DType dtype);
/// Counts a negative `value` from the end. Anything else out of range gives 0, and raises `fault` where `mask` holds.
Index checked_index(Value value, Index extent, int fault, Index mask = 1);
/// The position in [0, extent) nearest to `value`, an integer or a whole float. NaN gives 0. The axis must not be
/// empty.
Index clamped_index(Value value, Index extent);

std::optional<double> as_number(Value value);
/// Exporters write "to the end" as the largest integer; a nearer stand-in leaves room for arithmetic.
Index size_from(std::int64_t number);
/// The integer or bool as a size, if the host can compute it.
std::optional<Index> as_size(Value value);
/// The same, where it may also vary with the loops, though not with data.
std::optional<Index> as_position(Value value);

inline Value operator+(Value a, Value b) { return call("add", {a, b}); }
inline Value operator-(Value a, Value b) { return call("subtract", {a, b}); }
inline Value operator*(Value a, Value b) { return call("multiply", {a, b}); }
inline Value operator/(Value a, Value b) { return call("divide", {a, b}); }
inline Value operator<(Value a, Value b) { return call("less", {a, b}); }
inline Value operator>(Value a, Value b) { return b < a; }
inline Value operator-(Value a) { return call("negate", {a}); }

/// `number` in the type of `model`.
inline Value like(Value model, double number) { return literal(model->dtype, number); }
inline Value operator+(Value a, double b) { return a + like(a, b); }
inline Value operator*(Value a, double b) { return a * like(a, b); }
inline Value operator/(Value a, double b) { return a / like(a, b); }
inline Value operator/(double a, Value b) { return like(b, a) / b; }
inline Value operator<(Value a, double b) { return a < like(a, b); }
inline Value operator>(Value a, double b) { return a > like(a, b); }

}  // namespace opgraft::compiler
