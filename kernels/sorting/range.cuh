// A Range whose length follows from data.
#pragma once

#include "faults.cuh"
#include "sorting/compact.cuh"

namespace og::sorting {

/// Its faults are a length that is no number, and then one that is past the capacity. Both leave no elements.
struct WriteRange {
  const void *start, *limit, *delta;
  int64 capacity;
  void* values;  ///< null if nothing reads them
  int64* count;
  uint32* status;
};

template <class T>
OG_INLINE void write_range(const WriteRange& p) {
  const auto read = [](const void* number) {
    if constexpr (is_half<T>) {
      return widen(*static_cast<const T*>(number));
    } else {
      return *static_cast<const T*>(number);
    }
  };
  using Number = decltype(read(nullptr));
  constexpr bool kIsFloat = is_same<Number, float> || is_same<Number, double>;
  const Number start = read(p.start), limit = read(p.limit), delta = read(p.delta);
  bool is_number = delta != 0;
  uint64 length = 0;
  if constexpr (kIsFloat) {
    const double steps = ::ceil((double(limit) - double(start)) / double(delta));
    is_number = is_number && steps == steps;
    if (steps > 0) length = steps > double(p.capacity) ? p.capacity + 1 : uint64(steps);
  } else if (is_number && (delta > 0 ? start < limit : limit < start)) {
    // Unsigned differences are right even where signed ones would overflow.
    const uint64 span = uint64(limit) - uint64(start);
    length = (delta > 0 ? (span - 1) / uint64(delta) : ~span / -uint64(delta)) + 1;
  }
  const uint32 fault = !is_number ? 1 : length > uint64(p.capacity) ? 2 : 0;
  if (fault != 0) length = 0;
  if (blockIdx.x == 0 && threadIdx.x == 0) {
    *p.count = length;
    if (fault != 0) report_fault(p.status, fault);
  }
  for_each_below(p.values == nullptr ? 0 : length, [&](int64 at) {
    if constexpr (kIsFloat) {
      static_cast<T*>(p.values)[at] = cast<T>(start + Number(at) * delta);
    } else {
      static_cast<T*>(p.values)[at] = T(uint64(start) + uint64(at) * uint64(delta));
    }
  });
}

}  // namespace og::sorting
