// Stand-ins for <cuda_fp16.h> and <cuda_bf16.h>. Each operation is done in a wider type and rounded once.
#pragma once

#include "standard.hpp"

namespace opgraft::emulator {

/// A 16-bit float with `fraction` bits after the point.
template <int fraction>
struct Half {
  static constexpr int kBias = (1 << (14 - fraction)) - 1;
  static constexpr unsigned kInfinity = 0x7FFFU >> fraction << fraction;

  unsigned short bits;

  Half() = default;
  template <typename Number>
  requires(!__is_class(Number)) Half(Number number) : bits(narrow(static_cast<double>(number))) {}
  template <int other>
  explicit Half(Half<other> number) : Half(float(number)) {}

  operator float() const {
    const unsigned size = bits & 0x7FFFU;
    const int exponent = size >> fraction;
    const unsigned digits = (size & ((1U << fraction) - 1)) | (exponent != 0 ? 1U << fraction : 0);
    const float finite = digits * power_of_two(max(exponent, 1) - kBias - fraction);
    const float value = size < kInfinity ? finite : size == kInfinity ? INFINITY : NAN;
    return bits >> 15 != 0 ? -value : value;
  }

  static Half from_bits(unsigned short bits) { return __builtin_bit_cast(Half, bits); }

  // Templates, so that they take only two halves. A half and a number then meet as floats.
#define OPGRAFT_OPERATOR(op)                                                                               \
  template <typename Same>                                                                                 \
  requires(__is_same(Same, Half)) friend Half operator op(Same a, Same b) { return float(a) op float(b); } \
  Half& operator op##=(Half other) { return *this = *this op other; }
  OPGRAFT_OPERATOR(+)
  OPGRAFT_OPERATOR(-)
  OPGRAFT_OPERATOR(*)
  OPGRAFT_OPERATOR(/)
#undef OPGRAFT_OPERATOR
  Half operator-() const { return from_bits(bits ^ 0x8000U); }

 private:
  static double power_of_two(int exponent) { return __longlong_as_double((exponent + 1023LL) << 52); }

  static unsigned short narrow(double number) {
    if (number != number) return 0x7FFF;
    const unsigned sign = signbit(number) ? 0x8000U : 0;
    const int exponent = max(int(__double_as_longlong(number) >> 52 & 0x7FF) - 1023, 1 - kBias);
    if (exponent > kBias) return sign | kInfinity;
    // Digits that round up to the next power of two carry into the exponent.
    const unsigned digits = rint(fabs(number) * power_of_two(fraction - exponent));
    return sign | (((exponent + kBias - 1) << fraction) + digits);
  }
};

template <int fraction>
struct alignas(4) HalfPair {
  Half<fraction> x, y;

#define OPGRAFT_OPERATOR(op)                                                               \
  friend HalfPair operator op(HalfPair a, HalfPair b) { return {a.x op b.x, a.y op b.y}; } \
  HalfPair& operator op##=(HalfPair other) { return *this = *this op other; }
  OPGRAFT_OPERATOR(+)
  OPGRAFT_OPERATOR(-)
  OPGRAFT_OPERATOR(*)
  OPGRAFT_OPERATOR(/)
#undef OPGRAFT_OPERATOR
  HalfPair operator-() const { return {-x, -y}; }
};

}  // namespace opgraft::emulator

using __half = opgraft::emulator::Half<10>;
using __half2 = opgraft::emulator::HalfPair<10>;
using __nv_bfloat16 = opgraft::emulator::Half<7>;
using __nv_bfloat162 = opgraft::emulator::HalfPair<7>;
using half = __half;
using half2 = __half2;
using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;

#define OPGRAFT_HALF_UNARY(H, P, one, two, result) \
  inline H one(H operand) {                        \
    const float a = operand;                       \
    return result;                                 \
  }                                                \
  inline P two(P a) { return {one(a.x), one(a.y)}; }
#define OPGRAFT_HALF_BINARY(H, P, one, two, result) \
  inline H one(H a, H b) { return result; }         \
  inline P two(P a, P b) { return {one(a.x, b.x), one(a.y, b.y)}; }
#define OPGRAFT_HALF_MATH(H, P, name, result) OPGRAFT_HALF_UNARY(H, P, h##name, h2##name, result)

