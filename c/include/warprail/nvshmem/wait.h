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
                                        cmp,
                                        values,
                                        each,
                                        skip,
                                        which,
                                        indices};
  return look(call, &condition);
}
#define WARPRAIL_NV_LOOK(HOST, T, count, ...) \
  warprail_nv_look(HOST, __func__, words, count, sizeof(T), (T)(-1) < (T)1, cmp, __VA_ARGS__)

/* PARAMETERS stand between the count and the comparison, and ARGUMENTS are their names. */
#define WARPRAIL_NV_SET_FORM(RESULT, NAME, OURS, HOST, T, WHICH, INDICES, PARAMETERS, ARGUMENTS)   \
  WARPRAIL_NV_CALL RESULT NAME(const volatile T* words, size_t count, WARPRAIL_NV_LIST PARAMETERS, \
                               int cmp, T value) {                                                 \
    WARPRAIL_NV_GIVE_##RESULT WARPRAIL_NV_ON(                                                      \
        WARPRAIL_NV_LOOK(HOST, T, count, &value, 0, skip, WHICH, INDICES),                         \
        OURS(WARPRAIL_NV_CONTEXT, words, count, WARPRAIL_NV_LIST ARGUMENTS, cmp, value));          \
  }                                                                                                \
  WARPRAIL_NV_CALL RESULT NAME##_vector(const volatile T* words, size_t count,                     \
                                        WARPRAIL_NV_LIST PARAMETERS, int cmp, const T* values) {   \
    WARPRAIL_NV_GIVE_##RESULT WARPRAIL_NV_ON(                                                      \
        WARPRAIL_NV_LOOK(HOST, T, count, values, 1, skip, WHICH, INDICES),                         \
        OURS##_vector(WARPRAIL_NV_CONTEXT, words, count, WARPRAIL_NV_LIST ARGUMENTS, cmp,          \
                      values));                                                                    \
  }
#define WARPRAIL_NV_GIVE_void
#define WARPRAIL_NV_GIVE_int return (int)
#define WARPRAIL_NV_GIVE_size_t return

#define WARPRAIL_NV_WAIT_FORMS(RESULT, NAME, OURS, HOST, T)                               \
  WARPRAIL_NV_CALL RESULT NAME(const volatile T* words, int cmp, T value) {               \
    WARPRAIL_NV_GIVE_##RESULT WARPRAIL_NV_ON(                                             \
        WARPRAIL_NV_LOOK(HOST, T, 1, &value, 0, NULL, WARPRAIL_ALL, NULL),                \
        OURS(WARPRAIL_NV_CONTEXT, words, cmp, value));                                    \
  }                                                                                       \
  WARPRAIL_NV_SET_FORM(RESULT, NAME##_all, OURS##_all, HOST, T, WARPRAIL_ALL, NULL,       \
                       (const int* skip), (skip))                                         \
  WARPRAIL_NV_SET_FORM(size_t, NAME##_any, OURS##_any, HOST, T, WARPRAIL_ANY, NULL,       \
                       (const int* skip), (skip))                                         \
  WARPRAIL_NV_SET_FORM(size_t, NAME##_some, OURS##_some, HOST, T, WARPRAIL_SOME, indices, \
                       (size_t * indices, const int* skip), (indices, skip))

#define WARPRAIL_NV_WAITS(unused, NAME, T)                                                      \
  WARPRAIL_NV_WAIT_FORMS(void, nvshmem_##NAME##_wait_until, shmem_wait_until, warprail_wait, T) \
  WARPRAIL_NV_WAIT_FORMS(int, nvshmem_##NAME##_test, shmem_test, warprail_test, T)

WARPRAIL_NV_WAITABLE(WARPRAIL_NV_WAITS, )

#undef WARPRAIL_NV_WAITS
#undef WARPRAIL_NV_WAIT_FORMS
#undef WARPRAIL_NV_GIVE_size_t
#undef WARPRAIL_NV_GIVE_int
#undef WARPRAIL_NV_GIVE_void
#undef WARPRAIL_NV_SET_FORM
#undef WARPRAIL_NV_LOOK

WARPRAIL_NV_CALL uint64_t nvshmem_signal_wait_until(const uint64_t* word, int cmp, uint64_t value) {
  return WARPRAIL_NV_ON(warprail_signal_wait(__func__, word, cmp, value),
                        shmem_signal_wait_until(WARPRAIL_NV_CONTEXT, word, cmp, value));
}

WARPRAIL_NV_CALL uint64_t nvshmem_signal_fetch(const uint64_t* word) {
  return WARPRAIL_NV_ON(warprail_signal_fetch(__func__, word),
                        shmem_signal_fetch(WARPRAIL_NV_CONTEXT, word));
}

#endif
