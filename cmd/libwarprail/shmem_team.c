// <shmem.h>: teams.
#include <stdatomic.h>

#include "shmem_handles.h"
#include "state.h"

// A handle is serial << NUMBER_BITS | the core's number + 1. Predefined teams have serial 0.
enum { NUMBER_BITS = 9 };
_Static_assert(WARPRAIL_MAX_TEAMS < 1 << NUMBER_BITS, "a team's number fits its handle");

static struct {
  _Atomic(shmem_team_t) handle;
  shmem_team_config_t config;
} teams[WARPRAIL_MAX_TEAMS];
static atomic_uintptr_t last_serial;

bool openshmem_find_team(const char* call, shmem_team_t team, int* number) {
  *number = (int)((uintptr_t)team % (1 << NUMBER_BITS)) - 1;
  if ((uintptr_t)team <= (uintptr_t)SHMEMX_TEAM_NODE) return true;
  if (*number >= 0 && *number < WARPRAIL_MAX_TEAMS && teams[*number].handle == team) return true;
  warprail_fail(call, WARPRAIL_OUT_OF_RANGE, "%p is no team, or one that was destroyed",
                (void*)team);
  return false;
}

// Makes the handle of a team that a split has made.
static shmem_team_t adopt(int number, shmem_team_config_t config) {
  if (number == WARPRAIL_NO_TEAM) return SHMEM_TEAM_INVALID;
  const shmem_team_t team = (shmem_team_t)(++last_serial << NUMBER_BITS | (number + 1));
  teams[number].config = config;
  teams[number].handle = team;
  return team;
}

static void drop(int number) {
  openshmem_drop_contexts(atomic_exchange(&teams[number].handle, NULL));
}

void openshmem_drop_handles(void) {
  for (int number = WARPRAIL_FIRST_SPLIT; number < WARPRAIL_MAX_TEAMS; number++) drop(number);
  openshmem_drop_contexts(SHMEM_TEAM_WORLD);
  openshmem_drop_contexts(SHMEM_TEAM_SHARED);
  openshmem_drop_contexts(SHMEMX_TEAM_NODE);
}

// Copies the fields that the mask names.
static bool copy_config(const char* call, shmem_team_config_t* to, const shmem_team_config_t* from,
                        long mask) {
  if (mask & ~SHMEM_TEAM_NUM_CONTEXTS) {
    warprail_fail(call, WARPRAIL_OUT_OF_RANGE, "the mask %#lx names no field of a config", mask);
    return false;
  }
  if (mask == 0) return true;
  if (!openshmem_check_host(call, to, "config") || !openshmem_check_host(call, from, "config"))
    return false;
  to->num_contexts = from->num_contexts;
  return true;
}

// Checks a split's arguments for one new team, which is invalid until the split succeeds.
static bool prepare(const char* call, shmem_team_t* team, shmem_team_config_t* config,
                    const shmem_team_config_t* given, long mask) {
  if (!openshmem_check_host(call, team, "the place for the new team")) return false;
  *team = SHMEM_TEAM_INVALID;
  return copy_config(call, config, given, mask);
}

int shmem_team_split_strided(shmem_team_t parent_team, int start, int stride, int size,
                             const shmem_team_config_t* config, long config_mask,
                             shmem_team_t* new_team) {
  shmem_team_config_t kept = {0};
  int parent, number = WARPRAIL_NO_TEAM;
  if (!prepare(__func__, new_team, &kept, config, config_mask) ||
      !openshmem_find_team(__func__, parent_team, &parent) || parent == WARPRAIL_NO_TEAM) {
    return WARPRAIL_OUT_OF_RANGE;
  }
  const int code = warprail_split(__func__, parent, start, stride, size, &number);
  *new_team = adopt(number, kept);
  return code;
}

int shmem_team_split_2d(shmem_team_t parent_team, int xrange,
                        const shmem_team_config_t* xaxis_config, long xaxis_mask,
                        shmem_team_t* xaxis_team, const shmem_team_config_t* yaxis_config,
                        long yaxis_mask, shmem_team_t* yaxis_team) {
  shmem_team_config_t x = {0}, y = {0};
  int parent, row = WARPRAIL_NO_TEAM, column = WARPRAIL_NO_TEAM;
  if (!prepare(__func__, xaxis_team, &x, xaxis_config, xaxis_mask) ||
      !prepare(__func__, yaxis_team, &y, yaxis_config, yaxis_mask) ||
      !openshmem_find_team(__func__, parent_team, &parent) || parent == WARPRAIL_NO_TEAM) {
    return WARPRAIL_OUT_OF_RANGE;
  }
  const int code = warprail_split_2d(__func__, parent, xrange, &row, &column);
  *xaxis_team = adopt(row, x);
  *yaxis_team = adopt(column, y);
  return code;
}

void shmem_team_destroy(shmem_team_t team) {
  if (wr_job_is_over()) return;
  int number;
  if (!openshmem_find_team(__func__, team, &number) || number == WARPRAIL_NO_TEAM) return;
  if (number < WARPRAIL_FIRST_SPLIT) {
    warprail_fail(__func__, WARPRAIL_OUT_OF_RANGE, "a predefined team cannot be destroyed");
    return;
  }
  drop(number);              // first, as another thread's split may get the number
  warprail_quiet(__func__);  // as destroying its contexts does
  warprail_team_destroy(__func__, number);
}

int shmem_team_my_pe(shmem_team_t team) {
  int number;
  return openshmem_find_team(__func__, team, &number) ? warprail_team_rank(__func__, number) : -1;
}

int shmem_team_n_pes(shmem_team_t team) {
  int number;
  return openshmem_find_team(__func__, team, &number) ? warprail_team_size(__func__, number) : -1;
}

int shmem_team_get_config(shmem_team_t team, long config_mask, shmem_team_config_t* config) {
  int number;
  const bool copied = openshmem_find_team(__func__, team, &number) && number != WARPRAIL_NO_TEAM &&
                      copy_config(__func__, config, &teams[number].config, config_mask);
  return copied ? 0 : WARPRAIL_OUT_OF_RANGE;
}

static int translate(const char* call, shmem_team_t from, int pe, shmem_team_t to) {
  int source, dest;
  if (!openshmem_find_team(call, from, &source) || !openshmem_find_team(call, to, &dest)) return -1;
  return warprail_translate(call, source, pe, dest);
}

int shmem_team_translate_pe(shmem_team_t src_team, int src_pe, shmem_team_t dest_team) {
  return translate(__func__, src_team, src_pe, dest_team);
}

void* shmem_team_ptr(shmem_team_t team, const void* dest, int pe) {
  pe = translate(__func__, team, pe, SHMEM_TEAM_WORLD);
  return pe < 0 ? NULL : warprail_ptr(__func__, dest, pe);
}

int shmemx_kernel_team(shmem_team_t team, warprail_team* for_kernels) {
  int number;
  if (!openshmem_check_host(__func__, for_kernels, "for_kernels") ||
      !openshmem_find_team(__func__, team, &number)) {
    return WARPRAIL_OUT_OF_RANGE;
  }
  if (number != WARPRAIL_NO_TEAM) return warprail_kernel_team(__func__, number, for_kernels);
  *for_kernels = (warprail_team){0};
  return 0;
}
