// A Fourier transform of rows that fit shared memory.
#pragma once
#include "fourier/ends.cuh"

namespace og::fourier {

/// Calls `visit(sequence, k)` for each k below `length`, in the order in which neighbouring threads touch neighbouring
/// addresses.
template <class Visit>
OG_INLINE void for_each_point(uint32 count, uint32 length, bool sequences_are_inner, Visit visit) {
  for (uint32 item = threadIdx.x; item < count * length; item += blockDim.x) {
    const uint32 sequence = sequences_are_inner ? item % count : item / length;
    visit(sequence, sequences_are_inner ? item / count : item % length);
  }
}

/// It needs dynamic shared memory for `count` origins of 32 bytes, and size + 2 * count * (size | 1) complex numbers.
/// The block has a thread for each sequence at least.
template <class Config>
OG_INLINE void short_stage(Transform<Config> whole, Stage<typename Config::Real> stage) {
  using Real = typename Config::Real;
  using C = Complex<Real>;
  constexpr uint32 kLength = Config::kLength;
  // A real signal of even length is transformed as a complex one of half that, with its samples in pairs.
  constexpr bool kIsPaired = kLength > 0 && kLength % 2 == 0 && Config::kComponents == 1;
  if constexpr (kLength > 0) {
    whole.length = kLength;
    stage = {nullptr, nullptr, End::Tensor, End::Tensor, kLength, 1, kLength, stage.count, false};
  }
  extern __shared__ __align__(16) char fourier_memory[];
  const Ends<Config> ends{whole, stage};
  const uint32 length = stage.size / (kIsPaired ? 2 : 1), pitch = length | 1;
  const uint64 first = uint64(blockIdx.x) * stage.count;
  const uint32 count = minimum<uint64>(stage.count, ends.rows() + stage.has_filter - first);

  Origin* const origins = reinterpret_cast<Origin*>(fourier_memory);
  C* const roots = reinterpret_cast<C*>(fourier_memory + 32 * stage.count);
  C* const data = roots + stage.size;
  Sequences<Real> sequences{data, data + stage.count * pitch, roots, stage.size, count, length, pitch};
  for (uint32 k = threadIdx.x; k < stage.size; k += blockDim.x) roots[k] = root<Real>(k, stage.size);
  if (threadIdx.x < count) origins[threadIdx.x] = ends.origin(first + threadIdx.x);
  __syncthreads();

  for_each_point(count, length, ends.stride() > 1, [&](uint32 sequence, uint32 k) {
    const Origin& origin = origins[sequence];
    if constexpr (kIsPaired) {
      sequences.at(sequence, k) = {ends.load(origin, 2 * k).re, ends.load(origin, 2 * k + 1).re};
    } else {
      const C x = ends.read(stage.source, origin, k);
      sequences.at(sequence, k) = stage.source == End::Chirped ? ends.chirped(origin, k, x) : x;
    }
  });
  __syncthreads();
  sequences.template transform<kLength / (kIsPaired ? 2 : 1)>();

  const bool is_last = stage.sink != End::Scratch;
  for_each_point(count, is_last ? ends.results() : length, is_last && ends.stride() > 1,
                 [&](uint32 sequence, uint32 k) {
                   const Origin& origin = origins[sequence];
                   if constexpr (kIsPaired) {
                     // The spectra of the even and of the odd samples are the symmetric and the antisymmetric part.
                     const C z = sequences.at(sequence, k % length),
                             mirrored = sequences.at(sequence, (kLength - k) % length).conjugate();
                     ends.store(origin, k, (z + mirrored + (z - mirrored).times_minus_i() * roots[k]) * Real(0.5));
                   } else {
                     ends.write(stage.sink, origin, k, sequences.at(sequence, k));
                   }
                 });
}

}  // namespace og::fourier
