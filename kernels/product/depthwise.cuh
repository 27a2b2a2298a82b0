// A depthwise convolution of images that have their channels innermost, on every GPU and in the emulator.
//
// A thread computes `Epilogue::kLanes` channels of a patch of `kLines` by `kStrip` pixels, and loads and widens each
// input once for all the pixels that it is under. Neighbouring threads take `kBand` chunks of channels, and then the
// patches below, which find their first lines in L1.
//
// `Config` has Element, Index, kThreads, kLines, kStrip, kBand, and the `Taps` along each axis: Depth, Height and
// Width.
#pragma once
#include "memory.cuh"
#include "overlap.cuh"
#include "place.cuh"

namespace og::product {

template <int Count, int Stride, int Dilation>
struct Taps {
  static constexpr int kCount = Count, kStride = Stride, kDilation = Dilation;
};

template <class Index>
struct ImageAxis {
  Index size, before;  ///< of the input, and its padding

  /// A position in the padding is not below `size`, since it wraps round.
  template <class Along>
  OG_INLINE Index under(Index step, int tap) const {
    return step * Along::kStride + Index(tap) * Along::kDilation - before;
  }
};

template <class T, class Index>
struct Depthwise {
  const T* input;
  Index image_stride, pixel_stride;
  const T* filter;
  Index tap_stride;
  ImageAxis<Index> depth, height, width;
  // Of the result.
  Index images, lines, columns;
  Divider<Index> planes, patches_down, bands, strips;
};

namespace depthwise_detail {

/// The inputs under `Count` neighbouring pixels. Those of one lie a dilation apart, and those of several anywhere.
template <class Along, int Count>
struct Reach {
  static constexpr int kStep = Count == 1 ? Along::kDilation : 1;
  static constexpr int kSpan = (Count - 1) * Along::kStride + (Along::kCount - 1) * Along::kDilation + 1;

  /// The tap by which a pixel meets the input at `at`, or -1.
  static OG_INLINE int tap(int at, int pixel) {
    const int distance = at - pixel * Along::kStride;
    const bool meets = distance >= 0 && distance % Along::kDilation == 0 && distance / Along::kDilation < Along::kCount;
    return meets ? distance / Along::kDilation : -1;
  }
};

template <class Config, int N>
struct Sums {
  using T = typename Config::Element;
  using Index = typename Config::Index;
  using Down = Reach<typename Config::Height, Config::kLines>;
  using Across = Reach<typename Config::Width, Config::kStrip>;
  static constexpr int kTaps = Config::Width::kCount, kInputs = (Across::kSpan - 1) / Across::kStep + 1;

  float values[Config::kLines][Config::kStrip][1][N] = {};

  /// `plane` and `taps` point at the thread's channels. Unrolled, the loop has all the loads that registers allow in
  /// flight, and widens each weight once.
  OG_INLINE void add_plane(const Depthwise<T, Index>& call, const T* plane, const T* taps, Index top, Index left) {
    const int64 pixel_stride = call.pixel_stride, line_stride = call.width.size * pixel_stride;
    const T* corner = plane + as_signed(top) * line_stride + as_signed(left) * pixel_stride;
#pragma unroll(Config::kLines > 1 || Config::Height::kCount * kTaps <= 81 ? Down::kSpan : 1)
    for (int at = 0; at < Down::kSpan; at += Down::kStep) {
      const bool has_line = top + at < call.height.size;
      float inputs[kInputs][N];
#pragma unroll
      for (int x = 0; x < Across::kSpan; x += Across::kStep) {
        const bool exists = has_line & (left + x < call.width.size);
        widen_all(exists ? load<N>(corner, at * line_stride + x * pixel_stride) : Packed<T, N>{},
                  inputs[x / Across::kStep]);
      }
#pragma unroll
      for (int line = 0; line < Config::kLines; ++line) {
        const int tap = Down::tap(at, line);
        if (tap >= 0) add_line(values[line], inputs, taps + int64(tap * kTaps) * call.tap_stride, call.tap_stride);
      }
    }
  }

 private:
  static OG_INLINE void add_line(float (&sums)[Config::kStrip][1][N], const float (&inputs)[kInputs][N], const T* taps,
                                 int64 tap_stride) {
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) {
      float weights[N];
      widen_all(load<N>(taps, tap * tap_stride), weights);
#pragma unroll
      for (int pixel = 0; pixel < Config::kStrip; ++pixel) {
        const int at = pixel * Config::Width::kStride + tap * Config::Width::kDilation;
#pragma unroll
        for (int lane = 0; lane < N; ++lane) sums[pixel][0][lane] += inputs[at / Across::kStep][lane] * weights[lane];
      }
    }
  }

  static OG_INLINE void widen_all(const Packed<T, N>& packed, float (&wide)[N]) {
#pragma unroll
    for (int lane = 0; lane < N; ++lane) wide[lane] = cast<float>(packed[lane]);
  }
};

/// Returns the remainder, and leaves the quotient.
template <class Index>
OG_INLINE Index take(Index& number, Divider<Index> by) {
  const Index whole = number;
  number = by.divide(whole);
  return whole - number * by.divisor;
}

}  // namespace depthwise_detail

template <class Config, class Epilogue>
OG_INLINE void depthwise(const Depthwise<typename Config::Element, typename Config::Index>& call,
                         const Epilogue& epilogue) {
  using Index = typename Config::Index;
  using Depth = typename Config::Depth;
  using Height = typename Config::Height;
  using Width = typename Config::Width;
  using depthwise_detail::take;
  constexpr int kLanes = Epilogue::kLanes;

  // The kernel ahead has left the end of the image in L2, and the next one wants the start of the result.
  const Index thread = Index(gridDim.x - 1 - blockIdx.x) * Config::kThreads + threadIdx.x;
  Index image = thread / Config::kBand;
  const Index y = take(image, call.patches_down) * Config::kLines;
  const Index chunk = take(image, call.bands) * Config::kBand + thread % Config::kBand;
  const Index x = take(image, call.strips) * Config::kStrip;
  const Index z = take(image, call.planes);
  wait_for_previous_kernel();
  let_next_kernel_start();
  if (image >= call.images) return;

  const auto columns = epilogue.load_columns(chunk);
  depthwise_detail::Sums<Config, kLanes> sums;
#pragma unroll 1
  for (int tap = 0; tap < Depth::kCount; ++tap) {
    const Index plane = call.depth.template under<Depth>(z, tap);
    if (plane >= call.depth.size) continue;
    const Index pixel = plane * call.height.size * call.width.size;
    sums.add_plane(call, call.input + (image * call.image_stride + pixel * call.pixel_stride + chunk * kLanes),
                   call.filter + (tap * Height::kCount * Width::kCount * call.tap_stride + chunk * kLanes),
                   call.height.template under<Height>(y, 0), call.width.template under<Width>(x, 0));
  }

  const Index first = ((image * call.planes.divisor + z) * call.lines + y) * call.columns + x;
#pragma unroll
  for (int line = 0; line < Config::kLines; ++line) {
#pragma unroll
    for (int pixel = 0; pixel < Config::kStrip; ++pixel) {
      // The test of the sizes lets the compiler drop that of the place.
      if (call.lines % Config::kLines != 0 && y + line >= call.lines) continue;
      if (call.columns % Config::kStrip != 0 && x + pixel >= call.columns) continue;
      const Place<Index> at{0, 0, first + line * call.columns + pixel};
      epilogue.finish(at, chunk, columns, epilogue.load(at, chunk), sums.values[line][pixel]);
    }
  }
}

}  // namespace og::product
