/* Waits for signals. typed.h has the other waits and tests. Include <nvshmem.h>. */
#ifndef WARPRAIL_NVSHMEM_WAIT_H
#define WARPRAIL_NVSHMEM_WAIT_H

#include <warprail/nvshmem/forms.h>

/* The host's side of a wait or a test. `look` is warprail_wait or warprail_test. */
WARPRAIL_NV_HOST size_t warprail_nv_look(size_t (*look)(const char*, const warprail_condition*),
                                         const char* call, const volatile void* words, size_t count,
                                         size_t size, int is_signed, int cmp, const void* values,
                                         int each, const int* skip, int which, size_t* indices) {
  const warprail_condition condition = {(const void*)(uintptr_t)words,
                                        count,
                                        size,
                                        is_signed,
                                        warprail_nv_cmp(cmp),
                                        values,
                                        each,
                                        skip,
                                        which,
                                        indices};
  return look(call, &condition);
}

/* Comes before a wait that has no result to return. In a kernel it gives a status to check. */
#define WARPRAIL_NV_FINISH WARPRAIL_NV_ON((void), ::warprail::nv::checked)

WARPRAIL_NV_CALL uint64_t nvshmem_signal_wait_until(const uint64_t* word, int cmp, uint64_t value) {
  cmp = warprail_nv_cmp(cmp);
  return WARPRAIL_NV_ON(warprail_signal_wait(__func__, word, cmp, value),
                        ::warprail::detail::signal_wait<::warprail::nv::AwaitEndOfJob>(
                            WARPRAIL_NV_CONTEXT, word, cmp, value));
}

WARPRAIL_NV_CALL uint64_t nvshmem_signal_fetch(const uint64_t* word) {
  return WARPRAIL_NV_ON(
      warprail_signal_fetch(__func__, word),
      ::warprail::detail::signal_fetch<::warprail::nv::AwaitEndOfJob>(WARPRAIL_NV_CONTEXT, word));
}

#endif
