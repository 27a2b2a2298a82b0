#include "platform/crash_guard.hpp"

#include <array>
#include <cstddef>
#include <mutex>
#include <vector>

namespace opgraft::platform {
namespace {

struct Hook {
  int signal;
  Crash crash;
  struct sigaction previous;
};

// Handlers belong to the whole process: the first guard installs ours, and the last puts the others back.
std::mutex hooks_mutex;
int guards = 0;
std::array<Hook, 5> hooks{{{SIGSEGV, Crash::Memory},
                           {SIGBUS, Crash::Memory},
                           {SIGFPE, Crash::Arithmetic},
                           {SIGILL, Crash::Instruction},
                           {SIGTRAP, Crash::Instruction}}};

thread_local void (*crash_callback)(Crash) = nullptr;

void handle(int signal) {
  for (const Hook& hook : hooks) {
    if (hook.signal != signal) continue;
    if (crash_callback != nullptr) crash_callback(hook.crash);
    sigaction(signal, &hook.previous, nullptr);
  }
  // Returning repeats the faulting instruction, under the handler that was just restored.
}

}  // namespace

CrashGuard::CrashGuard(void (*on_crash)(Crash)) {
  // A stack that has overflowed has no room for the handler.
  thread_local std::vector<std::byte> handler_stack(128 << 10);
  stack_t stack{};
  stack.ss_sp = handler_stack.data();
  stack.ss_size = handler_stack.size();
  sigaltstack(&stack, &previous_stack_);
  crash_callback = on_crash;

  const std::lock_guard lock(hooks_mutex);
  if (guards++ > 0) return;
  struct sigaction action {};
  action.sa_handler = handle;
  action.sa_flags = SA_ONSTACK | SA_NODEFER;  // the handler may never return, so it must not block the signal
  for (Hook& hook : hooks) sigaction(hook.signal, &action, &hook.previous);
}

CrashGuard::~CrashGuard() {
  crash_callback = nullptr;
  sigaltstack(&previous_stack_, nullptr);

  const std::lock_guard lock(hooks_mutex);
  if (--guards > 0) return;
  for (const Hook& hook : hooks) sigaction(hook.signal, &hook.previous, nullptr);
}

}  // namespace opgraft::platform
