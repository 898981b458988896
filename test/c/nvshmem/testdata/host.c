/* The host's calls, from a compiler that knows nothing of CUDA. */
#include "check.h"
#include "constants.h"

typedef struct {
  long source[COUNT * MOST_PES], dest[COUNT * MOST_PES];
  uint64_t signal;
  unsigned long count;
  double real;
  int word, flags[MOST_PES];
} Box;

static Box *box, seen;

static void look(void) { nvshmem_getmem(&seen, box, sizeof seen, ME); }

static void check_queries(void) {
  char name[NVSHMEM_MAX_NAME_LEN];
  int major, minor, patch, level;
  nvshmem_info_get_name(name);
  CHECK(strcmp(name, NVSHMEM_VENDOR_STRING) == 0);
  nvshmem_info_get_version(&major, &minor);
  CHECK(major == NVSHMEM_MAJOR_VERSION && minor == NVSHMEM_MINOR_VERSION);
  nvshmemx_vendor_get_version_info(&major, &minor, &patch);
  CHECK(major * 10000 + minor * 100 + patch == NVSHMEM_VENDOR_VERSION);
  nvshmem_query_thread(&level);
  CHECK(level == NVSHMEM_THREAD_MULTIPLE);
  CHECK(nvshmemx_init_status() == NVSHMEM_STATUS_IS_INITIALIZED);
  CHECK(nvshmem_ptr(box, ME) == box);
}

static void check_memory(void) {
  void *small = nvshmem_malloc(1), *aligned = nvshmem_align(4096, 1);
  CHECK(small && (uintptr_t)small % 256 == 0 && aligned && (uintptr_t)aligned % 4096 == 0);
  CHECK(nvshmem_malloc((size_t)1 << 38) == NULL);
  nvshmem_free(aligned);
  nvshmem_free(small);
  nvshmem_free(NULL);
}

static void check_moves(void) {
  const size_t bytes = sizeof box->source;
  long *values = (long *)aligned_alloc(4096, 4096);
  for (int i = 0; i < COUNT * MOST_PES; ++i) values[i] = VALUE(ME, i);
  CHECK(nvshmemx_buffer_register(values, bytes) == NVSHMEMX_SUCCESS);
  nvshmem_putmem_nbi(box->source, values, bytes, ME);
  nvshmem_quiet();
  CHECK(nvshmemx_buffer_unregister(values) == NVSHMEMX_SUCCESS);

  nvshmem_double_p(&box->real, ME + 0.5, NEXT);
  nvshmem_long_iput(box->dest + COUNT, box->source, 2, 3, 4, NEXT);
  nvshmem_fence();
  nvshmemx_signal_op(&box->signal, 1, NVSHMEM_SIGNAL_ADD, NEXT);
  nvshmem_put64_signal(box->dest, box->source, COUNT, &box->signal, 2, NVSHMEM_SIGNAL_ADD, NEXT);
  CHECK(nvshmem_signal_wait_until(&box->signal, NVSHMEM_CMP_GE, 3) == 3);
  CHECK(nvshmem_signal_wait_until(&box->signal, 3, 4) == 3);
  CHECK(nvshmem_signal_fetch(&box->signal) == 3);
  look();
  CHECK(seen.real == PREVIOUS + 0.5);
  for (int i = 0; i < COUNT; ++i) CHECK(seen.dest[i] == VALUE(PREVIOUS, i));
  for (int i = 0; i < 4; ++i) CHECK(seen.dest[COUNT + 2 * i] == VALUE(PREVIOUS, 3 * i));

  nvshmem_barrier_all();
  CHECK(nvshmem_double_g(&box->real, NEXT) == ME + 0.5);
  nvshmem_long_get(values, box->source, COUNT, NEXT);
  for (int i = 0; i < COUNT; ++i) CHECK(values[i] == VALUE(NEXT, i));
  nvshmem_iget64(values, box->source, 1, 2, 4, NEXT);
  for (int i = 0; i < 4; ++i) CHECK(values[i] == VALUE(NEXT, 2 * i));
  free(values);
}

static void check_atomics(void) {
  nvshmem_int_atomic_set(&box->word, -5, NEXT);
  nvshmem_fence();
  CHECK(nvshmem_int_atomic_fetch_add(&box->word, -1, NEXT) == -5);
  CHECK(nvshmem_int_atomic_compare_swap(&box->word, -6, 12, NEXT) == -6);
  CHECK(nvshmem_int32_atomic_fetch_xor(&box->word, 5, NEXT) == 12);
  CHECK(nvshmem_int_atomic_fetch_inc(&box->word, NEXT) == 9);
  CHECK(nvshmem_int_atomic_fetch(&box->word, NEXT) == 10);
  CHECK(nvshmem_double_atomic_swap(&box->real, 0, NEXT) == ME + 0.5);
  nvshmemx_double_atomic_add(&box->real, 1.25, NEXT);
  nvshmem_fence();
  CHECK(nvshmemx_double_atomic_fetch_add(&box->real, -1.25, NEXT) == 1.25);
  for (int pe = 0; pe < PES; ++pe) {
    nvshmem_ulong_atomic_inc(&box->count, pe);
    nvshmem_int_atomic_add(&box->flags[ME], -1 - ME, pe);
  }
}

