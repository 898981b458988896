// Atomics, on a word of the next PE between two that must stay zero.
#include "check.h"

#define GIVES(ON, f, want, ...) CHECK(ON(f, __VA_ARGS__) == (__typeof__(old))(want))
#define FILLS(ON, f, want, ...) \
  ON(f, &old, __VA_ARGS__);     \
  shmem_quiet();                \
  CHECK(old == (__typeof__(old))(want))
#define DOES(ON, f, ...) \
  ON(f, __VA_ARGS__);    \
  shmem_ctx_fence(r->ctx)
#define ENDS_AS(want)  \
  shmem_barrier_all(); \
  CHECK(word[-1] == 0 && word[0] == (__typeof__(old))(want) && word[1] == 0)

#define EXCHANGES(test, P, ON, T)                               \
  static void test(const Ring* r) {                             \
    T *word = (T*)cleared(r) + 1, old;                          \
    DOES(ON, P##_atomic_set, word, (T)-3);                      \
    GIVES(ON, P##_atomic_fetch, -3, (const T*)word);            \
    GIVES(ON, P##_atomic_swap, -3, word, (T)7.5);               \
    FILLS(ON, P##_atomic_fetch_nbi, 7.5, word);                 \
    FILLS(ON, P##_atomic_swap_nbi, 7.5, word, (T)(-9 - r->me)); \
    ENDS_AS(-9 - r->previous);                                  \
  }
WORDS(DEFINE_ON_PE, EXCHANGES)
FLOATS(DEFINE_ON_PE, EXCHANGES)

#define ARITHMETIC(test, P, ON, T)                                 \
  static void test(const Ring* r) {                                \
    T *word = (T*)cleared(r) + 1, old;                             \
    DOES(ON, P##_atomic_add, word, (T)-2);                         \
    DOES(ON, P##_atomic_inc, word);                                \
    GIVES(ON, P##_atomic_compare_swap, -1, word, 4, 9);            \
    GIVES(ON, P##_atomic_fetch_inc, -1, word);                     \
    FILLS(ON, P##_atomic_fetch_inc_nbi, 0, word);                  \
    GIVES(ON, P##_atomic_fetch_add, 1, word, 3);                   \
    FILLS(ON, P##_atomic_fetch_add_nbi, 4, word, 4);               \
    GIVES(ON, P##_atomic_compare_swap, 8, word, 8, (T)-5);         \
    FILLS(ON, P##_atomic_compare_swap_nbi, -5, word, (T)-5, 0xff); \
    DOES(ON, P##_atomic_and, word, 0x17e);                         \
    GIVES(ON, P##_atomic_fetch_and, 0x7e, word, 0x13f);            \
    FILLS(ON, P##_atomic_fetch_and_nbi, 0x3e, word, 0x11f);        \
    DOES(ON, P##_atomic_or, word, 0x102);                          \
    GIVES(ON, P##_atomic_fetch_or, 0x11e, word, 0x202);            \
    FILLS(ON, P##_atomic_fetch_or_nbi, 0x31e, word, 0x402);        \
    DOES(ON, P##_atomic_xor, word, 0x101);                         \
    GIVES(ON, P##_atomic_fetch_xor, 0x61f, word, 0x220);           \
    FILLS(ON, P##_atomic_fetch_xor_nbi, 0x43f, word, 0x440);       \
    ENDS_AS(0x7f);                                                 \
  }
WORDS(DEFINE_ON_PE, ARITHMETIC)

SUITE(atomics) {
  WORDS(RUN_ON_PE, EXCHANGES)
  FLOATS(RUN_ON_PE, EXCHANGES)
  WORDS(RUN_ON_PE, ARITHMETIC)
}
