#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/cuda/driver.hpp"
#include "runtime/device.hpp"

namespace opgraft::runtime::cuda {

/// Words of page-locked host memory that the GPU can write. Pages are reused and never freed, because freeing one waits
/// for all work on the GPU.
class WordPool {
 public:
  explicit WordPool(Handle context) : context_(context) {}

  /// A cleared word, which must not outlive the pool.
  std::unique_ptr<SharedWord> take();

 private:
  struct Word {
    std::uint32_t* host;
    void* device;
  };
  class Loan;

  void add_page();

  Handle context_;
  std::mutex mutex_;
  std::vector<Word> free_;
};

}  // namespace opgraft::runtime::cuda
