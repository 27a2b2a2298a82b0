// One of Stockham's passes over a long power of two, with a radix from 32 to 512.
//
// A block takes neighbouring sequences of one row, so that its accesses run along memory. Each thread holds eight
// points of a sequence in registers, and shared memory only passes them on between butterflies.
#pragma once
#include "fourier/ends.cuh"

namespace og::fourier {

/// Calls `visit(end)` with a constant, so that a loop of accesses has no branches.
template <class Visit>
OG_INLINE void with_end(End end, const Visit& visit) {
  if (end == End::Scratch) {
    visit(End::Scratch);
  } else if (end == End::Tensor) {
    visit(End::Tensor);
  } else if (end == End::Chirped) {
    visit(End::Chirped);
  } else {
    visit(End::Filtered);
  }
}

/// The butterflies of a sequence's first pass, for a thread with its points `j`, `j + eighth` and so on.
template <int Radix, class Real>
OG_INLINE void first_butterflies(const Complex<Real> (&x)[8], Complex<Real>* sequence, uint32 j, uint32 eighth,
                                 uint32 pitch) {
#pragma unroll
  for (int number = 0; number < 8 / Radix; ++number) {
    Complex<Real> own[Radix];
#pragma unroll
    for (int i = 0; i < Radix; ++i) own[i] = x[number + i * 8 / Radix];
    butterfly(own, sequence + (j + number * eighth) * Radix * pitch, pitch);
  }
}

/// It needs count * radix / 8 threads, and dynamic shared memory for (count + 2) * radix complex numbers.
template <class Config>
OG_INLINE void long_stage(const Transform<Config>& whole, const Stage<typename Config::Real>& stage) {
  using Real = typename Config::Real;
  using C = Complex<Real>;
  extern __shared__ __align__(16) char fourier_memory[];
  C *const roots = reinterpret_cast<C*>(fourier_memory), *const data = roots + stage.radix;
  const Ends<Config> ends{whole, stage};
  const auto bits = [](uint32 power) { return __ffs(power) - 1; };
  const uint32 eighth = stage.radix / 8, pitch = stage.count + 1, span = stage.size >> bits(stage.radix);
  const Origin origin = ends.origin(blockIdx.x >> (bits(span) - bits(stage.count)));
  const uint32 first = blockIdx.x * stage.count & (span - 1);
  uint32 sequence = threadIdx.x & (stage.count - 1), j = threadIdx.x >> bits(stage.count);

  C x[8];
  const auto place = [&](int i) { return first + sequence + (j + i * eighth) * span; };
  with_end(stage.source, [&](End source) {
#pragma unroll
    for (int i = 0; i < 8; ++i) x[i] = ends.read(source, origin, place(i));
  });
  for (uint32 k = threadIdx.x; k < stage.radix; k += blockDim.x) roots[k] = root<Real>(k, stage.radix);
  if (stage.source == End::Chirped) {
#pragma unroll
    for (int i = 0; i < 8; ++i) x[i] = ends.chirped(origin, place(i), x[i]);
  } else if (stage.done > 1) {
    // Each root is a product of at most three that are exact to a rounding.
    const uint32 turn = (first + sequence) & (stage.done - 1), period = stage.done * stage.radix;
    const C one = root<Real>(turn * eighth, period), two = root<Real>(2 * turn * eighth, period);
#pragma unroll
    for (int i = 0; i < 8; i += 4) {
      const C w = root<Real>(turn * (j + i * eighth), period), further = w * two;
      x[i] = x[i] * w, x[i + 1] = x[i + 1] * (w * one), x[i + 2] = x[i + 2] * further,
      x[i + 3] = x[i + 3] * (further * one);
    }
  }

  // The first pass takes what the others, of radix 8, leave.
  uint32 done = bits(stage.radix) % 3 == 0 ? 8 : 1 << bits(stage.radix) % 3;
  if (done == 8) first_butterflies<8>(x, data + sequence, j, eighth, pitch);
  if (done == 4) first_butterflies<4>(x, data + sequence, j, eighth, pitch);
  if (done == 2) first_butterflies<2>(x, data + sequence, j, eighth, pitch);
  for (;; done *= 8) {
    // The first stage's results lie along their sequences.
    if (done == eighth && stage.done == 1) sequence = threadIdx.x >> bits(eighth), j = threadIdx.x & (eighth - 1);
    const uint32 k = j & (done - 1), turn = k * (eighth >> bits(done));
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      x[i] = data[(j + i * eighth) * pitch + sequence];
      if (i > 0) x[i] = x[i] * roots[i * turn];
    }
    if (done == eighth) break;
    __syncthreads();
    butterfly(x, data + ((j - k) * 8 + k) * pitch + sequence, done * pitch);
  }
  C y[8];
  butterfly(x, y, 1);

  const uint32 within = (first + sequence) & (stage.done - 1),
               start = (first + sequence - within) * stage.radix + within;
  with_end(stage.sink, [&](End sink) {
#pragma unroll
    for (int i = 0; i < 8; ++i) ends.write(sink, origin, start + (j + i * eighth) * stage.done, y[i]);
  });
}

}  // namespace og::fourier
