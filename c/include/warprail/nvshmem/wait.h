/* Waits and tests. Include <nvshmem.h>. */
#ifndef WARPRAIL_NVSHMEM_WAIT_H
#define WARPRAIL_NVSHMEM_WAIT_H

#include <warprail/nvshmem/forms.h>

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
#define WARPRAIL_NV_LOOK(HOST, T, count, ...) \
  warprail_nv_look(HOST, __func__, words, count, sizeof(T), (T)(-1) < (T)1, cmp, __VA_ARGS__)

#define WARPRAIL_NV_ASK(T, EACH, CALL, count, skip, ...)                       \
  (::warprail::nv::Condition<T, EACH>(WARPRAIL_NV_CONTEXT, words, count, skip, \
                                      warprail_nv_cmp(cmp), __VA_ARGS__)       \
       .CALL)

/* CALL is the kernel's method, and the last arguments stand between the count and the comparison.
 */
#define WARPRAIL_NV_SET_FORM(RESULT, NAME, CALL, HOST, T, WHICH, INDICES, ...)              \
  WARPRAIL_NV_CALL RESULT NAME(const volatile T* words, size_t count, __VA_ARGS__, int cmp, \
                               T value) {                                                   \
    WARPRAIL_NV_GIVE_##RESULT WARPRAIL_NV_ON(                                               \
        WARPRAIL_NV_LOOK(HOST, T, count, &value, 0, skip, WHICH, INDICES),                  \
        WARPRAIL_NV_ASK(T, false, CALL, count, skip, value));                               \
  }                                                                                         \
  WARPRAIL_NV_CALL RESULT NAME##_vector(const volatile T* words, size_t count, __VA_ARGS__, \
                                        int cmp, const T* values) {                         \
    WARPRAIL_NV_GIVE_##RESULT WARPRAIL_NV_ON(                                               \
        WARPRAIL_NV_LOOK(HOST, T, count, values, 1, skip, WHICH, INDICES),                  \
        WARPRAIL_NV_ASK(T, true, CALL, count, skip, 0, values));                            \
  }
/* Only a wait for all words has no result, and in a kernel it gives a status. */
#define WARPRAIL_NV_GIVE_void WARPRAIL_NV_ON((void), ::warprail::nv::checked)
#define WARPRAIL_NV_GIVE_int return (int)
#define WARPRAIL_NV_GIVE_size_t return

#define WARPRAIL_NV_WAIT_FORMS(RESULT, NAME, VERB, HOST, T)                                        \
  WARPRAIL_NV_CALL RESULT NAME(const volatile T* words, int cmp, T value) {                        \
    WARPRAIL_NV_GIVE_##RESULT WARPRAIL_NV_ON(                                                      \
        WARPRAIL_NV_LOOK(HOST, T, 1, &value, 0, NULL, WARPRAIL_ALL, NULL),                         \
        WARPRAIL_NV_ASK(T, false, VERB##_all(), 1, nullptr, value));                               \
  }                                                                                                \
  WARPRAIL_NV_SET_FORM(RESULT, NAME##_all, VERB##_all(), HOST, T, WARPRAIL_ALL, NULL,              \
                       const int* skip)                                                            \
  WARPRAIL_NV_SET_FORM(size_t, NAME##_any, VERB##_any(), HOST, T, WARPRAIL_ANY, NULL,              \
                       const int* skip)                                                            \
  WARPRAIL_NV_SET_FORM(size_t, NAME##_some, VERB##_some(indices), HOST, T, WARPRAIL_SOME, indices, \
                       size_t* indices, const int* skip)

#define WARPRAIL_NV_WAITS(unused, NAME, T)                                          \
  WARPRAIL_NV_WAIT_FORMS(void, nvshmem_##NAME##_wait_until, wait, warprail_wait, T) \
  WARPRAIL_NV_WAIT_FORMS(int, nvshmem_##NAME##_test, test, warprail_test, T)

WARPRAIL_NV_WAITABLE(WARPRAIL_NV_WAITS, )

#undef WARPRAIL_NV_WAITS
#undef WARPRAIL_NV_WAIT_FORMS
#undef WARPRAIL_NV_GIVE_size_t
#undef WARPRAIL_NV_GIVE_int
#undef WARPRAIL_NV_GIVE_void
#undef WARPRAIL_NV_SET_FORM
#undef WARPRAIL_NV_ASK
#undef WARPRAIL_NV_LOOK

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
