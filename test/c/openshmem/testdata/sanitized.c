// A program without faults of its own, in which two threads use the library.
#include <pthread.h>

#include "check.h"

enum { ROUNDS = 200 };
static long counter;

static void* work(void* block) {
  const int other = 1 - shmem_my_pe();
  long mine[512] = {1};
  for (int i = 0; i < ROUNDS; i++) {
    shmem_long_put(block, mine, 512, other);
    shmem_quiet();
    shmem_long_get(mine, block, 512, other);
    shmem_long_atomic_inc(&counter, other);
  }
  return NULL;
}

int main(void) {
  for (int round = 1; round <= 2; round++) {
    shmem_init();
    long* block = shmem_calloc(1024, sizeof *block);
    pthread_t thread;
    pthread_create(&thread, NULL, work, block + 512);
    work(block);
    pthread_join(thread, NULL);
    shmem_long_wait_until(&counter, SHMEM_CMP_EQ, 2 * ROUNDS * round);
    shmem_free(block);
    shmem_finalize();
  }
  puts("passed");
  return 0;
}
