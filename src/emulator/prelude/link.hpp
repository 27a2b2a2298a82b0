// What a compiled kernel and the emulator know of each other. Both sides compile this file.
//
// Like the rest of the prelude it includes no standard header: the lightest would double a kernel's compile time.
#pragma once

namespace opgraft::emulator {

using Address = __UINTPTR_TYPE__;
using Bits = unsigned long long;

inline constexpr int kWarpSize = 32;
inline constexpr Address kMaxDynamicShared = 227 * 1024;
/// In place of a source lane, asks `Host::exchange` for the mask of lanes whose value is not zero.
inline constexpr int kBallot = -1;

struct Index3 {
  unsigned x, y, z;
};

struct Range {
  Address begin, size;

  [[nodiscard]] bool holds(Address address, Address bytes) const {
    return address - begin < size && bytes <= size - (address - begin);
  }
};

/// The emulator, as a running thread sees it.
class Host {
 public:
  /// Returns a range around the access, all of which may be touched. Does not return from a bad access.
  virtual Range check_access(Address address, Address bytes, bool writes) = 0;
  /// Does not return.
  virtual void misaligned(Address address, Address alignment, unsigned line) = 0;
  /// Waits for the block. Returns how many threads gave a true `vote`.
  virtual int barrier(int line, bool vote) = 0;
  /// Waits for the lanes in `mask`. Returns the `value` that lane `source` gave.
  virtual Bits exchange(unsigned mask, Bits value, int source) = 0;

 protected:
  ~Host() = default;
};

/// How the address sanitiser describes a variable, which it follows with bytes that belong to nothing.
struct Variable {
  Address begin, size, padded_size;
  const char* name;
  Address unused[4];
};

struct Parameter {
  Address bytes;
  bool is_pointer;
};

/// Each compiled kernel exports one of these, as `opgraft_link`.
struct Link {
  static constexpr Address kRememberedRanges = 256;

  // Set by the emulator.
  Host* host;
  Index3 thread, block, block_size, grid_size;
  int lane;
  /// Answers of `Host::check_access`, filed by page, so that most accesses need not ask.
  Range allowed[kRememberedRanges];

  // Set by the library when it is loaded.
  void (*run_thread)(void* const* arguments);
  const Parameter* parameters;
  Address parameter_count;
  const Variable* variables;
  Address variable_count;
  Range image;           ///< all of the library's memory
  Range uninitialised;   ///< its variables that have no initialiser: shared memory, the dynamic part included
  Range dynamic_shared;  ///< room for the most that a launch may ask for
};

}  // namespace opgraft::emulator
