// Bad calls. With the argument "handled", every PE makes them all under an error handler. With a
// call's name, PE 1 makes the first such call while the others wait.
#include "check.h"

static const char* only;
static int failures, last_code;
static char last_message[512];

static void note(int code, const char* message, void* arg) {
  ++*(int*)arg;
  last_code = code;
  snprintf(last_message, sizeof last_message, "%s", message);
}

static void expect(const char* name, int code, const char* cause) {
  if (failures != 1 || last_code != code || !strstr(last_message, name) ||
      !strstr(last_message, cause)) {
    fprintf(stderr, "%s: %d failures, the last with code %d: %s\nwant one with code %d: %s\n", name,
            failures, last_code, last_message, code, cause);
    shmem_global_exit(3);
  }
  failures = 0;
  shmemx_acknowledge();
}

#define FAILS(code, cause, call, ...)                                     \
  if (only == NULL || (strcmp(only, #call) == 0 && shmem_my_pe() == 1)) { \
    call(__VA_ARGS__);                                                    \
    expect(#call, code, cause);                                           \
  }
#define REFUSED(...) FAILS(WARPRAIL_OUT_OF_RANGE, __VA_ARGS__)

static void bad_places(long* box) {
  long on_stack[2] = {0};
  REFUSED("PE 2", shmem_long_p, box, 1, 2)
  REFUSED("PE -1", shmem_ctx_long_p, SHMEM_CTX_DEFAULT, box, 1, -1)
  REFUSED("symmetric", shmem_long_put, on_stack, box, 1, 0)
  REFUSED("symmetric", shmem_long_g, on_stack, 0)
  REFUSED("", shmem_long_put_nbi, box, on_stack, SIZE_MAX / 8 + 2, 0)
  REFUSED("NULL", shmem_getmem, NULL, box, 8, 0)
  REFUSED("stride", shmem_long_iput, box, on_stack, 0, 1, 2, 0)
  REFUSED("align", shmem_int_atomic_inc, (int*)((char*)box + 1), 0)
  REFUSED("fetch is NULL", shmem_long_atomic_swap_nbi, NULL, box, 1, 0)
  REFUSED("17", shmem_putmem_signal, box, "x", 1, (uint64_t*)box + 1, 1, 17, 0)
  REFUSED("17", shmem_long_wait_until, box, 17, 0)
  REFUSED("symmetric", shmem_set_lock, on_stack)
}

static void bad_handles(long* box) {
  shmem_team_t alone, column, old;
  shmem_ctx_t ctx, dead;
  shmem_team_config_t config;
  CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, 2, NULL, 0, &old) == 0);
  CHECK(shmem_team_create_ctx(old, 0, &dead) == 0);
  shmem_team_destroy(old);
  // These take the places of the two that are gone.
  CHECK(shmem_team_split_2d(SHMEM_TEAM_WORLD, 1, NULL, 0, &alone, NULL, 0, &column) == 0);
  CHECK(shmem_team_create_ctx(alone, 0, &ctx) == 0);

  REFUSED("PE 1 is not in the context's team of 1", shmem_ctx_int_p, ctx, (int*)box, 1, 1)
  REFUSED("PE -1 is not", shmem_ctx_long_g, ctx, box, -1)
  REFUSED("SHMEM_CTX_INVALID", shmem_ctx_long_atomic_inc, SHMEM_CTX_INVALID, box, 0)
  REFUSED("destroyed", shmem_ctx_putmem, dead, box, "x", 1, 0)
  REFUSED("destroyed", shmem_ctx_quiet, dead)
  REFUSED("no context", shmem_ctx_destroy, (shmem_ctx_t)box)
  REFUSED("default context", shmem_ctx_destroy, SHMEM_CTX_DEFAULT)
  REFUSED("ctx is NULL", shmem_ctx_create, 0, NULL)
  REFUSED("destroyed", shmem_team_my_pe, old)
  REFUSED("no team", shmem_team_sync, (shmem_team_t)box)
  REFUSED("predefined", shmem_team_destroy, SHMEM_TEAM_WORLD)
  REFUSED("SHMEM_TEAM_INVALID", shmem_long_sum_reduce, SHMEM_TEAM_INVALID, box, box, 1)
  REFUSED("mask", shmem_team_get_config, alone, 6, &config)
  REFUSED("config is NULL", shmem_team_split_strided, alone, 0, 1, 1, NULL, SHMEM_TEAM_NUM_CONTEXTS,
          &old)
  REFUSED("overlap", shmem_long_fcollect, SHMEM_TEAM_WORLD, box, box + 1, 2)
  FAILS(WARPRAIL_MISMATCH, "", shmem_long_max_reduce, column, box + 2, box, 1 + shmem_my_pe())
}

static void bad_memory(void) {
  long on_stack = 0;
  warprail_context context;
  REFUSED("", shmem_free, &on_stack)
  REFUSED("17", shmem_init_thread, 17, NULL)
  FAILS(WARPRAIL_NOT_SUPPORTED, "GPU", shmemx_malloc_device, 8)
  FAILS(WARPRAIL_NOT_SUPPORTED, "GPU", shmemx_kernel_context, &context)
}

int main(int argc, char** argv) {
  static long early;
  if (argc != 2) return 2;
  if (strcmp(argv[1], "early") == 0) shmem_long_p(&early, 1, 0);
  if (strcmp(argv[1], "handled") == 0) {
    shmemx_set_error_handler(note, &failures);
  } else {
    only = argv[1];
  }
  shmem_init();
  long* box = shmem_calloc(4, sizeof *box);
  bad_places(box);
  bad_handles(box);
  bad_memory();

  // Nothing was written, and the job goes on.
  shmem_barrier_all();
  CHECK(box[0] == 0 && box[1] == 0 && shmemx_acknowledge() == 0 && failures == 0);
  CHECK(shmem_long_g(box, 2) == 0 && failures == 1);
  shmemx_acknowledge();
  shmem_finalize();
  puts("passed");
  return 0;
}
