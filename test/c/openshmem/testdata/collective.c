// Collectives on the world. A source holds what element(pe, index) gives.
#include "check.h"

#define WORLD SHMEM_TEAM_WORLD
#define OPERANDS(T)                                \
  T *source = (T*)cleared(r), *dest = source + 64; \
  for (int i = 0; i < 64; i++) source[i] = (T)element(r->me, i)

static int element(int pe, int i) { return (pe % 2 ? -1 : 1) * (3 + 3 * pe + i); }

#define SPREAD_AS(test, P, S, T)                                                                \
  static void test(const Ring* r) {                                                             \
    OPERANDS(T);                                                                                \
    CHECK(P##_broadcast##S(WORLD, dest, source, 2, 1) == 0);                                    \
    CHECK(dest[0] == (T)element(1, 0) && dest[1] == (T)element(1, 1) && dest[2] == 0);          \
    CHECK(P##_collect##S(WORLD, dest += 4, source, r->me) == 0);                                \
    for (int pe = 0, at = 0; pe < r->n; pe++) {                                                 \
      for (int i = 0; i < pe; i++) CHECK(dest[at++] == (T)element(pe, i));                      \
    }                                                                                           \
    CHECK(P##_fcollect##S(WORLD, dest += 16, source, 2) == 0);                                  \
    for (int i = 0; i < 2 * r->n; i++) CHECK(dest[i] == (T)element(i / 2, i % 2));              \
    CHECK(P##_alltoall##S(WORLD, dest += 16, source, 2) == 0);                                  \
    for (int i = 0; i < 2 * r->n; i++) CHECK(dest[i] == (T)element(i / 2, 2 * r->me + i % 2));  \
    CHECK(P##_alltoalls##S(WORLD, dest += 16, source, 2, 3, 2) == 0);                           \
    for (int i = 0; i < 2 * r->n; i++) {                                                        \
      CHECK(dest[2 * i] == (T)element(i / 2, 3 * (2 * r->me + i % 2)) && dest[2 * i + 1] == 0); \
    }                                                                                           \
  }
#define SPREAD(test, P, T) SPREAD_AS(test, P, , T)
REALS(DEFINE, SPREAD)
TYPED(SPREAD_AS(spread_bytes, shmem, mem, char))

// `step` gives the next `want` from it and one more PE's `x`.
#define REDUCES(f, T, step)                                   \
  CHECK(f(WORLD, dest += 3, source, 2) == 0 && dest[2] == 0); \
  for (int i = 0; i < 2; i++) {                               \
    T want = (T)element(0, i);                                \
    for (int pe = 1; pe < r->n; pe++) {                       \
      const T x = (T)element(pe, i);                          \
      want = (T)(step);                                       \
    }                                                         \
    CHECK(dest[i] == want);                                   \
  }

#define NUMERIC(test, P, T)                         \
  static void test(const Ring* r) {                 \
    OPERANDS(T);                                    \
    REDUCES(P##_sum_reduce, T, want + x)            \
    REDUCES(P##_prod_reduce, T, (want) * (x))       \
    REDUCES(P##_min_reduce, T, x < want ? x : want) \
    REDUCES(P##_max_reduce, T, x > want ? x : want) \
  }
REALS(DEFINE, NUMERIC)

#define BITWISE(test, P, T)              \
  static void test(const Ring* r) {      \
    OPERANDS(T);                         \
    REDUCES(P##_and_reduce, T, want& x)  \
    REDUCES(P##_or_reduce, T, want | x)  \
    REDUCES(P##_xor_reduce, T, want ^ x) \
  }
INTEGERS(DEFINE, BITWISE)

// The second reduction is in place.
#define COMPLEX(test, P, T)                                         \
  static void test(const Ring* r) {                                 \
    T *z = (T*)cleared(r), sum = 0, product = 1;                    \
    for (int pe = 0; pe < r->n; pe++) {                             \
      T x = pe + 1;                                                 \
      __imag__ x = 2;                                               \
      sum += x;                                                     \
      product *= x;                                                 \
      if (pe == r->me) z[0] = x;                                    \
    }                                                               \
    CHECK(P##_sum_reduce(WORLD, z + 1, z, 1) == 0 && z[1] == sum);  \
    CHECK(P##_prod_reduce(WORLD, z, z, 1) == 0 && z[0] == product); \
  }
COMPLEXES(DEFINE, COMPLEX)

SUITE(collectives) {
  REALS(RUN, SPREAD)
  TYPED(spread_bytes(r);)
  REALS(RUN, NUMERIC)
  INTEGERS(RUN, BITWISE)
  COMPLEXES(RUN, COMPLEX)
  CHECK(shmem_sync(WORLD) == 0);
  CHECK(shmem_int_sum_reduce(WORLD, NULL, NULL, 0) == 0);
}
