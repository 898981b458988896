// Waits and tests, on words that the previous PE sets to 0, 5, 7 and -1.
#include "check.h"

#define WAITS(test, P, T)                                                                         \
  static void test(const Ring* r) {                                                               \
    T* words = (T*)cleared(r);                                                                    \
    const T values[] = {0, 5, 7, (T)-1}, others[] = {1, 5, 1, 1};                                 \
    const int middle[] = {1, 0, 0, 1}, none[] = {1, 1, 1, 1}, is_signed = (T)-1 < 1;              \
    size_t at[4];                                                                                 \
    for (int i = 0; i < 4; i++) shmem_p(words + i, values[i], r->next);                           \
    P##_wait_until(words + 3, SHMEM_CMP_NE, 0);                                                   \
    CHECK(words[3] == (T)-1);                                                                     \
    P##_wait_until_all(words, 4, middle, SHMEM_CMP_GE, 5);                                        \
    CHECK(words[1] == 5 && words[2] == 7);                                                        \
    P##_wait_until_all_vector(words, 4, NULL, SHMEM_CMP_EQ, values);                              \
    CHECK(P##_wait_until_any(words, 4, NULL, SHMEM_CMP_EQ, 7) == 2);                              \
    CHECK(P##_wait_until_any(words, 4, none, SHMEM_CMP_EQ, 7) == SIZE_MAX);                       \
    CHECK(P##_wait_until_any_vector(words, 4, NULL, SHMEM_CMP_EQ, others) == 1);                  \
    CHECK(P##_wait_until_some(words, 4, at, middle, SHMEM_CMP_LE, 7) == 2 && at[0] + at[1] == 3); \
    CHECK(P##_wait_until_some(words, 0, at, NULL, SHMEM_CMP_LE, 7) == 0);                         \
    CHECK(P##_wait_until_some_vector(words, 4, at, middle, SHMEM_CMP_GT, others) == 1 &&          \
          *at == 2);                                                                              \
    CHECK(P##_test(words + 3, SHMEM_CMP_LT, 1) == is_signed);                                     \
    CHECK(P##_test(words + 1, SHMEM_CMP_LE, 5) && !P##_test(words + 1, SHMEM_CMP_LT, 5));         \
    CHECK(P##_test_all(words, 4, middle, SHMEM_CMP_GT, 4));                                       \
    CHECK(!P##_test_all(words, 4, NULL, SHMEM_CMP_GT, 4));                                        \
    CHECK(P##_test_all(words, 4, none, SHMEM_CMP_EQ, 4));                                         \
    CHECK(P##_test_all_vector(words, 4, NULL, SHMEM_CMP_EQ, values));                             \
    CHECK(P##_test_any(words, 4, NULL, SHMEM_CMP_EQ, 6) == SIZE_MAX);                             \
    CHECK(P##_test_any_vector(words, 4, NULL, SHMEM_CMP_EQ, others) == 1);                        \
    CHECK(P##_test_some(words, 4, at, NULL, SHMEM_CMP_GT, 0) == (is_signed ? 2u : 3u));           \
    CHECK(P##_test_some_vector(words, 4, at, NULL, SHMEM_CMP_NE, values) == 0);                   \
  }
WORDS(DEFINE, WAITS)
SHORTS(DEFINE, WAITS)

SUITE(waits) {
  WORDS(RUN, WAITS)
  SHORTS(RUN, WAITS)
}
