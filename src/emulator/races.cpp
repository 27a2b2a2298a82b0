#include "emulator/races.hpp"

namespace opgraft::emulator {

std::optional<int> RaceFinder::access(int thread, Address address, Address bytes, bool writes) {
  Byte* page = nullptr;
  for (Address at = address; at < address + bytes; ++at) {
    if (page == nullptr || at % kPageBytes == 0) page = pages_[at / kPageBytes].data();
    Byte& byte = page[at % kPageBytes];
    const Access& rival = writes ? byte.read : byte.write;
    if (unordered(rival, thread)) return rival.thread;
    // Keeping another thread's read lets this thread's own later write be seen to race with it.
    if (Access& own = writes ? byte.write : byte.read; writes || !unordered(own, thread)) own = {now_, thread};
  }
  return std::nullopt;
}

bool RaceFinder::unordered(const Access& earlier, int thread) const {
  if (earlier.time < block_time_ || earlier.thread == thread) return false;
  const int warp = thread / kWarpSize;
  return earlier.thread / kWarpSize != warp || earlier.time >= warp_times_[warp];
}

}  // namespace opgraft::emulator
