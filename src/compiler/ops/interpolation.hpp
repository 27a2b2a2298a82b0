// The arithmetic of reading between the elements of an axis.
#pragma once

#include <string>
#include <vector>

#include "compiler/ir/value.hpp"

namespace opgraft::compiler {

/// A real position: the element at or before it, which may lie outside the axis, and the way on to the next.
struct Place {
  Index cell;
  Value fraction;
};

inline Value as_real(Index index, DType dtype) { return cast(position(index), dtype); }

/// The float type that elements of `dtype` are blended in.
constexpr DType blend_type(DType dtype) {
  if (is_float(dtype)) return compute_type(dtype);
  return size_of(dtype) <= 2 ? DType::Float32 : DType::Float64;
}

/// `x` as a Place whose cell lies in [low, high], whatever `x` is.
inline Place place_of(Value x, std::int64_t low, Index high) {
  const Value whole = call("floor", {x});
  return {clamped_index(low == 0 ? whole : whole + static_cast<double>(-low), high - low + 1) + low, x - whole};
}

/// The cubic convolution kernel of Keys for a distance up to 1, or from 1 to 2.
inline Value cubic_weight(Value distance, bool is_near, double a) {
  const auto horner = [&](std::initializer_list<double> coefficients) {
    Value sum;
    for (const double each : coefficients)
      sum = sum ? call("multiply_add", {sum, distance, like(distance, each)}) : like(distance, each);
    return sum;
  };
  return is_near ? horner({a + 2, -(a + 3), 0, 1}) : horner({a, -5 * a, 8 * a, -4 * a});
}

/// The weights of the elements from `cell` on, or for a cubic from `cell - 1` on.
inline std::vector<Value> tap_weights(Value fraction, bool is_cubic, double a) {
  const Value rest = like(fraction, 1) - fraction;
  if (!is_cubic) return {rest, fraction};
  return {cubic_weight(fraction + 1.0, false, a), cubic_weight(fraction, true, a), cubic_weight(rest, true, a),
          cubic_weight(rest + 1.0, false, a)};
}

/// `sum`, if there is one yet, and `weight * element`.
inline Value add_weighted(Value sum, Value weight, Value element) {
  return sum ? call("multiply_add", {weight, element, sum}) : weight * element;
}

inline Index nearest_within(Index at, Index size) { return min(max(at, 0), size - 1); }

}  // namespace opgraft::compiler
