#pragma once

#include <cstdint>
#include <memory>
#include <utility>

namespace opgraft {

/// A 64-bit integer that is known when an operator is called. Immutable; copies share their nodes.
///
/// The nine operations are the ones that TensorRT's shape expressions have. Truth is 1 and falsehood 0.
class Expr {
 public:
  enum class Op : std::uint8_t {
    Constant,         ///< `first`
    Axis,             ///< size of axis `second` of input `first`
    InputAlignment,   ///< largest power of two, up to 256, that divides the address of input `first`
    OutputAlignment,  ///< the same for output `first`
    Architecture,     ///< of the code chosen for the device: 90 for sm_90, 0 in the emulator
    Multiprocessors,
    Add,
    Subtract,
    Multiply,
    Min,
    Max,
    Equal,
    Less,
    FloorDiv,
    CeilDiv,
    SameAddress,  ///< whether input `first` and output `second` are one buffer
    Occupancy,    ///< the answer to question `first` of a Program's `occupancies`
  };

  struct Node {
    Op op;
    std::int64_t first = 0;
    std::int64_t second = 0;
    std::shared_ptr<const Node> left;
    std::shared_ptr<const Node> right;
  };

  Expr(std::int64_t value = 0) : Expr(leaf(Op::Constant, value)) {}  // NOLINT(google-explicit-constructor)
  explicit Expr(std::shared_ptr<const Node> node) : node_(std::move(node)) {}

  static Expr leaf(Op op, std::int64_t first = 0, std::int64_t second = 0) {
    return Expr(std::make_shared<const Node>(Node{op, first, second, nullptr, nullptr}));
  }
  static Expr binary(Op op, const Expr& left, const Expr& right) {
    return Expr(std::make_shared<const Node>(Node{op, 0, 0, left.node_, right.node_}));
  }
  static Expr axis(int input, int axis) { return leaf(Op::Axis, input, axis); }

  [[nodiscard]] const Node& node() const { return *node_; }

 private:
  std::shared_ptr<const Node> node_;
};

inline Expr operator+(const Expr& a, const Expr& b) { return Expr::binary(Expr::Op::Add, a, b); }
inline Expr operator-(const Expr& a, const Expr& b) { return Expr::binary(Expr::Op::Subtract, a, b); }
inline Expr operator*(const Expr& a, const Expr& b) { return Expr::binary(Expr::Op::Multiply, a, b); }
inline Expr min(const Expr& a, const Expr& b) { return Expr::binary(Expr::Op::Min, a, b); }
inline Expr max(const Expr& a, const Expr& b) { return Expr::binary(Expr::Op::Max, a, b); }
inline Expr equal(const Expr& a, const Expr& b) { return Expr::binary(Expr::Op::Equal, a, b); }
inline Expr less(const Expr& a, const Expr& b) { return Expr::binary(Expr::Op::Less, a, b); }
inline Expr floor_div(const Expr& a, const Expr& b) { return Expr::binary(Expr::Op::FloorDiv, a, b); }
inline Expr ceil_div(const Expr& a, const Expr& b) { return Expr::binary(Expr::Op::CeilDiv, a, b); }

}  // namespace opgraft
