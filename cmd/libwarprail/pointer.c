// The program's pointers, which may be into GPU memory.
#define _GNU_SOURCE
#include "pointer.h"

#include <string.h>
#include <sys/auxv.h>
#include <time.h>
#include <unistd.h>

#include "calls.h"

bool (*wr_only_on_gpu)(uint64_t address);

uintptr_t wr_break_base, wr_break_size;

// Extends the range of known host memory to the program break, unless that is far away. It is if
// the loader was run by hand, and other mappings then lie in between.
static void note_break(void) {
  const uintptr_t size = (uintptr_t)sbrk(0) - wr_break_base;
  if (size < 1ull << 32) __atomic_store_n(&wr_break_size, size, __ATOMIC_RELAXED);
}

__attribute__((constructor)) static void find_executable(void) {
  wr_break_base = getauxval(AT_PHDR);
  note_break();
}

// Numbers the time in slices of about 15 us.
static uint64_t time_slice(void) {
#ifdef __x86_64__
  return __builtin_ia32_rdtsc() >> 15;
#else
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)(now.tv_sec * 1000000000ll + now.tv_nsec) >> 14;
#endif
}

// The driver's answer takes 100 ns, far longer than a short put, so "host" is remembered for each
// block. That cannot last, since the program may unmap the block and CUDA may take its addresses.
// It lasts until the end of the time slice, which is much less than those two take.
bool wr_other_on_host(uintptr_t address) {
  enum { kEntries = 256, kBlockNumberBits = 47 - WR_GPU_BLOCK_BITS };
  static uint64_t on_host[kEntries];
  if (wr_in_addresses(&wr.device, address) || wr_in_addresses(&wr.host, address)) return false;
  const uint64_t block = address >> WR_GPU_BLOCK_BITS;
  const uint64_t key = block ^ time_slice() << kBlockNumberBits;
  if (WR_LOAD(&on_host[block % kEntries]) == key) return true;
  if (wr_only_on_gpu(address)) return false;
  note_break();
  __atomic_store_n(&on_host[block % kEntries], key, __ATOMIC_RELAXED);
  return true;
}

int warprail_check_host(const char* call, uintptr_t address, const char* name) {
  const void* const pointer = (const void*)address;
  if (pointer == NULL) {
    warprail_fail(call, WARPRAIL_OUT_OF_RANGE, "%s is NULL", name);
    return 0;
  }
  if (wr.forked) return 1;  // a child can use neither the driver nor Go
  wr_adopt_thread();
  if (wr_on_host(pointer) && goIsReadable(address)) return 1;
  warprail_fail(call, WARPRAIL_OUT_OF_RANGE, "%s is at %p, which is not host memory", name,
                pointer);
  return 0;
}

static void store_on_host(void* result, uint64_t bits, size_t size) {
  if (size == 8) {
    memcpy(result, &bits, 8);
  } else {
    memcpy(result, &bits, 4);
  }
}

void wr_store_result(const char* call, void* result, uint64_t bits, size_t size) {
  if (wr_on_host(result)) return store_on_host(result, bits, size);
  (void)WR_GO(call, goWrite((uintptr_t)result, (uintptr_t)&bits, size));
}

void wr_fetch_into(const char* call, void* result, const void* word, int kind, uint64_t operand,
                   uint64_t comparand, int pe) {
  const size_t size = kind & WARPRAIL_ATOMIC_WIDE ? 8 : 4;
  if (result == NULL) {
    warprail_fail(call, WARPRAIL_OUT_OF_RANGE, "fetch is NULL");
  } else if (WR_MOSTLY(wr_on_host(result))) {
    store_on_host(result, warprail_fetch(call, word, kind, operand, comparand, pe), size);
  } else if (WR_GO(call, goCheckDestination((uintptr_t)result, 1, size)) == 0) {
    wr_store_result(call, result, warprail_fetch(call, word, kind, operand, comparand, pe), size);
  }
}