// clang-format off
#define OPGRAFT_HALF_FUNCTIONS(name, H, P)                                                            \
  inline H __float2##name(float x) { return x; }                                                      \
  inline H __float2##name##_rn(float x) { return x; }                                                 \
  inline H __double2##name(double x) { return x; }                                                    \
  inline H __int2##name##_rn(int x) { return x; }                                                     \
  inline float __##name##2float(H x) { return x; }                                                    \
  inline int __##name##2int_rn(H x) { return __float2int_rn(x); }                                     \
  inline int __##name##2int_rz(H x) { return __float2int_rz(x); }                                     \
  inline unsigned short __##name##_as_ushort(H x) { return x.bits; }                                  \
  inline short __##name##_as_short(H x) { return x.bits; }                                            \
  inline H __ushort_as_##name(unsigned short bits) { return H::from_bits(bits); }                     \
  inline H __short_as_##name(short bits) { return H::from_bits(bits); }                               \
  inline P make_##name##2(H x, H y) { return {x, y}; }                                                \
  inline P __halves2##name##2(H x, H y) { return {x, y}; }                                            \
  inline P __##name##2##name##2(H x) { return {x, x}; }                                               \
  inline P __float2##name##2_rn(float x) { return {x, x}; }                                           \
  inline P __floats2##name##2_rn(float x, float y) { return {x, y}; }                                 \
  inline P __float22##name##2_rn(float2 pair) { return {pair.x, pair.y}; }                            \
  inline float2 __##name##22float2(P pair) { return {pair.x, pair.y}; }                               \
  inline H __low2##name(P pair) { return pair.x; }                                                    \
  inline H __high2##name(P pair) { return pair.y; }                                                   \
  inline float __low2float(P pair) { return pair.x; }                                                 \
  inline float __high2float(P pair) { return pair.y; }                                                \
  inline H __hfma(H a, H b, H c) { return fma(double(a), double(b), double(c)); }                     \
  inline P __hfma2(P a, P b, P c) { return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)}; }          \
  inline bool __heq(H a, H b) { return a == b; }                                                      \
  inline bool __hne(H a, H b) { return a < b || a > b; }                                              \
  inline bool __hlt(H a, H b) { return a < b; }                                                       \
  inline bool __hle(H a, H b) { return a <= b; }                                                      \
  inline bool __hgt(H a, H b) { return a > b; }                                                       \
  inline bool __hge(H a, H b) { return a >= b; }                                                      \
  inline bool __hisnan(H a) { return a != a; }                                                        \
  inline int __hisinf(H a) { return !isinf(float(a)) ? 0 : a < 0 ? -1 : 1; }                          \
  OPGRAFT_HALF_BINARY(H, P, __hadd, __hadd2, a + b) OPGRAFT_HALF_BINARY(H, P, __hsub, __hsub2, a - b) \
  OPGRAFT_HALF_BINARY(H, P, __hmul, __hmul2, a * b) OPGRAFT_HALF_BINARY(H, P, __hdiv, __h2div, a / b) \
  OPGRAFT_HALF_BINARY(H, P, __hmax, __hmax2, fmaxf(a, b))                                             \
  OPGRAFT_HALF_BINARY(H, P, __hmin, __hmin2, fminf(a, b))                                             \
  OPGRAFT_HALF_UNARY(H, P, __hneg, __hneg2, -a) OPGRAFT_HALF_UNARY(H, P, __habs, __habs2, fabsf(a))   \
  OPGRAFT_HALF_MATH(H, P, exp, expf(a)) OPGRAFT_HALF_MATH(H, P, exp2, exp2f(a))                       \
  OPGRAFT_HALF_MATH(H, P, log, logf(a)) OPGRAFT_HALF_MATH(H, P, log2, log2f(a))                       \
  OPGRAFT_HALF_MATH(H, P, sqrt, sqrtf(a)) OPGRAFT_HALF_MATH(H, P, rsqrt, rsqrtf(a))                   \
  OPGRAFT_HALF_MATH(H, P, sin, sinf(a)) OPGRAFT_HALF_MATH(H, P, cos, cosf(a))                         \
  OPGRAFT_HALF_MATH(H, P, tanh, tanhf(a)) OPGRAFT_HALF_MATH(H, P, rcp, 1 / a)                         \
  OPGRAFT_HALF_MATH(H, P, floor, floorf(a)) OPGRAFT_HALF_MATH(H, P, ceil, ceilf(a))                   \
  OPGRAFT_HALF_MATH(H, P, rint, rintf(a)) OPGRAFT_HALF_MATH(H, P, trunc, truncf(a))
// clang-format on

OPGRAFT_HALF_FUNCTIONS(half, __half, __half2)
OPGRAFT_HALF_FUNCTIONS(bfloat16, __nv_bfloat16, __nv_bfloat162)
#undef OPGRAFT_HALF_FUNCTIONS
#undef OPGRAFT_HALF_MATH
#undef OPGRAFT_HALF_BINARY
#undef OPGRAFT_HALF_UNARY
