// CUDA's math functions and integer intrinsics, over the C library and the compiler's builtins.
#pragma once

// Each has a double form, a float form ending in f, and, as in CUDA, a float overload of the double form.
#define OPGRAFT_UNARY(name)                 \
  extern "C" double name(double) noexcept;  \
  extern "C" float name##f(float) noexcept; \
  inline float name(float x) { return name##f(x); }
#define OPGRAFT_BINARY(name)                       \
  extern "C" double name(double, double) noexcept; \
  extern "C" float name##f(float, float) noexcept; \
  inline float name(float x, float y) { return name##f(x, y); }

// clang-format off
OPGRAFT_UNARY(exp) OPGRAFT_UNARY(exp2) OPGRAFT_UNARY(exp10) OPGRAFT_UNARY(expm1)
OPGRAFT_UNARY(log) OPGRAFT_UNARY(log2) OPGRAFT_UNARY(log10) OPGRAFT_UNARY(log1p)
OPGRAFT_UNARY(sqrt) OPGRAFT_UNARY(cbrt) OPGRAFT_UNARY(erf) OPGRAFT_UNARY(erfc)
OPGRAFT_UNARY(lgamma) OPGRAFT_UNARY(tgamma)
OPGRAFT_UNARY(sin) OPGRAFT_UNARY(cos) OPGRAFT_UNARY(tan) OPGRAFT_UNARY(asin) OPGRAFT_UNARY(acos) OPGRAFT_UNARY(atan)
OPGRAFT_UNARY(sinh) OPGRAFT_UNARY(cosh) OPGRAFT_UNARY(tanh)
OPGRAFT_UNARY(asinh) OPGRAFT_UNARY(acosh) OPGRAFT_UNARY(atanh)
OPGRAFT_UNARY(floor) OPGRAFT_UNARY(ceil) OPGRAFT_UNARY(trunc) OPGRAFT_UNARY(round)
OPGRAFT_UNARY(rint) OPGRAFT_UNARY(nearbyint) OPGRAFT_UNARY(fabs)
OPGRAFT_BINARY(pow) OPGRAFT_BINARY(atan2) OPGRAFT_BINARY(hypot) OPGRAFT_BINARY(fmod) OPGRAFT_BINARY(remainder)
OPGRAFT_BINARY(fmin) OPGRAFT_BINARY(fmax) OPGRAFT_BINARY(copysign) OPGRAFT_BINARY(nextafter)
#undef OPGRAFT_UNARY
#undef OPGRAFT_BINARY
    // clang-format on

    extern "C" double fma(double, double, double) noexcept;
extern "C" float fmaf(float, float, float) noexcept;
inline float fma(float x, float y, float z) { return fmaf(x, y, z); }

inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float rsqrt(float x) { return rsqrtf(x); }

template <typename T>
bool isnan(T x) {
  return __builtin_isnan(x);
}
template <typename T>
bool isinf(T x) {
  return __builtin_isinf(x);
}
template <typename T>
bool isfinite(T x) {
  return __builtin_isfinite(x);
}
template <typename T>
bool signbit(T x) {
  return __builtin_signbit(x);
}

template <typename T>
T abs(T x) {
  return x <= 0 ? 0 - x : x;
}
// A NaN loses to a number, as in fmin and fmax.
template <typename A, typename B>
auto min(A a, B b) {
  return b < a || a != a ? b : a;
}
template <typename A, typename B>
auto max(A a, B b) {
  return b > a || a != a ? b : a;
}

// The approximate forms are exact here.
inline float __expf(float x) { return expf(x); }
inline float __logf(float x) { return logf(x); }
inline float __log2f(float x) { return log2f(x); }
inline float __fdividef(float x, float y) { return x / y; }
inline float __frcp_rn(float x) { return 1 / x; }

inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }

inline unsigned __umulhi(unsigned a, unsigned b) { return static_cast<unsigned long long>(a) * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return static_cast<unsigned __int128>(a) * b >> 64;
}
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x == 0 ? 32 : __builtin_clz(x); }
inline int __clzll(long long x) { return x == 0 ? 64 : __builtin_clzll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
