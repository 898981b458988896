// Threads that call at once, each with a context and a team of its own; and locks.
#include <pthread.h>

#include "check.h"

enum { THREADS = 4, ROUNDS = 50 };

typedef struct {
  long tickets, sums[THREADS], lock, guarded;
  uint64_t turns[THREADS];
} Shared;

typedef struct {
  const Ring* r;
  int index;
  shmem_team_t team;
} Worker;

static void* work(void* arg) {
  const Worker* w = arg;
  Shared* s = w->r->arena;
  long* sum = &s->sums[w->index];
  for (uint64_t round = 1; round <= ROUNDS; round++) {
    shmem_ctx_t ctx;
    CHECK(shmem_ctx_create(SHMEM_CTX_PRIVATE, &ctx) == 0);
    *sum += shmem_atomic_fetch_inc(ctx, &s->tickets, 0);
    shmem_ctx_putmem_signal(ctx, NULL, NULL, 0, &s->turns[w->index], 1, SHMEM_SIGNAL_ADD,
                            w->r->next);
    shmem_signal_wait_until(&s->turns[w->index], SHMEM_CMP_GE, round);
    shmem_ctx_destroy(ctx);
  }
  CHECK(shmem_sum_reduce(w->team, sum, sum, 1) == 0);
  return NULL;
}

SUITE(threads) {
  Shared* s = cleared(r);
  Worker workers[THREADS];
  pthread_t ids[THREADS];
  for (int i = 0; i < THREADS; i++) {
    workers[i] = (Worker){r, i, SHMEM_TEAM_INVALID};
    CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, r->n, NULL, 0, &workers[i].team) == 0);
    CHECK(pthread_create(&ids[i], NULL, work, &workers[i]) == 0);
  }
  long total = 0, tickets = r->n * THREADS * ROUNDS;
  for (int i = 0; i < THREADS; i++) {
    pthread_join(ids[i], NULL);
    shmem_team_destroy(workers[i].team);
    total += s->sums[i];
  }
  CHECK(total == tickets * (tickets - 1) / 2);
}

SUITE(locks) {
  Shared* s = cleared(r);
  for (int round = 0; round < 10; round++) {
    shmem_set_lock(&s->lock);
    shmem_p(&s->guarded, shmem_g(&s->guarded, 0) + 1, 0);
    shmem_clear_lock(&s->lock);
  }
  shmem_barrier_all();
  CHECK(shmem_g(&s->guarded, 0) == 10 * r->n);
  if (r->me == 1) CHECK(shmem_test_lock(&s->lock) == 0);
  shmem_sync_all();
  if (r->me != 1) CHECK(shmem_test_lock(&s->lock) == 1);
  shmem_sync_all();
  if (r->me == 1) shmem_clear_lock(&s->lock);
}
