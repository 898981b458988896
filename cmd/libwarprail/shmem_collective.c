// <shmem.h>: barriers and collectives.
#include "shmem_calls.h"

// As openshmem_find_team, but SHMEM_TEAM_INVALID fails too.
static bool find_members(const char* call, shmem_team_t team, int* number) {
  if (team != SHMEM_TEAM_INVALID) return openshmem_find_team(call, team, number);
  warprail_fail(call, WARPRAIL_OUT_OF_RANGE, "the team is SHMEM_TEAM_INVALID");
  return false;
}

void shmem_barrier_all(void) { warprail_barrier(__func__, WARPRAIL_WORLD); }
void shmem_sync_all(void) { warprail_sync(__func__, WARPRAIL_WORLD); }

int shmem_team_sync(shmem_team_t team) {
  int number;
  return find_members(__func__, team, &number) ? warprail_sync(__func__, number)
                                               : WARPRAIL_OUT_OF_RANGE;
}

int openshmem_run(const char* call, shmem_team_t team, warprail_collective* c) {
  return find_members(call, team, &c->team) ? warprail_run(call, c) : WARPRAIL_OUT_OF_RANGE;
}

int openshmem_alltoalls(const char* call, shmem_team_t team, void* dest, const void* source,
                        ptrdiff_t dest_stride, ptrdiff_t source_stride, size_t count, size_t size) {
  int number;
  if (!find_members(call, team, &number)) return WARPRAIL_OUT_OF_RANGE;
  return warprail_alltoalls(call, number, dest, source, dest_stride, source_stride, count, size);
}
