// What the test programs share. The typed families compile as C11 and as C++.
#ifndef CHECK_H
#define CHECK_H

#include <shmemx.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(...) \
  ((__VA_ARGS__) ? (void)0 : check_failed(__FILE__, __LINE__, __func__, #__VA_ARGS__))

static inline void check_failed(const char* file, int line, const char* in, const char* what) {
  fprintf(stderr, "PE %d: %s:%d: %s: not true: %s\n", shmem_my_pe(), file, line, in, what);
  shmem_global_exit(3);
}

enum { ARENA_BYTES = 4096 };

// The PEs as a ring. A test's symmetric memory is `arena`, which it clears before use.
typedef struct {
  int me, n, next, previous;
  shmem_ctx_t ctx;  // numbers the PEs backwards
  void* arena;
  int generic;  // whether to try the generic names too
} Ring;

static inline void* cleared(const Ring* r) {
  shmem_barrier_all();
  memset(r->arena, 0, ARENA_BYTES);
  shmem_barrier_all();
  return r->arena;
}

// The two ways to call on the next PE. They need `r`.
#define APPLY(f, ...) f(__VA_ARGS__)
#define PLAIN(f, ...) APPLY(f, __VA_ARGS__, r->next)
#define IN_CTX(f, ...) APPLY(f, r->ctx, __VA_ARGS__, r->n - 1 - r->next)

// Each defines a row's test in every spelling, and calls it. C++ adds only its overloads.
#ifdef __cplusplus
#define TYPED(...)
#define SUITE(name) extern "C" void name##_overloads(const Ring* r)
#else
#define TYPED(...) __VA_ARGS__
#define SUITE(name) void name(const Ring* r)
#endif
#define DEFINE_ON_PE(TEST, NAME, T)                               \
  TYPED(TEST(TEST##_##NAME, shmem_##NAME, PLAIN, T)               \
            TEST(TEST##_ctx_##NAME, shmem_ctx_##NAME, IN_CTX, T)) \
  TEST(TEST##_generic_##NAME, shmem, PLAIN, T) TEST(TEST##_generic_ctx_##NAME, shmem, IN_CTX, T)
#define RUN_ON_PE(TEST, NAME, T)                 \
  TYPED(TEST##_##NAME(r); TEST##_ctx_##NAME(r);) \
  if (r->generic) TEST##_generic_##NAME(r), TEST##_generic_ctx_##NAME(r);
#define DEFINE(TEST, NAME, T) \
  TYPED(TEST(TEST##_##NAME, shmem_##NAME, T)) TEST(TEST##_generic_##NAME, shmem, T)
#define RUN(TEST, NAME, T) TYPED(TEST##_##NAME(r);) if (r->generic) TEST##_generic_##NAME(r);

// The types, apart from the library's table and as the standard spells them. Further names for a
// type add nothing to the overloads.
// clang-format off
#define WORDS(X, t) \
  X(t, int, int) X(t, long, long) X(t, longlong, long long) X(t, uint, unsigned) \
  X(t, ulong, unsigned long) X(t, ulonglong, unsigned long long) \
  TYPED(X(t, int32, int32_t) X(t, int64, int64_t) X(t, uint32, uint32_t) X(t, uint64, uint64_t) \
        X(t, size, size_t) X(t, ptrdiff, ptrdiff_t))
#define SHORTS(X, t) X(t, short, short) X(t, ushort, unsigned short)
#define FLOATS(X, t) X(t, float, float) X(t, double, double)
#define INTEGERS(X, t) \
  WORDS(X, t) SHORTS(X, t) X(t, char, char) X(t, schar, signed char) X(t, uchar, unsigned char) \
  TYPED(X(t, int8, int8_t) X(t, uint8, uint8_t) X(t, int16, int16_t) X(t, uint16, uint16_t))
#define REALS(X, t) INTEGERS(X, t) FLOATS(X, t) X(t, longdouble, long double)
#define COMPLEXES(X, t) X(t, complexf, float _Complex) X(t, complexd, double _Complex)
// clang-format on

#endif
