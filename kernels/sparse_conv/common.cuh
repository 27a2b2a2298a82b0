// What all kernels of a sparse network share: their order on the stream, their loops and their matrices.
namespace og::sparse {

constexpr int kThreads = 256;  ///< of every kernel but the products

/// A pointer parameter, which takes the type that its user wants.
struct Address {
  void* pointer;

  template <class T>
  OG_INLINE operator T*() const {
    return static_cast<T*>(pointer);
  }
};

struct Fault {
  uint32* status;
  int code;

  OG_INLINE void report() const { *status = code; }
};

// Kernels run in stages. A stage's leader waits for the whole stage before it. The others start as soon as the leader
// has waited, and so run beside it; they wait at their end instead, so that whoever waits for the last waits for all.

OG_INLINE void enter_stage(bool leads) {
  if (leads) wait_for_previous_kernel();
  let_next_kernel_start();
}

OG_INLINE void leave_stage(bool leads) {
  if (!leads && blockIdx.x == 0 && blockIdx.y == 0 && threadIdx.x == 0) wait_for_previous_kernel();
}

// Counts are known only on the GPU, so a grid of any size strides over them.
OG_INLINE int first_item() { return int(blockIdx.x) * kThreads + int(threadIdx.x); }
OG_INLINE int item_stride() { return int(gridDim.x) * kThreads; }

/// Features: some columns of a buffer whose rows have `pitch` elements.
template <class T>
struct Matrix {
  T* buffer;
  int first_column;
  int pitch;

  OG_INLINE T* row(int index) const { return buffer + first_column + uint64(uint32(index)) * uint32(pitch); }
};

// A map gives each output row its input row at each tap. The 16 rows of a tile lie together, with rows r and r + 8 side
// by side, as one lane of a matrix instruction wants them. It is filled to a whole group of rows.
constexpr int kAbsent = -1;
constexpr int kTileRows = 16;
constexpr int kGroupRows = 64;

/// Where a row's entry for tap 0 is. Each further tap is `kTileRows` on.
OG_INLINE int64 map_offset(int row, int taps) {
  return int64(row >> 4) * (taps * kTileRows) + (row & 7) * 2 + (row >> 3 & 1);
}

}  // namespace og::sparse
