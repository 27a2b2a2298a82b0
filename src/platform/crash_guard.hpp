// Keeps a kernel's division by zero, stack overflow or wild jump from ending the process. Linux only.
#pragma once

#include <csignal>

namespace opgraft::platform {

enum class Crash { Arithmetic, Memory, Instruction };

/// While it lives, a processor fault on this thread calls `on_crash`. That function leaves by switching to another
/// stack, or returns to say that the fault is not a kernel's; the process's own handler then gets it.
class CrashGuard {
 public:
  explicit CrashGuard(void (*on_crash)(Crash));
  ~CrashGuard();
  CrashGuard(const CrashGuard&) = delete;
  CrashGuard& operator=(const CrashGuard&) = delete;

 private:
  stack_t previous_stack_{};
};

}  // namespace opgraft::platform
