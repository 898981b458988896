/* Atomics. Include <nvshmem.h>. */
#ifndef WARPRAIL_NVSHMEM_ATOMIC_H
#define WARPRAIL_NVSHMEM_ATOMIC_H

#include <warprail/nvshmem/forms.h>

#define WARPRAIL_NV_KIND(T, KIND) \
  (WARPRAIL_ATOMIC_##KIND + (sizeof(T) == 8 ? WARPRAIL_ATOMIC_WIDE : 0))
#define WARPRAIL_NV_FETCH(T, KIND, operand, comparand) \
  WARPRAIL_NV_VALUE(                                   \
      T, warprail_fetch(__func__, word, WARPRAIL_NV_KIND(T, KIND), operand, comparand, pe))

/* A is the start of the names. */
#define WARPRAIL_NV_UPDATE(A, T, KIND, VERB, FETCHING_VERB)                                      \
  WARPRAIL_NV_CALL void A##VERB(T* word, T value, int pe) {                                      \
    WARPRAIL_NV_ON(                                                                              \
        warprail_update(__func__, word, WARPRAIL_NV_KIND(T, KIND), WARPRAIL_NV_BITS(value), pe), \
        WARPRAIL_NV_CHECKED(shmem_atomic##VERB(WARPRAIL_NV_CONTEXT, word, value, pe)));          \
  }                                                                                              \
  WARPRAIL_NV_CALL T A##FETCHING_VERB(T* word, T value, int pe) {                                \
    return WARPRAIL_NV_ON(WARPRAIL_NV_FETCH(T, KIND, WARPRAIL_NV_BITS(value), 0),                \
                          ::warprail::nv::fetch<WARPRAIL_ATOMIC_##KIND>(word, value, 0, pe));    \
  }

#define WARPRAIL_NV_EXCHANGES(unused, NAME, T)                                           \
  WARPRAIL_NV_CALL T nvshmem_##NAME##_atomic_fetch(const T* word, int pe) {              \
    return WARPRAIL_NV_ON(WARPRAIL_NV_FETCH(T, FETCH, 0, 0),                             \
                          ::warprail::nv::fetch<WARPRAIL_ATOMIC_FETCH>(word, 0, 0, pe)); \
  }                                                                                      \
  WARPRAIL_NV_UPDATE(nvshmem_##NAME##_atomic, T, SWAP, _set, _swap)

#define WARPRAIL_NV_ARITHMETIC(unused, NAME, T)                                                   \
  WARPRAIL_NV_UPDATE(nvshmem_##NAME##_atomic, T, ADD, _add, _fetch_add)                           \
  WARPRAIL_NV_UPDATE(nvshmem_##NAME##_atomic, T, AND, _and, _fetch_and)                           \
  WARPRAIL_NV_UPDATE(nvshmem_##NAME##_atomic, T, OR, _or, _fetch_or)                              \
  WARPRAIL_NV_UPDATE(nvshmem_##NAME##_atomic, T, XOR, _xor, _fetch_xor)                           \
  WARPRAIL_NV_CALL void nvshmem_##NAME##_atomic_inc(T* word, int pe) {                            \
    WARPRAIL_NV_ON(warprail_update(__func__, word, WARPRAIL_NV_KIND(T, ADD), 1, pe),              \
                   WARPRAIL_NV_CHECKED(shmem_atomic_inc(WARPRAIL_NV_CONTEXT, word, pe)));         \
  }                                                                                               \
  WARPRAIL_NV_CALL T nvshmem_##NAME##_atomic_fetch_inc(T* word, int pe) {                         \
    return WARPRAIL_NV_ON(WARPRAIL_NV_FETCH(T, ADD, 1, 0),                                        \
                          ::warprail::nv::fetch<WARPRAIL_ATOMIC_ADD>(word, 1, 0, pe));            \
  }                                                                                               \
  WARPRAIL_NV_CALL T nvshmem_##NAME##_atomic_compare_swap(T* word, T expected, T value, int pe) { \
    return WARPRAIL_NV_ON(                                                                        \
        WARPRAIL_NV_FETCH(T, COMPARE_SWAP, WARPRAIL_NV_BITS(value), WARPRAIL_NV_BITS(expected)),  \
        ::warprail::nv::fetch<WARPRAIL_ATOMIC_COMPARE_SWAP>(word, value, expected, pe));          \
  }

WARPRAIL_NV_WORDS(WARPRAIL_NV_EXCHANGES, )
WARPRAIL_FLOATS(WARPRAIL_NV_EXCHANGES, )
WARPRAIL_NV_WORDS(WARPRAIL_NV_ARITHMETIC, )

#undef WARPRAIL_NV_ARITHMETIC
#undef WARPRAIL_NV_EXCHANGES
#undef WARPRAIL_NV_UPDATE
#undef WARPRAIL_NV_FETCH
#undef WARPRAIL_NV_KIND

#endif
