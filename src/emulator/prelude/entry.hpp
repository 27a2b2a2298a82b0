// Lets the emulator call a kernel whose parameters it does not know.
#pragma once

#include "link.hpp"

extern "C" {
__attribute__((visibility("protected"), used)) opgraft::emulator::Link opgraft_link = {};

// From support.hpp. Checked code cannot call the Host itself, which lies outside the kernel's memory.
extern char opgraft_dynamic_shared[];
int opgraft_barrier(int line, bool vote);
opgraft::emulator::Bits opgraft_exchange(unsigned mask, opgraft::emulator::Bits value, int source);
}

namespace opgraft::emulator {

template <typename T>
inline constexpr bool kIsPointer = false;
template <typename T>
inline constexpr bool kIsPointer<T*> = true;

template <auto kernel>
struct Entry;

template <typename... Parameters, void (*kernel)(Parameters...)>
struct Entry<kernel> {
  // One more than needed, because an array cannot be empty.
  static constexpr Parameter kParameters[] = {{sizeof(Parameters), kIsPointer<Parameters>}..., {}};

  // The arguments are in the host's memory, which the kernel itself may not touch.
  template <int... positions>
  __attribute__((no_sanitize("kernel-address", "alignment"))) static void run_thread(void* const* arguments) {
    kernel(*static_cast<const Parameters*>(arguments[positions])...);
  }

  static void publish() {
    opgraft_link.run_thread = run_thread<__integer_pack(int{sizeof...(Parameters)})...>;
    opgraft_link.parameters = kParameters;
    opgraft_link.parameter_count = sizeof...(Parameters);
  }
};

}  // namespace opgraft::emulator

#define OPGRAFT_ENTRY(...) \
  __attribute__((constructor)) static void opgraft_publish() { opgraft::emulator::Entry<__VA_ARGS__>::publish(); }
