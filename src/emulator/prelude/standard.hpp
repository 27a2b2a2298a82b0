// What hand-written kernels expect of the standard library and of CUDA's less common intrinsics.
//
// The host's <cmath> cannot be included, because it declares the functions of math.hpp differently.
#pragma once

#include <float.h>
#include <limits.h>

// As in a declared kernel on a GPU, and unlike <stdint.h> here, the 64-bit types are `long long`.
using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long long;
using intptr_t = long long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long long;
using uintptr_t = unsigned long long;

#define INT32_MAX INT_MAX
#define INT32_MIN INT_MIN
#define UINT32_MAX UINT_MAX
#define INT64_MAX LLONG_MAX
#define INT64_MIN LLONG_MIN
#define UINT64_MAX ULLONG_MAX
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define HUGE_VALF INFINITY
#define CUDART_INF_F INFINITY
#define CUDART_NAN_F NAN
#define CUDART_PI_F 3.141592654F
#define M_E 2.7182818284590452354
#define M_LOG2E 1.4426950408889634074
#define M_LN2 0.69314718055994530942
#define M_LN10 2.30258509299404568402
#define M_PI 3.14159265358979323846
#define M_PI_2 1.57079632679489661923
#define M_1_PI 0.31830988618379067154
#define M_2_PI 0.63661977236758134308
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440

#define __noinline__ __attribute__((noinline))
#define __builtin_assume(condition) static_cast<void>(0)
#define assert(condition) ((condition) ? static_cast<void>(0) : __builtin_trap())
[[noreturn]] inline void __trap() { __builtin_trap(); }
extern "C" int printf(const char*, ...);

extern "C" {
long long llabs(long long) noexcept;
long lroundf(float) noexcept;
long long llroundf(float) noexcept;
long lrintf(float) noexcept;
long long llrintf(float) noexcept;
float ldexpf(float, int) noexcept;
double ldexp(double, int) noexcept;
float frexpf(float, int*) noexcept;
float modff(float, float*) noexcept;
float fdimf(float, float) noexcept;
}

inline void sincosf(float x, float* sine, float* cosine) { *sine = sinf(x), *cosine = cosf(x); }
inline void __sincosf(float x, float* sine, float* cosine) { sincosf(x, sine, cosine); }
inline float sinpif(float x) { return sin(M_PI * x); }
inline float cospif(float x) { return cos(M_PI * x); }
inline float normcdff(float x) { return 0.5F * erfcf(-x * static_cast<float>(M_SQRT1_2)); }
inline double normcdf(double x) { return 0.5 * erfc(-x * M_SQRT1_2); }
inline float fdividef(float x, float y) { return x / y; }
inline float __sinf(float x) { return sinf(x); }
inline float __cosf(float x) { return cosf(x); }
inline float __tanf(float x) { return tanf(x); }
inline float __tanhf(float x) { return tanhf(x); }
inline float __powf(float x, float y) { return powf(x, y); }
inline float __exp10f(float x) { return exp10f(x); }
inline float __log10f(float x) { return log10f(x); }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
inline float __fadd_rn(float x, float y) { return x + y; }
inline float __fsub_rn(float x, float y) { return x - y; }
inline float __fmul_rn(float x, float y) { return x * y; }
inline float __fdiv_rn(float x, float y) { return x / y; }
inline float __fmaf_rn(float x, float y, float z) { return fmaf(x, y, z); }
inline float __fsqrt_rn(float x) { return sqrtf(x); }
inline float __frsqrt_rn(float x) { return rsqrtf(x); }
inline float __int2float_rn(int x) { return x; }
inline float __uint2float_rn(unsigned x) { return x; }
inline float __ll2float_rn(long long x) { return x; }
inline float __double2float_rn(double x) { return x; }

inline int __float2int_rz(float x) { return x != x ? 0 : x >= 0x1p31F ? INT_MAX : x < -0x1p31F ? INT_MIN : int(x); }
inline int __float2int_rn(float x) { return __float2int_rz(rintf(x)); }
inline int __float2int_rd(float x) { return __float2int_rz(floorf(x)); }
inline int __float2int_ru(float x) { return __float2int_rz(ceilf(x)); }

inline int __mulhi(int a, int b) { return static_cast<long long>(a) * b >> 32; }
inline unsigned __brev(unsigned x) {
  unsigned reversed = 0;
  for (int bit = 0; bit < 32; ++bit) reversed |= (x >> bit & 1U) << (31 - bit);
  return reversed;
}
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const unsigned long long bytes = static_cast<unsigned long long>(high) << 32 | low;
  unsigned result = 0;
  for (int at = 0; at < 4; ++at) result |= (bytes >> 8 * (selector >> 4 * at & 7U) & 0xFFU) << 8 * at;
  return result;
}

// Hints for the cache.
#define __ldca __ldg
#define __ldcg __ldg
#define __ldcs __ldg
template <typename T>
void __stcs(T* address, T value) {
  *address = value;
}
#define __stcg __stcs
#define atomicAdd_block atomicAdd

/// Lanes that have returned need not take part in a warp function, so the full mask serves.
inline unsigned __activemask() { return ~0U; }

namespace std {
using ::abs, ::acos, ::asin, ::atan, ::atan2, ::cbrt, ::ceil, ::copysign, ::cos, ::cosh, ::erf, ::erfc, ::exp, ::exp2,
    ::expm1, ::fabs, ::floor, ::fma, ::fmax, ::fmin, ::fmod, ::hypot, ::isfinite, ::isinf, ::isnan, ::log, ::log10,
    ::log1p, ::log2, ::max, ::min, ::nearbyint, ::pow, ::rint, ::round, ::signbit, ::sin, ::sinh, ::sqrt, ::tan, ::tanh,
    ::trunc;
using ::int16_t, ::int32_t, ::int64_t, ::int8_t, ::intptr_t, ::ptrdiff_t, ::size_t, ::uint16_t, ::uint32_t, ::uint64_t,
    ::uint8_t, ::uintptr_t;
}  // namespace std

namespace cuda {
namespace std = ::std;
}  // namespace cuda
