// Puts, gets and signals. Values are negative, so that every byte of an element matters.
#include "check.h"

#define MOVES(test, P, ON, T)                                                                    \
  static void test(const Ring* r) {                                                              \
    uint64_t* word = (uint64_t*)cleared(r);                                                      \
    T* box = (T*)(word + 2);                                                                     \
    const T a = (T)(-1 - r->me), b = (T)(-20 - r->me), mine[] = {a, b, a, b};                    \
    ON(P##_p, box, a);                                                                           \
    ON(P##_put, box + 2, mine, 2);                                                               \
    ON(P##_put_nbi, box + 5, mine, 2);                                                           \
    ON(P##_iput, box + 8, mine + 1, 3, 2, 2);                                                    \
    shmem_fence();                                                                               \
    ON(P##_put_signal, box + 13, mine, 2, word, 5, SHMEM_SIGNAL_SET);                            \
    ON(P##_put_signal_nbi, box + 16, mine, 2, word, 2, SHMEM_SIGNAL_ADD);                        \
    CHECK(shmem_signal_wait_until(word, SHMEM_CMP_GT, 5) == 7 && shmem_signal_fetch(word) == 7); \
    const T x = (T)(-1 - r->previous), y = (T)(-20 - r->previous);                               \
    const T want[] = {x, 0, x, y, 0, x, y, 0, y, 0, 0, y, 0, x, y, 0, x, y, 0};                  \
    for (int i = 0; i < 19; i++) CHECK(box[i] == want[i]);                                       \
    shmem_quiet();                                                                               \
    T got[10] = {0};                                                                             \
    const T back[] = {a, b, 0, a, b, 0, a, 0, b, 0};                                             \
    CHECK(ON(P##_g, (const T*)box) == a);                                                        \
    ON(P##_get, got, box + 2, 2);                                                                \
    ON(P##_get_nbi, got + 3, box + 5, 2);                                                        \
    ON(P##_iget, got + 6, box, 2, 3, 2);                                                         \
    shmem_ctx_quiet(r->ctx);                                                                     \
    for (int i = 0; i < 10; i++) CHECK(got[i] == back[i]);                                       \
  }
REALS(DEFINE_ON_PE, MOVES)

#ifndef __cplusplus
// Each call moves one element of `size` bytes, or two with a stride.
#define SIZED(P, ON, S, size, STRIDED)                                               \
  {                                                                                  \
    uint64_t* word = cleared(r);                                                     \
    char *box = (char*)(word + 2), mine[2 * size], got[8 * size] = {0};              \
    memset(mine, 'a', sizeof mine);                                                  \
    ON(P##_put##S, box, mine, 1);                                                    \
    ON(P##_put##S##_nbi, box + 2 * size, mine, 1);                                   \
    ON(P##_put##S##_signal, box + 4 * size, mine, 1, word, 1, SHMEM_SIGNAL_ADD);     \
    ON(P##_put##S##_signal_nbi, box + 6 * size, mine, 1, word, 2, SHMEM_SIGNAL_ADD); \
    shmem_barrier_all();                                                             \
    CHECK(*word == 3 && alternates(box, size, 4));                                   \
    ON(P##_get##S, got, box, 3);                                                     \
    ON(P##_get##S##_nbi, got + 4 * size, box, 3);                                    \
    shmem_quiet();                                                                   \
    CHECK(alternates(got, size, 4));                                                 \
    STRIDED(ON(P##_iput##S, box + 8 * size, mine, 2, 1, 2); shmem_barrier_all();     \
            CHECK(alternates(box, size, 6)); memset(got, 0, sizeof got);             \
            ON(P##_iget##S, got, box, 2, 4, 3); CHECK(alternates(got, size, 3));)    \
  }
#define NEVER(...)
#define EVERY_SIZE(P, ON)     \
  SIZED(P, ON, mem, 1, NEVER) \
  SIZED(P, ON, 8, 1, TYPED)   \
  SIZED(P, ON, 16, 2, TYPED)  \
  SIZED(P, ON, 32, 4, TYPED) SIZED(P, ON, 64, 8, TYPED) SIZED(P, ON, 128, 16, TYPED)

static int alternates(const char* bytes, int size, int pairs) {
  for (int i = 0; i < 2 * pairs * size; i++) {
    if (bytes[i] != (i / size % 2 ? 0 : 'a')) return 0;
  }
  return 1;
}

static void sized(const Ring* r) {
  EVERY_SIZE(shmem, PLAIN)
  EVERY_SIZE(shmem_ctx, IN_CTX)
  shmem_putmem(NULL, NULL, 0, r->next);
  shmem_getmem(NULL, NULL, 0, r->next);
  int evaluations = 0;
  int* box = cleared(r);
  shmem_p(box + evaluations++, 1, r->next);
  CHECK(evaluations == 1);
}
#endif

SUITE(rma) {
  REALS(RUN_ON_PE, MOVES)
  TYPED(sized(r);)
}
