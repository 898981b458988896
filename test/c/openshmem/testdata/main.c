// Runs every suite, with the arena in the heap or among the globals as the first argument says.
// A second one adds the generic names.
#include "check.h"

// clang-format off
#define SUITES(X) \
  X(rma) X(rma_overloads) X(atomics) X(atomics_overloads) X(waits) X(waits_overloads) \
  X(collectives) X(collectives_overloads) X(teams) X(memory) X(threads) X(locks)
// clang-format on
#define DECLARE(name) SUITE(name);
#define CALL(name) name(&r);
SUITES(DECLARE)

static _Alignas(16) char global[ARENA_BYTES];

int main(int argc, char** argv) {
  int level = -1, queried = -1;
  CHECK(shmem_init_thread(SHMEM_THREAD_MULTIPLE, &level) == 0 && argc >= 2);
  shmem_query_thread(&queried);
  CHECK(level == SHMEM_THREAD_MULTIPLE && queried == level);

  const int me = shmem_my_pe(), n = shmem_n_pes();
  Ring r = {me, n, (me + 1) % n, (me + n - 1) % n, SHMEM_CTX_INVALID, global, argc == 3};
  if (strcmp(argv[1], "heap") == 0) r.arena = shmem_malloc(ARENA_BYTES);
  shmem_team_t backwards;
  CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, n - 1, -1, n, NULL, 0, &backwards) == 0);
  CHECK(shmem_team_create_ctx(backwards, 0, &r.ctx) == 0);

  // An inner pair of these leaves the job and the handles as they were.
  shmem_init();
  shmem_finalize();

  SUITES(CALL)
  shmem_finalize();
  puts("passed");
  return 0;
}
