// Heaps that nobody has sized. The first argument names the case.
#include <nvshmem.h>
#include <pthread.h>
#include <stdint.h>

#include "check.h"

static const size_t kMiB = 1 << 20;
static long global, stop;

// Puts to the next PE's last word of a block, and checks its own.
static void pass_last_word(char* block, size_t bytes) {
  const int me = shmem_my_pe(), n = shmem_n_pes();
  long* last = (long*)(block + bytes) - 1;
  CHECK(block != NULL && shmem_long_g(last, me) == 0);
  shmem_barrier_all();
  shmem_long_p(last, 100 + me, (me + 1) % n);
  shmem_barrier_all();
  CHECK(shmem_long_g(last, me) == 100 + (me + n - 1) % n);
}

static void* put_until_stopped(void* word) {
  const int next = (shmem_my_pe() + 1) % shmem_n_pes();
  for (long i = 1; !__atomic_load_n(&stop, __ATOMIC_ACQUIRE); i++) {
    shmem_long_p(word, i, next);
    shmem_long_p(&global, i, next);
    shmem_quiet();
    CHECK(shmem_long_g(word, next) == i && shmem_long_g(&global, next) == i);
  }
  return NULL;
}

static void grow_beside_a_thread(void) {
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, put_until_stopped, shmem_malloc(sizeof(long))) == 0);
  char* block = shmem_malloc(kMiB);
  strcpy(block, "kept");
  for (size_t bytes = 5 * kMiB; bytes < 100 * kMiB; bytes *= 2) {
    block = shmem_realloc(block, bytes);
    pass_last_word(block, bytes);
    CHECK(strcmp(block, "kept") == 0);
    const long* theirs = shmem_ptr(block + bytes - 8, (shmem_my_pe() + 1) % shmem_n_pes());
    CHECK(theirs == NULL || *theirs == 100 + shmem_my_pe());
  }
  char* aligned = shmem_align(64 * kMiB, 70 * kMiB);
  CHECK((uintptr_t)aligned % (64 * kMiB) == 0);
  pass_last_word(aligned, 70 * kMiB);
  __atomic_store_n(&stop, 1, __ATOMIC_RELEASE);
  CHECK(pthread_join(thread, NULL) == 0);
}

int main(int argc, char** argv) {
  CHECK(argc == 2);
  if (strcmp(argv[1], "nvshmem") == 0) {
    nvshmem_init();
    pass_last_word(nvshmem_malloc(3072 * kMiB), 3072 * kMiB);
  } else {
    int provided;
    shmem_init_thread(SHMEM_THREAD_MULTIPLE, &provided);
  }
  if (strcmp(argv[1], "threads") == 0) grow_beside_a_thread();
  if (strcmp(argv[1], "refused") == 0) {
    CHECK(shmem_malloc(100 * kMiB) == NULL);
    pass_last_word(shmem_malloc(10 * kMiB), 10 * kMiB);
  }
  if (strncmp(argv[1], "past", 4) == 0) {
    long *word = shmem_malloc(8), *past = word + 8 * kMiB;
    CHECK(!shmem_addr_accessible(past, 0) && shmem_ptr(past, 0) == NULL);
    if (strcmp(argv[1], "past-dest") == 0) shmem_long_put(past, word, 1, 0);
    if (strcmp(argv[1], "past-source") == 0) shmem_long_put(word, past, 1, 0);
    if (strcmp(argv[1], "past-result") == 0) shmem_long_get(past, word, 1, 0);
  }
  shmem_finalize();
  puts("passed");
  return 0;
}
