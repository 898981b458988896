// Every word that is true is found, whatever other searches come between the calls.
#include "check.h"

enum { WORDS_AT_MOST = 8 };
static long words[WORDS_AT_MOST], others[WORDS_AT_MOST];

typedef size_t (*search)(long*, size_t, const int*, int, long);

static void other_array(search any) { any(others, WORDS_AT_MOST, NULL, SHMEM_CMP_EQ, 1); }
static void other_value(search any) { any(words, WORDS_AT_MOST, NULL, SHMEM_CMP_EQ, 1); }
static void other_mask(search any) {
  any(words, WORDS_AT_MOST, (const int[WORDS_AT_MOST]){0, 1, 1, 1, 1, 1, 1, 1}, SHMEM_CMP_GE, 0);
}

// `between` comes `gap` times after each search, and finds word 0 alone.
static void check_fair(search any, size_t count, void (*between)(search), int gap) {
  unsigned found = 0;
  for (int call = 0; call < 1000; call++) {
    found |= 1u << any(words, count, NULL, SHMEM_CMP_GE, 0);
    for (int i = 0; i < gap; i++) between(any);
  }
  CHECK(found == (1u << count) - 1);
}

int main(void) {
  shmem_init();
  words[0] = others[0] = 1;
  const search searches[] = {shmem_long_test_any, shmem_long_wait_until_any};
  for (int i = 0; i < 2; i++) {
    for (size_t count = 1; count <= WORDS_AT_MOST; count++) {
      for (int gap = 0; gap <= WORDS_AT_MOST; gap++) {
        check_fair(searches[i], count, other_array, gap);
        check_fair(searches[i], count, other_value, gap);
        check_fair(searches[i], count, other_mask, gap);
      }
    }
  }
  shmem_finalize();
  puts("passed");
  return 0;
}
