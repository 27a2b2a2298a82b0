// Opening cuDNN, and owning its objects.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "runtime/cuda/cudnn.hpp"
#include "runtime/cuda/driver.hpp"

namespace opgraft::runtime::cuda::cudnn {

/// Throws `NoCode` without cuDNN 9.
const Library& api();

void check(Status status, const char* attempt);

using Owned = std::unique_ptr<void, Status (*)(Object)>;

/// Throws `NoCode`: a library that cannot even do this is broken or too old for the GPU, which is as good as absent.
Owned make(Status (*create)(Object*), Status (*destroy)(Object));

/// Our handles in one context. They outlive sessions, because cuDNN 9.19 loses 78 KB with each that it destroys.
///
/// A handle forks its work onto streams of its own, which stay in a capture until that ends. So ordinary calls share
/// one handle, and each thread that captures has another.
class Handles {
 public:
  explicit Handles(Handle context) : context_(context) {}
  Handles(const Handles&) = delete;
  Handles& operator=(const Handles&) = delete;
  ~Handles();

  /// Held while any handle is made or in use.
  std::mutex& mutex() { return mutex_; }

  /// Makes what the first ordinary call and the next thread that captures will need.
  void start();
  Object get(bool is_capturing);

 private:
  Handle context_;
  std::mutex mutex_;
  Owned ordinary_{nullptr, nullptr};
  Owned spare_{nullptr, nullptr};
  std::map<std::thread::id, Owned> capturing_;
};

}  // namespace opgraft::runtime::cuda::cudnn
