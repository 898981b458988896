// <shmem.h>: waits and tests.
#include "shmem_handles.h"

_Static_assert(SHMEM_CMP_EQ == WARPRAIL_EQ && SHMEM_CMP_NE == WARPRAIL_NE &&
                   SHMEM_CMP_GT == WARPRAIL_GT && SHMEM_CMP_GE == WARPRAIL_GE &&
                   SHMEM_CMP_LT == WARPRAIL_LT && SHMEM_CMP_LE == WARPRAIL_LE,
               "the core takes OpenSHMEM's comparisons");

uint64_t shmem_signal_fetch(const uint64_t* sig_addr) {
  return warprail_signal_fetch(__func__, sig_addr);
}

uint64_t shmem_signal_wait_until(uint64_t* sig_addr, int cmp, uint64_t cmp_value) {
  return warprail_signal_wait(__func__, sig_addr, cmp, cmp_value);
}

// clang-format off
#define ASK(CORE, T, ...) \
  CORE(__func__, &(warprail_condition){.words = ivars, .size = sizeof(T), .is_signed = (T)-1 < 1, \
                                       .cmp = cmp, __VA_ARGS__})

// RETURN is empty for the waits that give nothing.
#define SETS(N, T, R, RETURN, OP, CORE, VECTOR, V, ...) \
  R shmem##N##OP##_all##VECTOR(T* ivars, size_t n, const int* status, int cmp, V value) { \
    RETURN ASK(CORE, T, .which = WARPRAIL_ALL, .count = n, .skip = status, __VA_ARGS__); \
  } \
  size_t shmem##N##OP##_any##VECTOR(T* ivars, size_t n, const int* status, int cmp, V value) { \
    return ASK(CORE, T, .which = WARPRAIL_ANY, .count = n, .skip = status, __VA_ARGS__); \
  } \
  size_t shmem##N##OP##_some##VECTOR(T* ivars, size_t n, size_t* indices, const int* status, \
                                     int cmp, V value) { \
    return ASK(CORE, T, .which = WARPRAIL_SOME, .count = n, .skip = status, .indices = indices, \
               __VA_ARGS__); \
  }
#define CONDITIONS(N, T, R, RETURN, OP, CORE) \
  R shmem##N##OP(T* ivars, int cmp, T value) { \
    RETURN ASK(CORE, T, .which = WARPRAIL_ALL, .count = 1, .values = &value); \
  } \
  SETS(N, T, R, RETURN, OP, CORE, , T, .values = &value) \
  SETS(N, T, R, RETURN, OP, CORE, _vector, const T*, .values = value, .each = 1)
#define WAITS(N, T) \
  CONDITIONS(N, T, void, , _wait_until, warprail_wait) \
  CONDITIONS(N, T, int, return, _test, warprail_test)

WARPRAIL_C_AWAITED(ROW, WAITS)
WARPRAIL_WORD_ALIASES(ROW, WAITS)
// clang-format on
