// Index arithmetic and vector loads and stores.
//
// A *chunk* is a run of neighbouring elements that one thread moves with one instruction. Its elements are its *lanes*.
#pragma once

#include "faults.cuh"
#include "scalar.cuh"

namespace og {

/// Division by a size that is fixed for the launch. The host computes the three words.
template <class Index>
struct Divider {
  Index divisor, multiplier, shift;

  OG_INLINE Index divide(Index n) const {
    if constexpr (sizeof(Index) == 4) {
      return (__umulhi(n, multiplier) + n) >> shift;
    } else {
      return (__umul64hi(n, multiplier) + n) >> shift;
    }
  }
  OG_INLINE Index remainder(Index n) const { return n - divide(n) * divisor; }
};

// Indices are unsigned so that they wrap; a difference of two is read as signed.
OG_INLINE int32 as_signed(uint32 index) { return int32(index); }
OG_INLINE int64 as_signed(uint64 index) { return int64(index); }

/// Checks an index that comes from data. One out of range is reported and replaced by 0, so no read leaves its buffer.
OG_INLINE int64 checked(int64 index, int64 extent, bool is_needed, uint32* status, uint32 fault) {
  if (index < 0) index += extent;
  if (uint64(index) < uint64(extent)) return index;
  if (is_needed) report_fault(status, fault);
  return 0;
}

/// The position along an axis that is nearest to a whole number. NaN gives 0.
template <class T, class Index>
OG_INLINE Index clamped(T number, Index extent) {
  if constexpr (is_float<T>) {
#ifdef __CUDA_ARCH__
    if constexpr (is_same<T, float> && sizeof(Index) == 4) return minimum(__float2uint_rz(number), extent - 1);
#endif
    return minimum(cast<Index>(number), extent - 1);
  } else if constexpr (sizeof(T) <= sizeof(Index)) {
    return number > T(0) ? minimum(Index(number), extent - 1) : 0;
  } else {
    return number > T(0) ? Index(minimum(uint64(number), uint64(extent - 1))) : 0;
  }
}

template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector {
  T lanes[N];
  OG_INLINE T& operator[](int lane) { return lanes[lane]; }
  OG_INLINE const T& operator[](int lane) const { return lanes[lane]; }
};

template <int Bytes>
struct Unsigned {
  using Type = uint32;
};
template <>
struct Unsigned<2> {
  using Type = uint16;
};
template <>
struct Unsigned<1> {
  using Type = uint8;
};
template <>
struct Unsigned<8> {
  using Type = uint64;
};

/// A vector as it is in memory. Narrow lanes stay packed until they are used: unpacking them any earlier would
/// take twice the registers, and make each load wait for the one before it.
template <class T, int N>
struct Packed {
  using Bits = typename Unsigned<sizeof(T)>::Type;
  using Word = typename Unsigned < sizeof(T) == 8 ? 8 : sizeof(T) * N<4 ? sizeof(T) * N : 4>::Type;
  static constexpr int kPerWord = sizeof(Word) / sizeof(T);
  Vector<Word, N / kPerWord> words;

  OG_INLINE T operator[](int lane) const {
    const Bits bits = Bits(words[lane / kPerWord] >> (lane % kPerWord * 8 * sizeof(T)));
    return reinterpret_cast<const T&>(bits);
  }
  /// Into a lane that is still 0.
  OG_INLINE void insert(int lane, T value) {
    words[lane / kPerWord] |= Word(reinterpret_cast<const Bits&>(value)) << (lane % kPerWord * 8 * sizeof(T));
  }
};

template <class T, int N>
OG_INLINE Packed<T, N> repeated(float value) {
  Packed<T, N> vector{};
#pragma unroll
  for (int lane = 0; lane < N; ++lane) vector.insert(lane, cast<T>(value));
  return vector;
}

// `maximum` and `minimum` for each lane of a half type.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
#define OG_PACKED(name, instruction)                                                       \
  template <class T, int N>                                                                \
  OG_INLINE Packed<T, N> packed_##name(Packed<T, N> a, Packed<T, N> b) {                   \
    _Pragma("unroll") for (int at = 0; at < N / 2; ++at) {                                 \
      if constexpr (is_same<T, float16>) {                                                 \
        asm(instruction ".NaN.f16x2 %0, %0, %1;" : "+r"(a.words[at]) : "r"(b.words[at]));  \
      } else {                                                                             \
        asm(instruction ".NaN.bf16x2 %0, %0, %1;" : "+r"(a.words[at]) : "r"(b.words[at])); \
      }                                                                                    \
    }                                                                                      \
    return a;                                                                              \
  }
#else
#define OG_PACKED(name, instruction)                                        \
  template <class T, int N>                                                 \
  OG_INLINE Packed<T, N> packed_##name(Packed<T, N> a, Packed<T, N> b) {    \
    Packed<T, N> result{};                                                  \
    _Pragma("unroll") for (int lane = 0; lane < N; ++lane)                  \
        result.insert(lane, cast<T>(name(widen(a[lane]), widen(b[lane])))); \
    return result;                                                          \
  }
#endif
OG_PACKED(maximum, "max")
OG_PACKED(minimum, "min")
#undef OG_PACKED

/// Which lanes of a chunk exist. Unless chunks are ragged it is all or none, and the code for none is skipped.
template <int N, bool Ragged>
struct Lanes {
  uint32 bits;

