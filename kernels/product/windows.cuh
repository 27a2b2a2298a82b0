// The left operand of a convolution: row m is the window of output pixel m, over its taps and then its channels.
//
// No window is ever in memory. A generated functor has `window(Place<Index> at)`, which gives a function of a chunk of
// `kLanes` steps, read from an image that has its channels innermost. Where `kCopies`, a chunk lies in the image as it
// is, or in its padding, and the function gives its `Source`. Otherwise it computes a `Vector<T, kLanes>`, as for the
// samples of a deformable convolution.
#pragma once
#include "memory.cuh"
#include "mma.cuh"
#include "place.cuh"

namespace og::product {

template <class T>
struct Source {
  const T* address;
  bool exists;  ///< false in the padding, where the address means nothing
};

/// Hides how a window's position was formed. The compiler would otherwise factor its terms in with those of each chunk,
/// and so multiply them out again in every step.
template <class Index>
OG_INLINE Index settled(Index position) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(Index) == 4) asm("" : "+r"(position));
#endif
  return position;
}

template <class T, class Functor>
struct Windows {
  static constexpr bool kCopies = Functor::kCopies;
  Functor functor;

  /// For the plain kernel, whose functor has one lane.
  template <class Index>
  OG_INLINE T operator()(Index batch, Index row, Index step) const {
    return functor.window({batch, 0, row})(step)[0];
  }

  /// Finds the pixels of `Count` rows, `Step` apart, once for the whole depth. A row past the last repeats that one.
  /// Returns `fetch(target, run, exists)`, which starts to bring the 16 bytes that are number `run` in each row, or
  /// zeros unless that exists, into a tile whose rows are `Pitch` bytes long.
  template <int Count, int Step, int Pitch, class Index>
  OG_INLINE auto fetcher(Index batch, Index first, Index rows) const {
    if constexpr (Count == 0) {
      return [](char* /*target*/, Index /*run*/, bool /*exists*/) {};
    } else {
      return [window = functor.window({batch, 0, minimum(first, rows - 1)}),
              rest = fetcher<Count - 1, Step, Pitch>(batch, first + Step, rows)](char* target, Index run, bool exists) {
        if constexpr (kCopies) {
          copy(target, window, run, exists);
          rest(target + Step * Pitch, run, exists);
        } else {
          // With no branch and no store between them, the loads of all the rows can be in flight together.
          const Chunk steps = window(exists ? run : 0);
          rest(target + Step * Pitch, run, exists);
          store(reinterpret_cast<T*>(target), 0, exists ? steps : Chunk{}, Lanes<Functor::kLanes, false>{1});
        }
      };
    }
  }

 private:
  using Chunk = Vector<T, Functor::kLanes>;

  template <class Window, class Index>
  static OG_INLINE void copy(char* target, const Window& window, Index run, bool exists) {
    constexpr int kChunks = 16 / sizeof(Chunk);
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      const Source<T> source = window(run * kChunks + i);
      mma::copy_async<sizeof(Chunk)>(target + i * sizeof(Chunk), source.address, exists & source.exists);
    }
  }
};

/// With a stride of 1, the taps along a line of the image meet the same pixels, each a dilation further on. So a row
/// here is a pixel of a padded line, over the other taps and then its channels, and one copy in shared memory serves
/// all the taps along the line. The last rows of each line start no window.
template <class OfPixels, class Index>
struct Lines : OfPixels {
  Divider<Index> pitch, channels;

  /// Where the filter has its first tap of `Taps` for this place in a row.
  template <int Taps>
  OG_INLINE Index first_tap(Index k) const {
    return k + channels.divide(k) * channels.divisor * (Taps - 1);
  }
};

template <class OfPixels, class Index>
OG_INLINE Lines<OfPixels, Index> lines(const OfPixels& pixels, Divider<Index> pitch, Divider<Index> channels) {
  return {pixels, pitch, channels};
}

template <class T, class Functor>
OG_INLINE Windows<T, Functor> windows(const Functor& functor) {
  return {functor};
}

}  // namespace og::product
