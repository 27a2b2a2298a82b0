// What the launches of a Fourier transform of any length read and write.
//
// A short length with small factors takes one stage (short.cuh). A long power of two takes several, through scratch
// memory (long.cuh). Any other length becomes a convolution with a chirp (Bluestein), which is two transforms of a
// power of two; the chirp's own spectrum is one more row of the first.
//
// `Config` has Element, Real, and:
//
//   kComponents   1 for a real signal, or 2
//   kIsInverse
//   kIsOneSided   the spectrum is the first half, whether it is the result or the input
//   kIsFramed     the rows are frames of a signal, and follow each other in the result
//   kHasWindow
//   kLength       the length, where it is known and takes one stage; else 0
#pragma once
#include "fourier/in_shared.cuh"

namespace og::fourier {

/// A row is a place on the `outer` and `inner` axes, which lie before and after the one that is transformed. Frames are
/// the inner axis of a signal, and start `hop` samples apart.
template <class Config>
struct Transform {
  const typename Config::Element *signal, *window;
  typename Config::Element* result;
  uint64 outer, inner, given, hop;  ///< `given` is the size of the input's axis
  uint32 length;
};

/// What a stage reads or writes. As in src/builtins/fourier/plan.cpp.
enum class End : uint32 {
  Tensor,
  Chirped,  ///< the tensor, times the chirp
  Scratch,
  Filtered,  ///< scratch, times its last row, and conjugated so that a forward transform inverts it
};

template <class Real>
struct Stage {
  const Complex<Real>* from;
  Complex<Real>* to;
  End source, sink;
  uint32 size;      ///< of a whole row
  uint32 done;      ///< the product of the earlier stages' radices
  uint32 radix;     ///< the length of the sequences in shared memory
  uint32 count;     ///< of those in a block
  bool has_filter;  ///< the chirp's row follows the others
};

/// Where a row lies.
struct Origin {
  uint64 row, in_signal, in_result;
};

template <class Config>
struct Ends {
  using Real = typename Config::Real;
  using C = Complex<Real>;
  static constexpr bool kGivesReals = Config::kIsInverse && Config::kIsOneSided;
  const Transform<Config>& whole;
  const Stage<Real>& stage;

  OG_INLINE uint64 rows() const { return whole.outer * whole.inner; }
  OG_INLINE uint32 results() const {
    return Config::kIsOneSided && !Config::kIsInverse ? whole.length / 2 + 1 : whole.length;
  }
  OG_INLINE uint64 stride() const { return Config::kIsFramed ? 1 : whole.inner; }

  OG_INLINE Origin origin(uint64 row) const {
    const uint64 outer = row / whole.inner, inner = row % whole.inner;
    if (Config::kIsFramed) return {row, outer * whole.given + inner * whole.hop, row * results()};
    return {row, outer * whole.given * whole.inner + inner, outer * results() * whole.inner + inner};
  }

  /// An inverse transform is the conjugate of the conjugate's forward one.
  OG_INLINE C load(const Origin& origin, uint32 k) const {
    const bool is_mirrored = kGivesReals && k > whole.length / 2;
    const uint32 at = is_mirrored ? whole.length - k : k;
    if (at >= whole.given) return {};
    const auto* element = whole.signal + (origin.in_signal + at * stride()) * Config::kComponents;
    C x{cast<Real>(element[0]), 0};
    // The spectrum of a real signal is real at both ends.
    if (Config::kComponents == 2 && !(kGivesReals && (k == 0 || 2 * k == whole.length))) x.im = cast<Real>(element[1]);
    if constexpr (Config::kHasWindow) x = x * cast<Real>(whole.window[k]);
    return Config::kIsInverse && !is_mirrored ? x.conjugate() : x;
  }

  OG_INLINE void store(const Origin& origin, uint32 k, C x) const {
    if (Config::kIsInverse) x = x.conjugate() * (1 / Real(whole.length));
    auto* element = whole.result + (origin.in_result + k * stride()) * (kGivesReals ? 1 : 2);
    if constexpr (!kGivesReals && is_same<typename Config::Element, Real>) {
      if (reinterpret_cast<uint64>(whole.result) % sizeof(C) == 0) {
        *reinterpret_cast<C*>(element) = x;
        return;
      }
    }
    element[0] = cast<typename Config::Element>(x.re);
    if (!kGivesReals) element[1] = cast<typename Config::Element>(x.im);
  }

  /// exp(-pi i k^2 / length)
  OG_INLINE C chirp(uint32 k) const { return root<Real>(uint64(k) * k % (2 * whole.length), 2 * whole.length); }

  /// A stage's input. From a chirped source it must then go through `chirped`, once all loads are under way.
  OG_INLINE C read(End source, const Origin& origin, uint32 k) const {
    if (source == End::Tensor) return load(origin, k);
    if (source == End::Chirped) return origin.row < rows() && k < whole.length ? load(origin, k) : C{};
    const C x = stage.from[origin.row * stage.size + k];
    return source == End::Filtered ? (x * stage.from[rows() * stage.size + k]).conjugate() : x;
  }
  OG_INLINE C chirped(const Origin& origin, uint32 k, C x) const {
    const bool is_filter = origin.row == rows();
    const uint32 distance = is_filter ? minimum(k, stage.size - k) : k;
    if (distance >= whole.length) return {};
    const C w = chirp(distance);
    return is_filter ? w.conjugate() * (1 / Real(stage.size)) : x * w;
  }

  OG_INLINE void write(End sink, const Origin& origin, uint32 k, C x) const {
    if (sink == End::Scratch) {
      stage.to[origin.row * stage.size + k] = x;
    } else if (k < results()) {
      store(origin, k, sink == End::Chirped ? x.conjugate() * chirp(k) : x);
    }
  }
};

}  // namespace og::fourier