  /// For the chunk whose first lane is column `first`, which is below 0 where a row starts inside it.
  template <class Index>
  static OG_INLINE Lanes between(Index first, Index columns) {
    if constexpr (Ragged) {
      const auto before = -as_signed(first);
      const auto left = as_signed(columns - first);
      const uint32 upto = left >= N ? (1U << N) - 1 : left > 0 ? (1U << left) - 1 : 0;
      return {before > 0 ? upto >> before << before : upto};
    } else {
      return {first < columns};
    }
  }

  OG_INLINE bool any() const { return bits != 0; }
  OG_INLINE bool all() const { return !Ragged || bits == (1U << N) - 1; }
  OG_INLINE bool has(int lane) const { return !Ragged || (bits >> lane & 1U) != 0; }
};

template <int N, class T, class Index>
OG_INLINE Packed<T, N> load(const T* __restrict__ buffer, Index offset) {
  return *reinterpret_cast<const Packed<T, N>*>(buffer + offset);
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
/// An input that is read many times over, such as a bias or a mask. If it is small, the L2 cache is asked to keep it
/// rather than the large tensors that stream past, so it is still there for the next layer and the next call.
template <class T>
struct Reused {
  const T* data;
  uint64 policy;

  template <class Index>
  OG_INLINE T operator[](Index offset) const {
    return read<1>(offset)[0];
  }

  // Volatile, so that a load is never moved out from under its mask.
  template <int N, class Index>
  OG_INLINE Packed<T, N> read(Index offset) const {
    const T* at = data + offset;
    Vector<uint32, 4> w;
#define OG_LOAD(type, to) "ld.global.nc.L2::cache_hint." type " " to ";"
    if constexpr (sizeof(T) * N == 16) {
      asm volatile(OG_LOAD("v4.u32", "{%0, %1, %2, %3}, [%4], %5")
                   : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])
                   : "l"(at), "l"(policy));
    } else if constexpr (sizeof(T) * N == 8) {
      asm volatile(OG_LOAD("v2.u32", "{%0, %1}, [%2], %3") : "=r"(w[0]), "=r"(w[1]) : "l"(at), "l"(policy));
    } else if constexpr (sizeof(T) * N == 4) {
      asm volatile(OG_LOAD("u32", "%0, [%1], %2") : "=r"(w[0]) : "l"(at), "l"(policy));
    } else if constexpr (sizeof(T) * N == 2) {
      asm volatile(OG_LOAD("u16", "%0, [%1], %2") : "=r"(w[0]) : "l"(at), "l"(policy));
    } else if constexpr (sizeof(T) * N == 1) {
      asm volatile(OG_LOAD("u8", "%0, [%1], %2") : "=r"(w[0]) : "l"(at), "l"(policy));
    } else {
      return load<N>(data, offset);
    }
    return reinterpret_cast<const Packed<T, N>&>(w);
  }
};

template <class T>
OG_INLINE Reused<T> reused(const T* data, bool is_small) {
  uint64 last, normal;
  asm("createpolicy.fractional.L2::evict_last.b64 %0;" : "=l"(last));
  asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(normal));
  return {data, is_small ? last : normal};
}

template <int N, class T, class Index>
OG_INLINE Packed<T, N> load(Reused<T> buffer, Index offset) {
  return buffer.template read<N>(offset);
}
#else
template <class T>
OG_INLINE const T* reused(const T* data, bool /*is_small*/) {
  return data;
}
#endif

/// Lanes that belong to a neighbouring row are read too, and ignored; only the buffer's very end goes lane by lane.
template <int N, class Buffer, class Index>
OG_INLINE auto load(Buffer buffer, Index offset, Index buffer_size) {
  if (offset + N <= buffer_size) return load<N>(buffer, offset);
  decltype(load<N>(buffer, offset)) vector{};
#pragma unroll
  for (int lane = 0; lane < N - 1; ++lane) {
    if (lane < buffer_size - offset) vector.insert(lane, buffer[offset + lane]);
  }
  return vector;
}

/// For a vector that may lie before the buffer or past its end, where it is 0. With `IsWhole`, N divides the size.
template <int N, bool IsWhole, class Buffer, class Index>
OG_INLINE auto load_within(Buffer buffer, Index offset, Index buffer_size) {
  if (offset >= buffer_size) return decltype(load<N>(buffer, offset)){};
  return IsWhole ? load<N>(buffer, offset) : load<N>(buffer, offset, buffer_size);
}

/// Element `at` of several vectors laid end to end.
template <class T, int N, class... More>
OG_INLINE T element_of(int at, Packed<T, N> first, More... more) {
  if constexpr (sizeof...(more) > 0) {
    if (at >= N) return element_of(at - N, more...);
  }
  return first[at];
}

template <int N, bool Ragged, class T, class Index>
OG_INLINE void store(T* __restrict__ buffer, Index offset, const Vector<T, N>& vector, Lanes<N, Ragged> lanes) {
  if (lanes.all()) {
    *reinterpret_cast<Packed<T, N>*>(buffer + offset) = reinterpret_cast<const Packed<T, N>&>(vector);
    return;
  }
#pragma unroll
  for (int lane = 0; lane < N; ++lane) {
    if (lanes.has(lane)) (buffer + offset)[lane] = vector[lane];
  }
}

}  // namespace og
