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

// From the executable's start up to the program break as last seen: the globals, and malloc's main
// arena.
extern uintptr_t wr_break_base, wr_break_size;

// Whether a few comparisons show that a pointer is not into GPU memory.
static inline bool wr_surely_on_host(const void* pointer) {
  const uintptr_t at = (uintptr_t)pointer, stack = (uintptr_t)__builtin_frame_address(0);
  return at - wr.host.base < wr_backed(&wr.host).size ||
         at - wr_break_base < WR_LOAD(&wr_break_size) || (at ^ stack) >> WR_GPU_BLOCK_BITS == 0 ||
         (wr_only_on_gpu == NULL && !wr_in_addresses(&wr.host, at));
}

// wr_on_host for an address that wr_surely_on_host has not placed. It may ask the driver.
bool wr_other_on_host(uintptr_t address);

// Whether a pointer is anything but GPU memory that the CPU cannot use. Managed memory it can. It
// is also false past the host heap's extent, so that Go refuses the pointer.
static inline bool wr_on_host(const void* pointer) {
  return WR_MOSTLY(wr_surely_on_host(pointer)) || wr_other_on_host((uintptr_t)pointer);
}

// Stores the low 4 or 8 bytes of a word at `result`, in any memory.
void wr_store_result(const char* call, void* result, uint64_t bits, size_t size);
// warprail_fetch, with its result stored so. If `result` cannot be written, it applies no atomic.
void wr_fetch_into(const char* call, void* result, const void* word, int kind, uint64_t operand,
                   uint64_t comparand, int pe);

#pragma GCC visibility pop

#endif  // WARPRAIL_POINTER_H_
