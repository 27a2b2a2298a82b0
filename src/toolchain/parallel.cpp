#include "toolchain/parallel.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace opgraft::toolchain {

void run_in_parallel(std::size_t count, const std::function<void(std::size_t)>& job, const Progress& progress) {
  std::atomic<std::size_t> next = 0;
  std::mutex mutex;
  std::condition_variable changed;
  std::size_t done = 0;
  std::exception_ptr failure;

  const auto work = [&] {
    for (std::size_t index = next++; index < count; index = next++) {
      try {
        job(index);
        const std::lock_guard lock(mutex);
        ++done;
      } catch (...) {
        next = count;
        const std::lock_guard lock(mutex);
        if (!failure) failure = std::current_exception();
      }
      changed.notify_one();
    }
  };

  progress(0, count);
  std::vector<std::jthread> workers;
  const std::size_t cores = std::max(1U, std::thread::hardware_concurrency());
  while (workers.size() < std::min(cores, count)) workers.emplace_back(work);

  try {
    for (std::size_t reported = 0; reported < count;) {
      std::unique_lock lock(mutex);
      changed.wait_for(lock, std::chrono::milliseconds(100), [&] { return done != reported || failure; });
      if (failure) std::rethrow_exception(failure);
      reported = done;
      lock.unlock();
      progress(reported, count);
    }
  } catch (...) {
    // The workers finish the jobs that they have, and are joined.
    next = count;
    throw;
  }
}

}  // namespace opgraft::toolchain
