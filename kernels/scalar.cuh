// Element types and scalar functions. Each is defined for every input, and means the same on a GPU and in the emulator.
#pragma once

namespace og {

#define OG_INLINE __device__ __forceinline__

using int8 = signed char;
using int16 = short;
using int32 = int;
using int64 = long long;
using uint8 = unsigned char;
using uint16 = unsigned short;
using uint32 = unsigned;
using uint64 = unsigned long long;
using float32 = float;
using float64 = double;

// Half types are storage only. Our own spare every kernel the time that CUDA's headers take to compile.
struct float16 {
  uint16 bits;
};
struct bfloat16 {
  uint16 bits;
};

template <class A, class B>
constexpr bool is_same = false;
template <class A>
constexpr bool is_same<A, A> = true;
template <class T>
constexpr bool is_float = is_same<T, float> || is_same<T, double>;
template <class T>
constexpr bool is_half = is_same<T, float16> || is_same<T, bfloat16>;
template <class T>
constexpr bool is_signed = T(-1) < T(1);

// Conversions.

OG_INLINE float widen(bfloat16 x) { return __uint_as_float(uint32(x.bits) << 16); }

OG_INLINE float widen(float16 x) {
#ifdef __CUDA_ARCH__
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
#else
  const uint32 moved = (x.bits & 0x7fffU) << 13;
  const float magnitude =
      moved >= 0x0f800000U ? __uint_as_float(moved | 0x7f800000U) : __uint_as_float(moved) * 0x1p112f;
  return (x.bits & 0x8000U) != 0 ? -magnitude : magnitude;
#endif
}

OG_INLINE void narrow(float x, bfloat16& to) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(to.bits) : "f"(x));
#else
  const uint32 bits = __float_as_uint(x);
  to.bits = x != x ? 0x7fffU : (bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16;
#endif
}

OG_INLINE void narrow(float x, float16& to) {
#ifdef __CUDA_ARCH__
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(to.bits) : "f"(x));
#else
  const uint32 bits = __float_as_uint(x) & 0x7fffffffU;
  uint32 magnitude = (bits - 0x38000000U + 0xfffU + ((bits >> 13) & 1U)) >> 13;
  if (fabsf(x) < 0x1p-14f) magnitude = uint32(rintf(fabsf(x) * 0x1p24f));
  if (fabsf(x) >= 65520.0f) magnitude = 0x7c00U;
  if (x != x) magnitude = 0x7fffU;
  to.bits = magnitude | ((__float_as_uint(x) >> 16) & 0x8000U);
#endif
}

/// Floats become integers by truncation; they saturate, and NaN gives 0.
template <class To, class From>
OG_INLINE To cast(From x) {
  if constexpr (is_half<From>) {
    return cast<To>(widen(x));
  } else if constexpr (is_half<To>) {
    float single = float(x);
    if constexpr (is_same<From, double>) {
      // Rounding to an odd float first keeps the second rounding from going the wrong way.
      const uint32 toward_zero = __float_as_uint(single) - (fabs(double(single)) > fabs(x) ? 1 : 0);
      if (x == x && double(single) != x) single = __uint_as_float(toward_zero | 1U);
    }
    To result;
    narrow(single, result);
    return result;
  } else if constexpr (is_float<From> && !is_float<To> && !is_same<To, bool>) {
    constexpr To highest = To(~0ULL >> (64 - 8 * sizeof(To) + is_signed<To>));
    constexpr To lowest = is_signed<To> ? To(-highest - 1) : To(0);
    return x >= From(highest) ? highest : x <= From(lowest) ? lowest : x == x ? To(x) : To(0);
  } else {
    return To(x);
  }
}

// Arithmetic. Integers wrap, and dividing one by zero gives 0.

#define OG_WRAPPING(name, op)           \
  template <class T>                    \
  OG_INLINE T name(T a, T b) {          \
    if constexpr (is_float<T>) {        \
      return a op b;                    \
    } else {                            \
      return T(uint64(a) op uint64(b)); \
    }                                   \
  }
