// Finds two threads that use the same shared memory, one of them writing, with no barrier between.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <unordered_map>

#include "emulator/prelude/link.hpp"

namespace opgraft::emulator {

/// Threads are numbered within their block. Two writes never count as a race, since they often store the same flag.
class RaceFinder {
 public:
  /// At the start of a block, and at each of its barriers.
  void block_synchronised() { block_time_ = ++now_; }
  void warp_synchronised(int warp) { warp_times_[warp] = ++now_; }

  /// Records an access. Returns the thread whose earlier one it races with.
  std::optional<int> access(int thread, Address address, Address bytes, bool writes);

 private:
  struct Access {
    std::uint64_t time = 0;
    int thread = 0;
  };
  struct Byte {
    Access read, write;
  };
  static constexpr Address kPageBytes = 256;

  [[nodiscard]] bool unordered(const Access& earlier, int thread) const;

  std::uint64_t now_ = 0;
  std::uint64_t block_time_ = 0;
  std::array<std::uint64_t, kWarpSize> warp_times_{};
  std::unordered_map<Address, std::array<Byte, kPageBytes>> pages_;
};

}  // namespace opgraft::emulator
