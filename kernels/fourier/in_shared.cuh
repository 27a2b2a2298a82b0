// Forward Fourier transforms of several sequences in shared memory, by Stockham's passes of radix 2, 3, 4, 5 and 7.
#pragma once
#include "scalar.cuh"

namespace og::fourier {

template <class Real>
struct alignas(2 * sizeof(Real)) Complex {
  Real re, im;

  OG_INLINE Complex operator+(Complex other) const { return {re + other.re, im + other.im}; }
  OG_INLINE Complex operator-(Complex other) const { return {re - other.re, im - other.im}; }
  OG_INLINE Complex operator*(Complex other) const {
    return {re * other.re - im * other.im, re * other.im + im * other.re};
  }
  OG_INLINE Complex operator*(Real factor) const { return {re * factor, im * factor}; }
  OG_INLINE Complex conjugate() const { return {re, -im}; }
  OG_INLINE Complex times_minus_i() const { return {im, -re}; }
};

/// exp(-2 pi i part / whole), for a part below the whole. Whole numbers carry the phase, so a long signal loses
/// nothing.
template <class Real>
OG_INLINE Complex<Real> root(uint32 part, uint32 whole) {
  const Real half_turns = 2 * (part > whole / 2 ? Real(whole - part) : -Real(part)) / Real(whole);
  Complex<Real> w;
#ifdef __CUDA_ARCH__
  if constexpr (is_same<Real, float>) {
    sincospif(half_turns, &w.im, &w.re);
  } else {
    sincospi(half_turns, &w.im, &w.re);
  }
#else
  constexpr double kPi = 3.141592653589793;
  w = {Real(::cos(kPi * half_turns)), Real(::sin(kPi * half_turns))};
#endif
  return w;
}

/// The root of unity number `k` of an odd radix, for k up to its half.
template <int Radix, class Real>
OG_INLINE Complex<Real> fixed_root(int k) {
  if (k == 0) return {1, 0};
  if (Radix == 3) return {Real(-0.5), Real(-0.8660254037844386)};
  if (Radix == 5 && k == 1) return {Real(0.30901699437494745), Real(-0.9510565162951535)};
  if (Radix == 5) return {Real(-0.8090169943749475), Real(-0.5877852522924731)};
  if (k == 1) return {Real(0.6234898018587335), Real(-0.7818314824680298)};
  if (k == 2) return {Real(-0.2225209339563144), Real(-0.9749279121818236)};
  return {Real(-0.9009688679024191), Real(-0.4338837391175581)};
}

/// Transforms `x`, and stores the results `stride` apart.
template <int Radix, class Real>
OG_INLINE void butterfly(const Complex<Real> (&x)[Radix], Complex<Real>* to, uint32 stride) {
  using C = Complex<Real>;
  if constexpr (Radix == 2) {
    to[0] = x[0] + x[1], to[stride] = x[0] - x[1];
  } else if constexpr (Radix == 4) {
    const C a = x[0] + x[2], b = x[0] - x[2], c = x[1] + x[3], d = (x[1] - x[3]).times_minus_i();
    to[0] = a + c, to[stride] = b + d, to[2 * stride] = a - c, to[3 * stride] = b - d;
  } else if constexpr (Radix == 8) {
    const C evens[] = {x[0], x[2], x[4], x[6]}, odds[] = {x[1], x[3], x[5], x[7]};
    C even[4], odd[4];
    butterfly(evens, even, 1), butterfly(odds, odd, 1);
    constexpr Real kHalfRoot = 0.7071067811865476;
    odd[1] = (odd[1] + odd[1].times_minus_i()) * kHalfRoot;
    odd[2] = odd[2].times_minus_i();
    odd[3] = (odd[3].times_minus_i() - odd[3]) * kHalfRoot;
#pragma unroll
    for (int k = 0; k < 4; ++k) to[k * stride] = even[k] + odd[k], to[(k + 4) * stride] = even[k] - odd[k];
  } else {
    // Results k and Radix - k share their terms, and so do inputs j and Radix - j.
#pragma unroll
    for (int k = 0; k <= Radix / 2; ++k) {
      C even = x[0], odd{};
#pragma unroll
      for (int j = 1; j <= Radix / 2; ++j) {
        const int turn = j * k % Radix;
        const C w =
            turn <= Radix / 2 ? fixed_root<Radix, Real>(turn) : fixed_root<Radix, Real>(Radix - turn).conjugate();
        even = even + (x[j] + x[Radix - j]) * w.re;
        odd = odd + (x[j] - x[Radix - j]) * w.im;
      }
      to[k * stride] = k == 0 ? even : even - odd.times_minus_i();
      if (k > 0) to[(Radix - k) * stride] = even + odd.times_minus_i();
    }
  }
}

/// A block's sequences, and the passes that they have been through. All threads of the block call each function.
template <class Real>
struct Sequences {
  using C = Complex<Real>;
  C* data;
  C* spare;
  const C* roots;  ///< `root(k, table)` for each k, where `table` is a multiple of the length
  uint32 table;
  uint32 count, length, pitch;
  uint32 done = 1;  ///< the product of the passes' radices

  OG_INLINE C& at(uint32 sequence, uint32 k) const { return data[sequence * pitch + k]; }

  /// Odd radices come first, while their stores are far apart, because an odd stride has no bank conflicts.
  /// `Length` is the length where that is known, which unrolls the passes, and otherwise 0.
  template <uint32 Length>
  OG_INLINE void transform() {
    if constexpr (Length == 0) {
      while (length / done % 7 == 0) pass<7>();
      while (length / done % 5 == 0) pass<5>();
      while (length / done % 3 == 0) pass<3>();
      while (length / done % 4 == 0) pass<4>();
      if (done != length) pass<2>();
    } else if constexpr (Length > 1) {
      constexpr int kRadix = Length % 7 == 0 ? 7 : Length % 5 == 0 ? 5 : Length % 3 == 0 ? 3 : Length % 4 == 0 ? 4 : 2;
      pass<kRadix>();
      transform<Length / kRadix>();
    }
  }

 private:
  template <int Radix>
  OG_INLINE void pass() {
    const uint32 span = length / Radix, turn = table / (done * Radix);
    for (uint32 item = threadIdx.x; item < count * span; item += blockDim.x) {
      const uint32 sequence = item / span, j = item % span, k = j % done;
      C x[Radix];
#pragma unroll
      for (int i = 0; i < Radix; ++i) {
        x[i] = at(sequence, j + i * span);
        if (i > 0 && done > 1) x[i] = x[i] * roots[k * i * turn];
      }
      butterfly(x, spare + sequence * pitch + (j - k) * Radix + k, done);
    }
    __syncthreads();
    C* const written = spare;
    spare = data, data = written, done *= Radix;
  }
};

}  // namespace og::fourier
