// Calls after the job's end, as destructors make them. The argument says how the job ends, or names
// a call that must still fail after shmem_finalize.
#include <nvshmem.h>

#include "check.h"

static long *block, *resized;
static char buffer[4096];
static shmem_team_t team;
static shmem_ctx_t ctx;
static int me, pes;

static void release(void) {
  shmem_ctx_fence(ctx);
  shmem_ctx_quiet(ctx);
  shmem_ctx_destroy(ctx);
  shmem_team_destroy(team);
  nvshmem_team_destroy(WARPRAIL_FIRST_SPLIT);
  shmem_fence();
  nvshmem_quiet();
  CHECK(shmemx_unregister(buffer) == 0 && nvshmemx_buffer_unregister(buffer) == 0);
  CHECK(shmem_realloc(resized, 0) == NULL);
  shmem_free(block);
  nvshmem_free(block);
  CHECK(shmem_my_pe() == me && nvshmem_n_pes() == pes);
  shmem_finalize();
  puts("passed");
}

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  if (strcmp(argv[1], "never initialised") == 0) shmem_free(buffer);
  atexit(release);
  shmem_init();
  me = shmem_my_pe(), pes = shmem_n_pes();
  block = shmem_malloc(8), resized = shmem_malloc(8);
  CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, pes, NULL, 0, &team) == 0);
  CHECK(shmem_team_create_ctx(team, 0, &ctx) == 0);
  if (strcmp(argv[1], "exit") == 0) return 0;
  shmem_finalize();
  if (strcmp(argv[1], "shmem_barrier_all") == 0) shmem_barrier_all();
  if (strcmp(argv[1], "shmem_long_p") == 0) shmem_long_p(block, 1, 0);
  if (strcmp(argv[1], "shmem_malloc") == 0) shmem_malloc(8);
  return 0;
}
