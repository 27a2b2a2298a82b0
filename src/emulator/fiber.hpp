// Stacks that take turns on one system thread. Each of a kernel's threads that waits at a barrier holds one.
#pragma once

#include <cstddef>

#include "emulator/prelude/link.hpp"

#if !defined(__x86_64__) || defined(OPGRAFT_PORTABLE_FIBERS)
#define OPGRAFT_UCONTEXT 1
#include <ucontext.h>
#endif

namespace opgraft::emulator {

/// Where suspended code will go on.
class Continuation {
 public:
  /// Suspends the caller into this object, and goes on with `next`.
  void switch_to(Continuation& next);

 private:
  friend class Fiber;
#ifdef OPGRAFT_UCONTEXT
  ucontext_t context_{};
#else
  void* stack_pointer_ = nullptr;
#endif
};

/// A stack with an inaccessible page below it. Code left suspended on it is dropped, with no destructor run.
class Fiber : public Continuation {
 public:
  Fiber();
  ~Fiber();
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;

  /// The next switch to this fiber calls `function`, which must switch away instead of returning.
  void restart(void (*function)());

  [[nodiscard]] Range stack() const;

 private:
  std::byte* mapping_;
};

}  // namespace opgraft::emulator
