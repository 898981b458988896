// Tells the program's pointers that the CPU can use from those into GPU memory.
#ifndef WARPRAIL_POINTER_H_
#define WARPRAIL_POINTER_H_

#include <warprail/c/pointer.h>

#include "state.h"

#pragma GCC visibility push(hidden)

// GPU memory takes whole blocks of the address space, of this many bits, and shares none with the
// host's.
enum { WR_GPU_BLOCK_BITS = 21 };

// Asks the CUDA driver whether the CPU cannot use an address. It is null until a job has been
// joined, and without a driver.
extern bool (*wr_only_on_gpu)(uint64_t address);

// wr_on_host for an address that is neither symmetric nor near the stack.
bool wr_other_on_host(uintptr_t address);

// Whether a pointer is anything but GPU memory that the CPU cannot use. Managed memory it can.
static inline bool wr_on_host(const void* pointer) {
  const uintptr_t at = (uintptr_t)pointer, stack = (uintptr_t)__builtin_frame_address(0);
  return wr_only_on_gpu == NULL || (at ^ stack) >> WR_GPU_BLOCK_BITS == 0 ||
         wr_host_offset(pointer, 0) != WR_NOWHERE || wr_other_on_host(at);
}

// Whether the CPU can use a condition's values, mask and indices.
static inline bool wr_arrays_on_host(const warprail_condition* c) {
  return (!c->each || wr_on_host(c->values)) && (c->skip == NULL || wr_on_host(c->skip)) &&
         (c->which != WARPRAIL_SOME || wr_on_host(c->indices));
}

// Calls `look`, which is warprail_wait or warprail_test, with copies of those arrays on the host.
size_t wr_look_through_host(const char* call, const warprail_condition* condition,
                            size_t (*look)(const char*, const warprail_condition*));

// Whether a fetched value of that size can go to `result`, in any memory. If not, it fails the
// call.
bool wr_check_result(const char* call, void* result, size_t size);
// Stores there the low end of a word.
void wr_store_result(const char* call, void* result, uint64_t bits, size_t size);

#pragma GCC visibility pop

#endif  // WARPRAIL_POINTER_H_
