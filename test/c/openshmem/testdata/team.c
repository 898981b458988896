// Teams and contexts, for three PEs or more.
#include "check.h"

// Handles are constants.
static const shmem_team_t world = SHMEM_TEAM_WORLD, no_team = SHMEM_TEAM_INVALID;
static const shmem_ctx_t default_ctx = SHMEM_CTX_DEFAULT, no_ctx = SHMEM_CTX_INVALID;

static void invalid_handles(void) {
  shmem_team_t team = world;
  shmem_ctx_t ctx = default_ctx;
  shmem_team_config_t config;
  CHECK(shmem_team_my_pe(no_team) == -1 && shmem_team_n_pes(no_team) == -1);
  CHECK(shmem_team_translate_pe(no_team, 0, world) == -1);
  CHECK(shmem_team_get_config(no_team, 0, &config) != 0);
  CHECK(shmem_team_split_strided(no_team, 0, 1, 1, NULL, 0, &team) != 0 && team == no_team);
  CHECK(shmem_team_create_ctx(no_team, 0, &ctx) != 0 && ctx == no_ctx);
  CHECK(shmem_ctx_create(1L << 20, &ctx) != 0 && ctx == no_ctx);
  CHECK(shmem_ctx_get_team(default_ctx, &team) == 0 && team == world);
  CHECK(shmem_ctx_get_team(no_ctx, &team) != 0 && team == no_team);
  team = world;
  CHECK(shmem_team_split_strided(world, 0, 1, 99, NULL, 0, &team) != 0 && team == no_team);
  shmem_team_destroy(no_team);
  shmem_ctx_destroy(no_ctx);
  shmem_ctx_fence(no_ctx);
  shmem_ctx_quiet(no_ctx);
}

static void predefined(const Ring* r) {
  CHECK(shmem_team_my_pe(world) == r->me && shmem_team_n_pes(SHMEMX_TEAM_NODE) == r->n);
  for (int pe = 0; pe < r->n; pe++) {
    const int shared = shmem_team_translate_pe(world, pe, SHMEM_TEAM_SHARED);
    CHECK((shared >= 0) == (shmem_ptr(r->arena, pe) != NULL));
    CHECK(shmem_team_ptr(SHMEM_TEAM_SHARED, r->arena, shared) == shmem_ptr(r->arena, pe));
  }
  CHECK(shmem_team_sync(SHMEM_TEAM_SHARED) == 0);
}

static void evens(const Ring* r) {
  int* box = cleared(r);
  const int size = (r->n + 1) / 2;
  shmem_team_t team, again;
  shmem_team_config_t config = {.num_contexts = 3};
  CHECK(shmem_team_split_strided(world, 0, 2, size, &config, SHMEM_TEAM_NUM_CONTEXTS, &team) == 0);
  CHECK((team == no_team) == r->me % 2);
  if (team == no_team) return;
  CHECK(shmem_team_my_pe(team) == r->me / 2 && shmem_team_n_pes(team) == size);
  CHECK(shmem_team_translate_pe(team, 1, world) == 2 &&
        shmem_team_translate_pe(world, 1, team) == -1);
  config.num_contexts = 0;
  CHECK(shmem_team_get_config(team, SHMEM_TEAM_NUM_CONTEXTS, &config) == 0 &&
        config.num_contexts == 3);

  shmem_ctx_t ctx;
  CHECK(shmem_team_create_ctx(team, SHMEM_CTX_SERIALIZED | SHMEM_CTX_NOSTORE, &ctx) == 0);
  CHECK(shmem_ctx_get_team(ctx, &again) == 0 && again == team);
  shmem_atomic_inc(ctx, box, 1);
  shmem_ctx_destroy(ctx);  // completes it
  shmem_team_sync(team);
  CHECK(box[0] == (r->me == 2 ? size : 0));
  CHECK(shmem_broadcast(team, box + 1, box, 1, 1) == 0 && box[1] == size);
  shmem_team_destroy(team);
}

static void grid(const Ring* r) {
  shmem_team_t row, column;
  shmem_team_config_t config = {.num_contexts = 2};
  CHECK(shmem_team_split_2d(world, 2, &config, 0, &row, &config, SHMEM_TEAM_NUM_CONTEXTS,
                            &column) == 0);
  CHECK(shmem_team_my_pe(row) == r->me % 2 && shmem_team_my_pe(column) == r->me / 2);
  CHECK(shmem_team_get_config(row, SHMEM_TEAM_NUM_CONTEXTS, &config) == 0 &&
        config.num_contexts == 0);
  CHECK(shmem_team_get_config(column, SHMEM_TEAM_NUM_CONTEXTS, &config) == 0 &&
        config.num_contexts == 2);
  shmem_team_destroy(row);
  shmem_team_destroy(column);
}

// Running out of teams or of contexts is no failure, and a team's end frees its contexts.
static void limits(const Ring* r) {
  shmem_team_t teams[256];
  int made = 0, contexts = 0;
  while (shmem_team_split_strided(world, 0, 1, r->n, NULL, 0, &teams[made]) == 0)
    CHECK(++made < 256);
  CHECK(made >= 250 && teams[made] == no_team);
  for (int i = 0; i < made; i++) {
    CHECK(shmem_team_n_pes(teams[i]) == r->n && shmem_team_sync(teams[i]) == 0);
  }
  shmem_ctx_t ctx;
  while (shmem_team_create_ctx(teams[0], 0, &ctx) == 0) contexts++;
  CHECK(contexts == 4096 - 1 && ctx == no_ctx);  // r->ctx is the other
  while (made > 0) shmem_team_destroy(teams[--made]);
  CHECK(shmem_ctx_create(0, &ctx) == 0);
  shmem_ctx_destroy(ctx);
}

SUITE(teams) {
  invalid_handles();
  predefined(r);
  evens(r);
  grid(r);
  limits(r);
}