OG_WRAPPING(add, +)
OG_WRAPPING(subtract, -)
OG_WRAPPING(multiply, *)
#ifdef __CUDA_ARCH__
// Never fused into a later addition: x * s - max(x * s) has to be 0 at the maximum, however large that is.
OG_INLINE float multiply(float a, float b) { return __fmul_rn(a, b); }
OG_INLINE double multiply(double a, double b) { return __dmul_rn(a, b); }
#endif

#define OG_INFIX(name, Result, op)  \
  template <class T>                \
  OG_INLINE Result name(T a, T b) { \
    return a op b;                  \
  }
OG_INFIX(less, bool, <)
OG_INFIX(less_equal, bool, <=)
OG_INFIX(equal, bool, ==)
OG_INFIX(logical_and, bool, &&)
OG_INFIX(logical_or, bool, ||)
OG_INFIX(bit_and, T, &)
OG_INFIX(bit_or, T, |)
OG_INFIX(bit_xor, T, ^)

OG_INLINE bool logical_not(bool x) { return !x; }

template <class T>
OG_INLINE T bit_not(T x) {
  return T(~x);
}

template <class T>
OG_INLINE T select(bool condition, T yes, T no) {
  return condition ? yes : no;
}

template <class T>
OG_INLINE bool is_nan(T x) {
  return is_float<T> && !equal(x, x);
}

template <class T>
OG_INLINE T negate(T x) {
  return is_float<T> ? T(-x) : subtract(T(0), x);
}

template <class T>
OG_INLINE T absolute(T x) {
  return less(x, T(0)) ? negate(x) : x;
}
OG_INLINE float absolute(float x) { return fabsf(x); }
OG_INLINE double absolute(double x) { return fabs(x); }

template <class T>
OG_INLINE T sign(T x) {
  return x > T(0) ? T(1) : less(x, T(0)) ? T(-1) : x;
}

