// What is sorted: a key whose unsigned order is that of the value, and the value's position.
//
// No two items are equal, so every method gives the one same order, in which ties go to the lower position. Kernels
// may therefore collect items with atomics, and still give the same result on every run.
#pragma once

#include "scalar.cuh"

namespace og::sorting {

constexpr uint32 kAllLanes = ~0U;
constexpr uint32 kAbsent = ~0U;  ///< as a position

/// A kernel's parameter, on its way into a field of the kernel's struct (src/builtins/sorting/launches.hpp).
template <class From>
struct Parameter {
  From value;

  template <class To>
  OG_INLINE operator To() const {
    return To(value);
  }
};

/// The most significant word comes first, and the position last.
template <int Words>
struct alignas(Words == 2 ? 8 : 4) Item {
  static constexpr int kWords = Words;
  uint32 words[Words];

  static OG_INLINE Item absent() {
    Item item{};
    item.words[Words - 1] = kAbsent;
    return item;
  }
  OG_INLINE uint32 position() const { return words[Words - 1]; }
  OG_INLINE uint64 head() const { return uint64(words[0]) << 32 | words[1]; }
  OG_INLINE uint64 key() const { return Words == 2 ? words[0] : head(); }
  OG_INLINE uint32 word(int at) const { return at == 0 ? words[0] : at == 1 ? words[1] : position(); }

  OG_INLINE Item operator&(Item mask) const {
#pragma unroll
    for (int at = 0; at < Words; ++at) mask.words[at] &= words[at];
    return mask;
  }
  OG_INLINE bool operator==(Item other) const { return head() == other.head() && position() == other.position(); }
  OG_INLINE bool operator<(Item other) const {
    return head() < other.head() || (Words > 2 && head() == other.head() && position() < other.position());
  }
};

template <class T>
using ItemOf = Item<sizeof(T) == 8 ? 3 : 2>;

/// The two zeros have one key. So have all NaNs, and it is the largest.
template <class T>
OG_INLINE auto key_of(T x) {
  if constexpr (is_half<T>) {
    return key_of(widen(x));
  } else if constexpr (is_same<T, float>) {
    const uint32 bits = x == 0 ? 0 : __float_as_uint(x);
    return x != x ? ~0U : bits >> 31 != 0 ? ~bits : bits | 1U << 31;
  } else if constexpr (is_same<T, double>) {
    const uint64 bits = x == 0 ? 0 : __double_as_longlong(x);
    return x != x ? ~0ULL : bits >> 63 != 0 ? ~bits : bits | 1ULL << 63;
  } else if constexpr (sizeof(T) == 8) {
    return uint64(x) ^ uint64(is_signed<T>) << 63;
  } else {
    return uint32(x) << (32 - 8 * sizeof(T)) ^ uint32(is_signed<T>) << 31;
  }
}

/// Spares a scattered read of `original`, but where the key has lost the sign of a zero or the bits of a NaN.
template <class T>
OG_INLINE T value_of(uint64 key, const T* original) {
  if constexpr (is_same<T, float>) {
    const float x = __uint_as_float(uint32(key) >> 31 != 0 ? uint32(key) ^ 1U << 31 : ~uint32(key));
    return x == 0 || x != x ? *original : x;
  } else if constexpr (is_same<T, int32> || is_same<T, int64>) {
    return T(key ^ 1ULL << (8 * sizeof(T) - 1));
  } else {
    return *original;
  }
}

template <class T>
OG_INLINE ItemOf<T> item_of(T x, uint32 position, bool descends) {
  const auto key = descends ? ~key_of(x) : key_of(x);
  if constexpr (sizeof(T) == 8) {
    return {{uint32(key >> 32), uint32(key), position}};
  } else {
    return {{key, position}};
  }
}

/// A tensor as [outer, length, inner], round the axis that is sorted.
struct Axis {
  const void* data;
  int64 outer;
  uint32 length;
  int64 inner;

  /// The offset of a row's first element, where rows run along an axis of `size`.
  OG_INLINE int64 start(int64 row, int64 size) const {
    return inner == 1 ? row * size : row / inner * size * inner + row % inner;
  }
};

// Orders. Each tells whether one item comes before another, and whether two stand for equal values.

template <int Words>
struct ByKey {
  using Item = sorting::Item<Words>;

  OG_INLINE explicit ByKey(Axis = {}) {}
  OG_INLINE bool before(Item a, Item b) const { return a < b; }
  OG_INLINE bool same(Item a, Item b) const { return a.key() == b.key(); }
};

/// An item stands for a whole slice of the tensor, and its key for the slice's first element.
template <class T>
struct BySlice {
  using Item = ItemOf<T>;
  Axis axis;

  OG_INLINE int compare(Item a, Item b) const {
    if (a.key() != b.key()) return a.key() < b.key() ? -1 : 1;
    const T* x = static_cast<const T*>(axis.data);
    for (int64 outer = 0; outer < axis.outer; ++outer, x += axis.length * axis.inner) {
      for (int64 inner = 0; inner < axis.inner; ++inner) {
        const auto one = key_of(x[a.position() * axis.inner + inner]);
        const auto other = key_of(x[b.position() * axis.inner + inner]);
        if (one != other) return one < other ? -1 : 1;
      }
    }
    return 0;
  }
  OG_INLINE bool before(Item a, Item b) const {
    const int order = compare(a, b);
    return order != 0 ? order < 0 : a.position() < b.position();
  }
  OG_INLINE bool same(Item a, Item b) const { return compare(a, b) == 0; }
};

}  // namespace og::sorting