static void check_waits(void) {
  const int wanted[MOST_PES] = {-1, -2, -3, -4}, skip[MOST_PES] = {1, 0, 0, 0};
  size_t indices[MOST_PES];
  nvshmem_ulong_wait_until(&box->count, NVSHMEM_CMP_EQ, PES);
  nvshmem_int_wait_until_all(box->flags, PES, NULL, NVSHMEM_CMP_LT, 0);
  CHECK(nvshmem_int_test_all_vector(box->flags, PES, NULL, NVSHMEM_CMP_EQ, wanted));
  CHECK(nvshmem_int_wait_until_any(box->flags, PES, NULL, NVSHMEM_CMP_EQ, -2) == 1);
  CHECK(nvshmem_int_test_some(box->flags, PES, indices, skip, NVSHMEM_CMP_GE, -2) == 1);
  /* Literals mean what they do to NVSHMEM: 3 is <=, and 5 is >=. */
  CHECK(nvshmem_ulong_test(&box->count, 3, PES + 1) &&
        !nvshmem_ulong_test(&box->count, 5, PES + 1));
  CHECK(indices[0] == 1 && !nvshmem_ulong_test(&box->count, NVSHMEM_CMP_GT, PES));
}

static void check_collectives(void) {
  const nvshmem_team_t world = NVSHMEM_TEAM_WORLD;
  nvshmem_sync_all();
  CHECK(nvshmem_long_broadcast(world, box->dest, box->source, COUNT, 1) == 0);
  look();
  for (int i = 0; i < COUNT; ++i) CHECK(seen.dest[i] == VALUE(1, i));
  CHECK(nvshmem_fcollectmem(world, box->dest, box->source, COUNT * sizeof(long)) == 0);
  look();
  for (int i = 0; i < PES * COUNT; ++i) CHECK(seen.dest[i] == VALUE(i / COUNT, i % COUNT));
  CHECK(nvshmem_long_alltoall(world, box->dest, box->source, 1) == 0);
  look();
  for (int pe = 0; pe < PES; ++pe) CHECK(seen.dest[pe] == VALUE(pe, ME));
  CHECK(nvshmem_long_sum_reduce(world, box->dest, box->source, COUNT) == 0);
  look();
  for (int i = 0; i < COUNT; ++i) CHECK(seen.dest[i] == PES * (500 * (PES + 1) + i));
  CHECK(nvshmem_long_max_reducescatter(world, box->dest, box->source, 2) == 0);
  look();
  CHECK(seen.dest[1] == VALUE(PES - 1, 2 * ME + 1));
}

static void check_teams(void) {
  nvshmem_team_config_t config = NVSHMEM_TEAM_CONFIG_INITIALIZER;
  nvshmem_team_t odd, row, column;
  config.num_contexts = 3;
  CHECK(nvshmem_team_split_strided(NVSHMEM_TEAM_WORLD, 1, 2, PES / 2, &config,
                                   NVSHMEM_TEAM_NUM_CONTEXTS, &odd) == 0);
  CHECK((odd == NVSHMEM_TEAM_INVALID) == (ME % 2 == 0));
  CHECK(nvshmem_team_my_pe(odd) == (ME % 2 ? ME / 2 : -1));
  config.num_contexts = 0;
  if (ME % 2) CHECK(nvshmem_team_get_config(odd, &config) == 0 && config.num_contexts == 3);
  if (ME % 2) CHECK(nvshmem_barrier(odd) == 0 && nvshmem_team_sync(odd) == 0);
  CHECK(nvshmem_team_split_2d(NVSHMEM_TEAM_WORLD, 2, NULL, 0, &row, NULL, 0, &column) == 0);
  CHECK(nvshmem_team_n_pes(row) == 2 && nvshmem_team_n_pes(column) == PES / 2);
  CHECK(nvshmem_team_translate_pe(row, 0, NVSHMEM_TEAM_WORLD) == ME - ME % 2);
  CHECK(nvshmem_team_n_pes(NVSHMEM_TEAM_SHARED) == (nvshmem_ptr(box, NEXT) ? PES : 1));
  nvshmem_team_destroy(column);
  nvshmem_team_destroy(row);
  nvshmem_team_destroy(odd);
}

// 256 teams, less the three predefined ones.
static void check_many_teams(void) {
  enum { kSplits = 253 };
  nvshmem_team_t teams[kSplits];
  for (int i = 0; i < kSplits; i++) {
    CHECK(nvshmem_team_split_strided(NVSHMEM_TEAM_WORLD, 0, 1, PES, NULL, 0, &teams[i]) == 0);
  }
  for (int i = 0; i < kSplits; i++) {
    CHECK(nvshmem_team_my_pe(teams[i]) == ME && nvshmem_barrier(teams[i]) == 0);
    nvshmem_team_destroy(teams[i]);
  }
}

void check_host(void) {
  box = (Box *)nvshmem_calloc(1, sizeof *box);
  check_queries();
  check_memory();
  check_moves();
  check_atomics();
  check_waits();
  check_collectives();
  check_teams();
  check_many_teams();
  nvshmem_free(box);
}
