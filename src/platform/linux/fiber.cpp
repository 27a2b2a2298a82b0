#include "platform/fiber.hpp"

#include <sys/mman.h>

#include <cstdint>

#include "opgraft/error.hpp"

namespace opgraft::platform {
namespace {

constexpr std::size_t kGuardBytes = 64 << 10;
/// A GPU thread may have 512 KB of local memory. Pages that are never touched cost nothing.
constexpr std::size_t kStackBytes = 640 << 10;

}  // namespace

Fiber::Fiber() {
  void* mapping = mmap(nullptr, kGuardBytes + kStackBytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (mapping == MAP_FAILED) throw Error("the emulator ran out of memory for its threads' stacks");
  mprotect(mapping, kGuardBytes, PROT_NONE);
  mapping_ = static_cast<std::byte*>(mapping);
}

Fiber::~Fiber() { munmap(mapping_, kGuardBytes + kStackBytes); }

std::span<std::byte> Fiber::stack() const { return {mapping_ + kGuardBytes, kStackBytes}; }

#ifdef OPGRAFT_UCONTEXT

void Continuation::switch_to(Continuation& next) { swapcontext(&context_, &next.context_); }

void Fiber::restart(void (*function)()) {
  getcontext(&context_);
  context_.uc_stack.ss_sp = mapping_ + kGuardBytes;
  context_.uc_stack.ss_size = kStackBytes;
  context_.uc_link = nullptr;
  makecontext(&context_, function, 0);
}

#else

// swapcontext makes a system call for the signal mask. Only the six registers that a callee must keep need saving.
extern "C" void opgraft_switch_stack(void** save, void* load);
asm(R"(
  .pushsection .text
  .type opgraft_switch_stack, @function
opgraft_switch_stack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  pop %rax
  jmp *%rax
  .size opgraft_switch_stack, . - opgraft_switch_stack
  .popsection
)");

void Continuation::switch_to(Continuation& next) { opgraft_switch_stack(&stack_pointer_, next.stack_pointer_); }

void Fiber::restart(void (*function)()) {
  constexpr int kSavedRegisters = 6;
  // Stacks that all began at the same place in a page would compete for a few cache sets.
  const std::size_t stagger = reinterpret_cast<std::uintptr_t>(mapping_) / kGuardBytes % 64 * 64;
  auto* top = reinterpret_cast<void**>(mapping_ + kGuardBytes + kStackBytes - stagger);
  *--top = nullptr;  // stands for the function's return address, which also aligns its frame
  *--top = reinterpret_cast<void*>(function);
  stack_pointer_ = top - kSavedRegisters;
}

#endif

}  // namespace opgraft::platform
