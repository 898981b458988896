// <shmem.h>: waits for signals. shmem_typed.c has the other waits and tests.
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
