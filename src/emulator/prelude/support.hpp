// Our stand-in for the sanitisers' run-time libraries. It is compiled once, without them, and linked to each kernel.
//
// The compiler puts a call to one of these functions before each access to memory. That is how a read of one byte
// past a buffer is seen, which guard pages would miss.
#include "link.hpp"

using opgraft::emulator::Address;
using opgraft::emulator::Bits;
using opgraft::emulator::Link;

extern "C" {

extern Link opgraft_link;
// From the linker. Unless hidden, they would bind to the symbols of the same name in an executable that exports its
// own.
__attribute__((visibility("hidden"))) extern char __ehdr_start[], __bss_start[], _end[];
alignas(1024) char opgraft_dynamic_shared[opgraft::emulator::kMaxDynamicShared];

static Address address_of(const void* pointer) { return reinterpret_cast<Address>(pointer); }

__attribute__((constructor)) static void describe_memory() {
  opgraft_link.image = {address_of(__ehdr_start), address_of(_end) - address_of(__ehdr_start)};
  opgraft_link.uninitialised = {address_of(__bss_start), address_of(_end) - address_of(__bss_start)};
  opgraft_link.dynamic_shared = {address_of(opgraft_dynamic_shared), sizeof opgraft_dynamic_shared};
}

int opgraft_barrier(int line, bool vote) { return opgraft_link.host->barrier(line, vote); }
Bits opgraft_exchange(unsigned mask, Bits value, int source) {
  return opgraft_link.host->exchange(mask, value, source);
}

static inline void check(Address address, Address bytes, bool writes) {
  auto& range = opgraft_link.allowed[address / 4096 % Link::kRememberedRanges];
  if (!range.holds(address, bytes) && bytes != 0) range = opgraft_link.host->check_access(address, bytes, writes);
}

#define OPGRAFT_CHECKS(bytes)                                                          \
  void __asan_load##bytes##_noabort(Address address) { check(address, bytes, false); } \
  void __asan_store##bytes##_noabort(Address address) { check(address, bytes, true); }
OPGRAFT_CHECKS(1)
OPGRAFT_CHECKS(2)
OPGRAFT_CHECKS(4)
OPGRAFT_CHECKS(8)
OPGRAFT_CHECKS(16)
void __asan_loadN_noabort(Address address, Address bytes) { check(address, bytes, false); }
void __asan_storeN_noabort(Address address, Address bytes) { check(address, bytes, true); }

void __asan_register_globals(const opgraft::emulator::Variable* variables, Address count) {
  opgraft_link.variables = variables;
  opgraft_link.variable_count = count;
}
void __asan_unregister_globals(const void*, Address) {}
void __asan_before_dynamic_init(const char*) {}
void __asan_after_dynamic_init() {}
void __asan_handle_no_return() {}

struct TypeMismatch {
  const char* file;
  unsigned line, column;
  const void* type;
  unsigned char log2_alignment;
};

void __ubsan_handle_type_mismatch_v1_abort(const TypeMismatch* site, Address address) {
  opgraft_link.host->misaligned(address, Address{1} << site->log2_alignment, site->line);
}

// The sanitiser leaves these two to check themselves.
void* memcpy(void* target, const void* source, Address bytes) {
  check(address_of(source), bytes, false);
  check(address_of(target), bytes, true);
  for (Address i = 0; i < bytes; ++i) static_cast<volatile char*>(target)[i] = static_cast<const char*>(source)[i];
  return target;
}

void* memset(void* target, int value, Address bytes) {
  check(address_of(target), bytes, true);
  for (Address i = 0; i < bytes; ++i) static_cast<volatile char*>(target)[i] = static_cast<char>(value);
  return target;
}

}  // extern "C"