// A NaN wins, wherever it stands.
template <class T>
OG_INLINE T maximum(T a, T b) {
  return a > b || is_nan(a) ? a : b;
}
template <class T>
OG_INLINE T minimum(T a, T b) {
  return a < b || is_nan(a) ? a : b;
}
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
OG_INLINE float maximum(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
OG_INLINE float minimum(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

OG_INLINE float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
OG_INLINE double multiply_add(double a, double b, double c) { return fma(a, b, c); }

/// Unlike `maximum`, these give the limit for a NaN.
OG_INLINE float at_least(float x, float limit) { return fmaxf(x, limit); }
OG_INLINE double at_least(double x, double limit) { return fmax(x, limit); }
OG_INLINE float at_most(float x, float limit) { return fminf(x, limit); }
OG_INLINE double at_most(double x, double limit) { return fmin(x, limit); }

template <class T>
OG_INLINE T divide(T a, T b) {
  if constexpr (is_float<T>) {
    return a / b;
  } else {
    return b == 0 ? T(0) : is_signed<T> && b == T(-1) ? negate(a) : T(a / b);
  }
}

/// a / b from the rounded 1 / b, corrected by the exact remainder. It has no branch, which a division has.
OG_INLINE float divide_by_constant(float a, float b, float reciprocal) {
  const float estimate = a * reciprocal;
  const float remainder = fmaf(-estimate, b, a);
  return fabsf(remainder) > 0.0f && fabsf(estimate) < 0x1p127f ? fmaf(remainder, reciprocal, estimate) : estimate;
}

template <class T>
OG_INLINE T truncated_mod(T a, T b) {
  return b == 0 || (is_signed<T> && b == T(-1)) ? T(0) : T(a % b);
}
OG_INLINE float truncated_mod(float a, float b) { return fmodf(a, b); }
OG_INLINE double truncated_mod(double a, double b) { return fmod(a, b); }

/// Has the sign of `b`.
template <class T>
OG_INLINE T floor_mod(T a, T b) {
  const T rest = truncated_mod(a, b);
  if (rest == T(0)) return is_float<T> && less(b, T(0)) ? negate(T(0)) : T(0);
  return less(rest, T(0)) != less(b, T(0)) ? add(rest, b) : rest;
}

template <class T>
OG_INLINE T shift_left(T a, T b) {
  return uint64(b) < 8 * sizeof(T) ? T(uint64(a) << b) : T(0);
}
template <class T>
OG_INLINE T shift_right(T a, T b) {
  return uint64(b) < 8 * sizeof(T) ? T(a >> b) : less(a, T(0)) ? T(-1) : T(0);
}

OG_INLINE float power(float a, float b) { return powf(a, b); }
OG_INLINE double power(double a, double b) { return pow(a, b); }
OG_INLINE int64 power(int64 base, int64 exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  int64 result = 1;
  for (uint64 rest = exponent; rest != 0; rest >>= 1, base = multiply(base, base)) {
    if ((rest & 1) != 0) result = multiply(result, base);
  }
  return result;
}

// Functions of real numbers.

#define OG_REAL(name)                \
  template <class T>                 \
  OG_INLINE T name(T x) {            \
    if constexpr (is_same<T, float>) \
      return ::name##f(x);           \
    else                             \
      return ::name(x);              \
  }
// clang-format off
OG_REAL(acos) OG_REAL(acosh) OG_REAL(asin) OG_REAL(asinh) OG_REAL(atan) OG_REAL(atanh) OG_REAL(ceil) OG_REAL(cos)
OG_REAL(cosh) OG_REAL(erf) OG_REAL(exp) OG_REAL(expm1) OG_REAL(floor) OG_REAL(log) OG_REAL(log1p) OG_REAL(rint)
OG_REAL(sin) OG_REAL(sinh) OG_REAL(sqrt) OG_REAL(tan) OG_REAL(tanh)

template <class T>
OG_INLINE T sigmoid(T x) {
  return T(1) / (T(1) + exp(-x));
}
// clang-format on

/// One instruction, which gives 0 below the smallest normal float.
OG_INLINE float normal_exp2(float x) {
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return exp2f(x);
#endif
}

/// The same for 1 / x, within one unit in the last place.
OG_INLINE float normal_reciprocal(float x) {
#ifdef __CUDA_ARCH__
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return 1.0f / x;
#endif
}

/// Over the range of float16, its error is below 1/300 of that type's rounding.
OG_INLINE float exp_for_float16(float x) { return normal_exp2(x * 1.44269504f); }

/// The heart of GELU. Only the absolute error of erf counts here, so one polynomial serves where erff needs two:
/// a minimax fit of log2(erfc(t)) / t, which falls without bound beyond the fitted range.
OG_INLINE float one_plus_erf(float x) {
  const float t = fabsf(x);
  float p = -2.93042231e-05f;
  p = fmaf(p, t, 0.000326463458f);
  p = fmaf(p, t, -0.00114432187f);
  p = fmaf(p, t, -0.00127400947f);
  p = fmaf(p, t, 0.0286351107f);
  p = fmaf(p, t, -0.148630828f);
  p = fmaf(p, t, -0.918389976f);
  p = fmaf(p, t, -1.62791014f);
  const float tail = normal_exp2(p * t);
  return x < 0.0f ? tail : 2.0f - tail;
}

/// max(x, 0) - |x| Phi(-|x|), with a polynomial for log2 Phi. It errs by under a quarter of float16's last place.
OG_INLINE float gelu_for_half(float x) {
  const float t = fminf(fabsf(x), 6.0f);
  float p = 3.501159e-05f;
  p = fmaf(p, t, -7.820457e-04f);
  p = fmaf(p, t, 8.104117e-03f);
  p = fmaf(p, t, -5.340715e-02f);
  p = fmaf(p, t, -0.45881692f);
  p = fmaf(p, t, -1.15116906f);
  p = fmaf(p, t, -0.99999827f);
  return fmaf(-t, normal_exp2(p), maximum(x, 0.0f));
}

/// Near 0, where the subtraction would cancel, two terms of the series are within 2^-16 of the result.
OG_INLINE float expm1_for_half(float x) {
  return fabsf(x) < 0x1p-7f ? fmaf(0.5f * x, x, x) : exp_for_float16(x) - 1.0f;
}

OG_INLINE float sigmoid_for_half(float x) { return normal_reciprocal(1.0f + exp_for_float16(-x)); }

}  // namespace og
