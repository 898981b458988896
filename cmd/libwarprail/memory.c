// Symmetric memory, and checking the places that calls name.
#include "calls.h"

static uint64_t address_of(const void* pointer, size_t bytes) {
  const uintptr_t at = (uintptr_t)pointer;
  return wr_holds(wr_backed(&wr.device), at, bytes) ? (at - wr.device.base) | WR_DEVICE_BIT
                                                    : wr_host_offset(pointer, bytes);
}

uint64_t wr_resolve(const char* call, const void* pointer, size_t count, size_t size, int pe) {
  if (wr_open(call) != 0) return WR_NOWHERE;
  size_t bytes = 0;
  const uint64_t address =
      __builtin_mul_overflow(count, size, &bytes) ? WR_NOWHERE : address_of(pointer, bytes);
  if (pe < 0 || pe >= wr.job.size) {
    warprail_fail(call, WARPRAIL_OUT_OF_RANGE, "there is no PE %d in a job of %d", pe, wr.job.size);
    return WR_NOWHERE;
  }
  if (WR_MOSTLY(address != WR_NOWHERE)) return address;
  if (count == 0) return 0;
  const uint64_t start = address_of(pointer, 1);
  if (start == WR_NOWHERE) {
    warprail_fail(call, WARPRAIL_OUT_OF_RANGE, "%p, for PE %d, is not symmetric memory", pointer,
                  pe);
  } else {
    warprail_fail(call, WARPRAIL_OUT_OF_RANGE,
                  "%zu elements of %zu bytes from offset %llu, for PE %d, run past the end of "
                  "symmetric memory",
                  count, size, start & ~WR_DEVICE_BIT, pe);
  }
  return WR_NOWHERE;
}

uint64_t wr_resolve_words(const char* call, const void* pointer, size_t count, size_t size,
                          int pe) {
  const uint64_t address = wr_resolve(call, pointer, count, size, pe);
  if (address == WR_NOWHERE || address % size == 0) return address;
  warprail_fail(call, WARPRAIL_OUT_OF_RANGE, "%p, for PE %d, is not aligned to %zu bytes", pointer,
                pe, size);
  return WR_NOWHERE;
}

void* warprail_alloc(const char* call, int memory, size_t count, size_t size, size_t alignment) {
  size_t bytes = 0;
  uintptr_t result = 0;
  if (__builtin_mul_overflow(count, size, &bytes)) bytes = SIZE_MAX;
  (void)WR_GO(call, bytes == 0 ? 0 : goAlloc(memory, bytes, alignment, &result));
  return (void*)result;
}

void warprail_free(const char* call, void* pointer) {
  if (pointer != NULL && !wr_job_is_over()) (void)WR_GO(call, goFree((uintptr_t)pointer));
}

void* warprail_realloc(const char* call, void* pointer, size_t bytes) {
  if (pointer == NULL) return warprail_alloc(call, WARPRAIL_HOST_MEMORY, bytes, 1, 0);
  if (bytes == 0) {
    warprail_free(call, pointer);
    return NULL;
  }
  uintptr_t result = 0;
  return WR_GO(call, goRealloc((uintptr_t)pointer, bytes, &result)) == 0 ? (void*)result : NULL;
}

int warprail_memory_of(const char* call, const void* pointer) {
  const uint64_t address = wr_open(call) == 0 ? address_of(pointer, 1) : WR_NOWHERE;
  if (address == WR_NOWHERE) return WARPRAIL_NO_MEMORY;
  return address & WR_DEVICE_BIT ? WARPRAIL_DEVICE_MEMORY : WARPRAIL_HOST_MEMORY;
}

void* warprail_ptr(const char* call, const void* pointer, int pe) {
  const uint64_t address = wr_open(call) == 0 ? address_of(pointer, 1) : WR_NOWHERE;
  if (address == WR_NOWHERE || pe < 0 || pe >= wr.job.size) return NULL;
  if (pe == wr.job.rank) return (void*)pointer;
  wr_peer* peer = &wr.peers[pe];
  if (peer->heap == NULL || wr_has_closed(peer)) return NULL;  // the heap may have grown without it
  return address & WR_DEVICE_BIT ? (void*)(peer->device + (address & ~WR_DEVICE_BIT))
                                 : peer->heap + address;
}

// As WR_GO, but Go's error is only returned.
#define GO_WITHOUT_FAILING(call, go) (wr_open(call) ?: wr_enter(call) ?: leave_quietly(call, go))

static int leave_quietly(const char* call, int code) {
  wr_leave(call, 0);
  return code;
}

int warprail_register(const char* call, void* pointer, size_t bytes) {
  return GO_WITHOUT_FAILING(call, goRegister((uintptr_t)pointer, bytes));
}

int warprail_unregister(const char* call, void* pointer) {
  return wr_job_is_over() ? 0 : GO_WITHOUT_FAILING(call, goUnregister((uintptr_t)pointer));
}
