// CUDA's vector types, with a GPU's alignments.
#pragma once

#define OPGRAFT_VECTORS(name, T)                                     \
  struct name##1 {                                                   \
    T x;                                                             \
  };                                                                 \
  struct alignas(2 * sizeof(T)) name##2 {                            \
    T x, y;                                                          \
  };                                                                 \
  struct name##3 {                                                   \
    T x, y, z;                                                       \
  };                                                                 \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 {       \
    T x, y, z, w;                                                    \
  };                                                                 \
  inline name##1 make_##name##1(T x) { return {x}; }                 \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }         \
  inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; } \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
OPGRAFT_VECTORS(char, signed char)
OPGRAFT_VECTORS(uchar, unsigned char)
OPGRAFT_VECTORS(short, short)
OPGRAFT_VECTORS(ushort, unsigned short)
OPGRAFT_VECTORS(int, int)
OPGRAFT_VECTORS(uint, unsigned)
OPGRAFT_VECTORS(long, long)
OPGRAFT_VECTORS(ulong, unsigned long)
OPGRAFT_VECTORS(longlong, long long)
OPGRAFT_VECTORS(ulonglong, unsigned long long)
OPGRAFT_VECTORS(float, float)
OPGRAFT_VECTORS(double, double)
#undef OPGRAFT_VECTORS

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  constexpr dim3(opgraft::emulator::Index3 index) : x(index.x), y(index.y), z(index.z) {}
};
