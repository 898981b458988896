// <shmem.h>: barriers and collectives.
#include "shmem_handles.h"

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

__attribute__((noinline)) static int run(const char* call, shmem_team_t team,
                                         warprail_collective* c) {
  return find_members(call, team, &c->team) ? warprail_run(call, c) : WARPRAIL_OUT_OF_RANGE;
}

// clang-format off
#define RUN(KIND, SIZE, ...) \
  run(__func__, team, &(warprail_collective){.kind = WARPRAIL_CALL_##KIND, .dest = dest, \
                                             .source = source, .count = n, .size = SIZE, \
                                             __VA_ARGS__})
#define BLOCKS(N, T, OP, ...) \
  int shmem##N##OP(shmem_team_t team, T* dest, const T* source, size_t n) { \
    return RUN(__VA_ARGS__); \
  }
#define SPREAD(N, T, S, SIZE) \
  BLOCKS(N, T, _collect##S, COLLECT, SIZE, ) \
  BLOCKS(N, T, _fcollect##S, FCOLLECT, SIZE, ) \
  BLOCKS(N, T, _alltoall##S, ALLTOALL, SIZE, ) \
  int shmem##N##_broadcast##S(shmem_team_t team, T* dest, const T* source, size_t n, int root) { \
    return RUN(BROADCAST, SIZE, .root = root); \
  } \
  int shmem##N##_alltoalls##S(shmem_team_t team, T* dest, const T* source, ptrdiff_t dst, \
                              ptrdiff_t sst, size_t n) { \
    int number; \
    if (!find_members(__func__, team, &number)) return WARPRAIL_OUT_OF_RANGE; \
    return warprail_alltoalls(__func__, number, dest, source, dst, sst, n, SIZE); \
  }

#define REDUCTION(N, T, OP, NAME, CLASS) \
  BLOCKS(N, T, OP##_reduce, REDUCE, sizeof(T), .reduction = WARPRAIL_REDUCE_##NAME, \
         .type_class = CLASS)
#define SUMS(N, T, CLASS) \
  REDUCTION(N, T, _sum, SUM, CLASS) REDUCTION(N, T, _prod, PROD, CLASS)
#define REALS(N, T, CLASS) \
  SPREAD(N, T, , sizeof(T)) SUMS(N, T, CLASS) \
  REDUCTION(N, T, _min, MIN, CLASS) REDUCTION(N, T, _max, MAX, CLASS)

#define SIGN(T) ((T)-1 < 1 ? WARPRAIL_CLASS_SIGNED : WARPRAIL_CLASS_UNSIGNED)
#define ON_INTEGERS(N, T) \
  REALS(N, T, SIGN(T)) REDUCTION(N, T, _and, AND, SIGN(T)) \
  REDUCTION(N, T, _or, OR, SIGN(T)) REDUCTION(N, T, _xor, XOR, SIGN(T))
#define ON_FLOATS(N, T) REALS(N, T, WARPRAIL_CLASS_FLOAT)
#define ON_LONG_FLOATS(N, T) REALS(N, T, WARPRAIL_CLASS_LONG_FLOAT)
#define ON_COMPLEXES(N, T) SUMS(N, T, WARPRAIL_CLASS_COMPLEX)

WARPRAIL_C_INTEGERS(ROW, ON_INTEGERS)
WARPRAIL_C_ALIASES(ROW, ON_INTEGERS)
WARPRAIL_FLOATS(ROW, ON_FLOATS)
WARPRAIL_LONG_FLOATS(ROW, ON_LONG_FLOATS)
WARPRAIL_COMPLEXES(ROW, ON_COMPLEXES)
SPREAD(, void, mem, 1)
// clang-format on
