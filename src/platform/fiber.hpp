// Stacks that take turns on one system thread, for the emulated threads that wait at a barrier. Linux only.
#pragma once

#include <cstddef>
#include <span>

#if !defined(__x86_64__) || defined(OPGRAFT_PORTABLE_FIBERS)
#define OPGRAFT_UCONTEXT 1
#include <ucontext.h>
#endif

namespace opgraft::platform {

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

  [[nodiscard]] std::span<std::byte> stack() const;

 private:
  std::byte* mapping_;
};

}  // namespace opgraft::platform
