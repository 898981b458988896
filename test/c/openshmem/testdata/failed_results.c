// Under an error handler, no call that fails returns what means success.
#define _DEFAULT_SOURCE
#include <sys/mman.h>

#include "check.h"

static int failures;

static void count(int code, const char* message, void* arg) {
  (void)code, (void)message, (void)arg;
  failures++;
}

// The call in the condition fails, and the condition holds.
#define FAILS_WITH(...) (failures = 0, CHECK(__VA_ARGS__), CHECK(failures == 1))

// The words are 7, which meets none of these conditions.
static void waits(uint64_t* words) {
  size_t at[2];
  FAILS_WITH(shmem_uint64_wait_until_any(words, 2, NULL, SHMEM_CMP_EQ, 0) == SIZE_MAX);
  FAILS_WITH(shmem_uint64_wait_until_some(words, 2, at, NULL, SHMEM_CMP_EQ, 0) == 0);
  FAILS_WITH(shmem_signal_wait_until(words, SHMEM_CMP_EQ, 0) != 0);
  FAILS_WITH(shmem_signal_wait_until(words, SHMEM_CMP_EQ, UINT64_MAX) != UINT64_MAX);
  FAILS_WITH(shmem_signal_wait_until(words, SHMEM_CMP_NE, 7) == 7);
  FAILS_WITH(shmem_signal_wait_until(words, SHMEM_CMP_LT, 7) >= 7);
  FAILS_WITH(shmem_signal_wait_until(words, SHMEM_CMP_LE, 6) > 6);
  FAILS_WITH(shmem_signal_wait_until(words, SHMEM_CMP_GT, 7) <= 7);
  FAILS_WITH(shmem_signal_wait_until(words, SHMEM_CMP_GE, 8) < 8);
}

// The words are 7, which would meet these conditions.
static void tests(uint64_t* words) {
  size_t at[2];
  FAILS_WITH(!shmem_uint64_test(words, SHMEM_CMP_EQ, 7));
  FAILS_WITH(!shmem_uint64_test_all(words, 2, NULL, SHMEM_CMP_EQ, 7));
  FAILS_WITH(shmem_uint64_test_any(words, 2, NULL, SHMEM_CMP_EQ, 7) == SIZE_MAX);
  FAILS_WITH(shmem_uint64_test_some(words, 2, at, NULL, SHMEM_CMP_EQ, 7) == 0);
  FAILS_WITH(shmem_test_lock((long*)words) != 0);
}

static void atomics(shmem_ctx_t ctx, uint64_t* word, int pe) {
  for (int expected = -1; expected <= 1; expected++) {
    int old = expected;
    FAILS_WITH(shmem_ctx_long_atomic_compare_swap(ctx, (long*)word, expected, 5, pe) != expected);
    FAILS_WITH(shmem_ctx_int_atomic_compare_swap(ctx, (int*)word, expected, 5, pe) != expected);
    FAILS_WITH((shmem_ctx_int_atomic_compare_swap_nbi(ctx, &old, (int*)word, expected, 5, pe),
                old != expected));
  }
  FAILS_WITH(shmem_ctx_long_atomic_swap(ctx, (long*)word, 1, pe) == 1);  // a test-and-set lock
  FAILS_WITH(shmem_ctx_uint64_atomic_fetch_or(ctx, word, 4, pe) & 4);
  FAILS_WITH(shmem_ctx_int_atomic_fetch_inc(ctx, (int*)word, pe) == INT32_MAX);
  FAILS_WITH(shmem_ctx_long_atomic_fetch_add(ctx, (long*)word, -1, pe) == 0);
}

int main(void) {
  static uint64_t symmetric[2] = {7, 7};
  uint64_t on_stack[2] = {7, 7};
  shmemx_set_error_handler(count, NULL);
  shmem_init();
  FAILS_WITH(shmem_signal_wait_until(symmetric, SHMEM_CMP_EQ, 0) != 0);  // by timing out
  waits(on_stack);
  tests(on_stack);
  atomics(SHMEM_CTX_DEFAULT, on_stack, 0);
  atomics(SHMEM_CTX_DEFAULT, symmetric, 1);
  atomics(SHMEM_CTX_INVALID, symmetric, 0);
  uint64_t* read_only = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  FAILS_WITH(shmem_uint64_sum_reduce(SHMEM_TEAM_WORLD, read_only, symmetric, 2) != 0);
  FAILS_WITH(shmem_uint64_broadcast(SHMEM_TEAM_WORLD, read_only, symmetric, 2, 0) != 0);
  FAILS_WITH(shmem_uint64_alltoalls(SHMEM_TEAM_WORLD, read_only, symmetric, 2, 1, 1) != 0);
  shmem_finalize();
  waits(symmetric);
  tests(symmetric);
  atomics(SHMEM_CTX_DEFAULT, symmetric, 0);
  puts("passed");
  return 0;
}
