// The last PE keeps the others waiting until they have logged a stall report, and then does its
// part. The arguments are the kind of wait, a file that takes the log, and text that the report
// must have.
#include <fcntl.h>
#include <nvshmemx.h>
#include <unistd.h>

#include "check.h"

static char** args;
static int last;

static int is(const char* kind) { return strcmp(args[1], kind) == 0; }

static void hold_up_the_others(void) {
  static char text[1 << 16];
  for (int tries = 0; last && strstr(text, args[3]) == NULL; tries++, usleep(10000)) {
    const int log = open(args[2], O_RDONLY);
    CHECK(tries < 6000 && read(log, text, sizeof text - 1) >= 0);
    close(log);
  }
}

static void with_nvshmem(void) {
  nvshmem_init();
  if (is("open")) hold_up_the_others();
  uint64_t* flag = nvshmem_calloc(1, sizeof *flag);
  warprail_context context;
  CHECK(shmemx_kernel_context(&context) == 0 && context.ring.timeout_ns == 0);
  if (is("stream")) {
    hold_up_the_others();
    if (last) nvshmemx_signal_op(flag, 1, NVSHMEM_SIGNAL_SET, 0);
    if (nvshmem_my_pe() == 0) nvshmemx_signal_wait_until_on_stream(flag, NVSHMEM_CMP_EQ, 1, NULL);
  }
  nvshmem_finalize();
}

static void with_openshmem(void) {
  static long word, lock, sum;
  if (is("init")) hold_up_the_others();
  shmem_init();
  if (last) shmem_set_lock(&lock);
  shmem_barrier_all();
  hold_up_the_others();
  if (last) shmem_long_p(&word, 1, 0), shmem_clear_lock(&lock);
  if (is("word") && shmem_my_pe() == 0) shmem_long_wait_until(&word, SHMEM_CMP_EQ, 1);
  if (is("lock")) shmem_set_lock(&lock), shmem_clear_lock(&lock);
  if (is("reduce")) shmem_long_sum_reduce(SHMEM_TEAM_WORLD, &sum, &sum, 1);
  if (is("malloc")) CHECK(shmem_malloc(8) != NULL);
  if (is("barrier")) shmem_barrier_all();
  shmem_finalize();
}

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  args = argv;
  last = atoi(getenv("WARPRAIL_RANK")) == atoi(getenv("WARPRAIL_SIZE")) - 1;
  dup2(open(args[2], O_WRONLY | O_CREAT | O_APPEND, 0600), STDERR_FILENO);
  is("open") || is("stream") ? with_nvshmem() : with_openshmem();
  puts("passed");
  return 0;
}
