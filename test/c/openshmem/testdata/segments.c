// Globals of every kind are symmetric, in whichever segment the linker has put them.
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

enum { LARGE = 20000 };  // over the 64 KiB from which the medium model has other sections
static long small_data[2] = {1}, small_zeros[2], large_data[LARGE] = {1}, large_zeros[LARGE];
__attribute__((section(".apart"))) static long apart[2] = {1};
static const long large_constant[LARGE] = {1};
static long* const relocated[] = {small_data};

static const struct {
  long* words;
  size_t count;
  long first;
} arrays[] = {{small_data, 2, 1},
              {small_zeros, 2, 0},
              {large_data, LARGE, 1},
              {large_zeros, LARGE, 0},
              {apart, 2, 1}};
enum { ARRAYS = sizeof arrays / sizeof arrays[0] };

static long* last_of(int i) { return arrays[i].words + arrays[i].count - 1; }

static void exchange(long round) {
  const int other = 1 - shmem_my_pe();
  for (int i = 0; i < ARRAYS; i++) shmem_long_p(last_of(i), round + i, other);
  shmem_barrier_all();
  for (int i = 0; i < ARRAYS; i++) CHECK(*last_of(i) == round + i);
  for (int i = 0; i < ARRAYS; i++) CHECK(shmem_long_g(arrays[i].words, other) == arrays[i].first);
  for (int i = 0; i < ARRAYS; i++) {  // as the local end too
    const int next = (i + 1) % ARRAYS;
    *last_of(i) = i;
    shmem_long_sum_reduce(SHMEM_TEAM_WORLD, last_of(next), last_of(i), 1);
    CHECK(*last_of(next) == 2 * i);
  }
  long* block = shmem_calloc(LARGE, sizeof *block);
  shmem_long_put(block, large_data, LARGE, other);
  shmem_barrier_all();
  CHECK(memcmp(block, large_data, sizeof large_data) == 0);
  CHECK(!shmem_addr_accessible(&large_constant[LARGE / 2], other));
  CHECK(!shmem_addr_accessible(relocated, other));
}

static void fork_has_its_own(void) {
  for (int i = 0; i < ARRAYS; i++) *last_of(i) = 7;
  const pid_t child = fork();
  if (child == 0) {
    int wrong = 0;
    for (int i = 0; i < ARRAYS; i++) wrong |= *last_of(i) != 7, *(volatile long*)last_of(i) = 8;
    _exit(wrong);
  }
  int status;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
  for (int i = 0; i < ARRAYS; i++) CHECK(*last_of(i) == 7);
}

int main(void) {
  for (long round = 100; round <= 200; round += 100) {
    shmem_init();
    exchange(round);
    fork_has_its_own();
    shmem_finalize();
  }
  puts("passed");
  return 0;
}
