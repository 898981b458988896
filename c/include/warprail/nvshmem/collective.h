/* Barriers and the other collectives. Include <nvshmem.h>. */
#ifndef WARPRAIL_NVSHMEM_COLLECTIVE_H
#define WARPRAIL_NVSHMEM_COLLECTIVE_H

#include <warprail/nvshmem/forms.h>

#define WARPRAIL_NV_MEETING(START, END, NAME, HOST, OURS)                                   \
  WARPRAIL_NV_CALL##END int START##NAME##END(nvshmem_team_t team) {                         \
    return warprail_nv_status(WARPRAIL_NV_ON##END(                                          \
        HOST(__func__, team), OURS##END(WARPRAIL_NV_CONTEXT, ::warprail::nv::team(team)))); \
  }

#define WARPRAIL_NV_MEETING_ALL(START, END, NAME, HOST, OURS)                             \
  WARPRAIL_NV_CALL##END void START##NAME##END(void) {                                     \
    WARPRAIL_NV_ON##END(HOST(__func__, WARPRAIL_WORLD),                                   \
                        OURS##END(WARPRAIL_NV_CONTEXT, ::warprail::nv::constants.world)); \
  }

WARPRAIL_NV_SCOPES(WARPRAIL_NV_MEETING, barrier, warprail_barrier, shmem_barrier)
WARPRAIL_NV_SCOPES(WARPRAIL_NV_MEETING, sync, warprail_sync, shmem_sync)
WARPRAIL_NV_SCOPES(WARPRAIL_NV_MEETING, team_sync, warprail_sync, shmem_sync)
WARPRAIL_NV_SCOPES(WARPRAIL_NV_MEETING_ALL, barrier_all, warprail_barrier, shmem_barrier)
WARPRAIL_NV_SCOPES(WARPRAIL_NV_MEETING_ALL, sync_all, warprail_sync, shmem_sync)

WARPRAIL_NV_HOST int warprail_nv_collective(const char* call, int kind, int team, void* dest,
                                            const void* source, size_t count, size_t size, int root,
                                            int reduction, int type_class) {
  const warprail_collective collective = {kind, team, dest,      source,    count,
                                          size, root, reduction, type_class};
  return warprail_run(call, &collective);
}

/* The arguments after SIZE are the reduction and the class. */
#define WARPRAIL_NV_COLLECTIVE(START, END, NAME, OURS, KIND, T, SIZE, ...)                       \
  WARPRAIL_NV_CALL##END int START##NAME##END(nvshmem_team_t team, T* dest, const T* source,      \
                                             size_t count) {                                     \
    return warprail_nv_status(WARPRAIL_NV_ON##END(                                               \
        warprail_nv_collective(__func__, KIND, team, dest, source, count, SIZE, 0, __VA_ARGS__), \
        OURS##END(WARPRAIL_NV_CONTEXT, ::warprail::nv::team(team), dest, source, count)));       \
  }

#define WARPRAIL_NV_BROADCAST(START, END, NAME, OURS, T, SIZE)                                     \
  WARPRAIL_NV_CALL##END int START##NAME##END(nvshmem_team_t team, T* dest, const T* source,        \
                                             size_t count, int root) {                             \
    return warprail_nv_status(WARPRAIL_NV_ON##END(                                                 \
        warprail_nv_collective(__func__, WARPRAIL_CALL_BROADCAST, team, dest, source, count, SIZE, \
                               root, 0, 0),                                                        \
        OURS##END(WARPRAIL_NV_CONTEXT, ::warprail::nv::team(team), dest, source, count, root)));   \
  }

/* NAME is a type's name and an underscore, or else MEM is `mem`. */
#define WARPRAIL_NV_MOVES(NAME, MEM, T, SIZE)                                                    \
  WARPRAIL_NV_SCOPES(WARPRAIL_NV_BROADCAST, NAME##broadcast##MEM, shmem_broadcast##MEM, T, SIZE) \
  WARPRAIL_NV_SCOPES(WARPRAIL_NV_COLLECTIVE, NAME##fcollect##MEM, shmem_fcollect##MEM,           \
                     WARPRAIL_CALL_FCOLLECT, T, SIZE, 0, 0)                                      \
  WARPRAIL_NV_SCOPES(WARPRAIL_NV_COLLECTIVE, NAME##alltoall##MEM, shmem_alltoall##MEM,           \
                     WARPRAIL_CALL_ALLTOALL, T, SIZE, 0, 0)
#define WARPRAIL_NV_TYPED_MOVES(unused, NAME, T) WARPRAIL_NV_MOVES(NAME##_, , T, sizeof(T))

#define WARPRAIL_NV_REDUCTION(NAME, OURS, T, OP, CLASS)                                          \
  WARPRAIL_NV_SCOPES(WARPRAIL_NV_COLLECTIVE, NAME##_reduce, OURS##_reduce, WARPRAIL_CALL_REDUCE, \
                     T, sizeof(T), OP, CLASS)                                                    \
  WARPRAIL_NV_SCOPES(WARPRAIL_NV_COLLECTIVE, NAME##_reducescatter, OURS##_reducescatter,         \
                     WARPRAIL_CALL_REDUCE_SCATTER, T, sizeof(T), OP, CLASS)

#define WARPRAIL_NV_ON_NUMBERS(unused, NAME, T, CLASS)                           \
  WARPRAIL_NV_REDUCTION(NAME##_sum, shmem_sum, T, WARPRAIL_REDUCE_SUM, CLASS)    \
  WARPRAIL_NV_REDUCTION(NAME##_prod, shmem_prod, T, WARPRAIL_REDUCE_PROD, CLASS) \
  WARPRAIL_NV_REDUCTION(NAME##_min, shmem_min, T, WARPRAIL_REDUCE_MIN, CLASS)    \
  WARPRAIL_NV_REDUCTION(NAME##_max, shmem_max, T, WARPRAIL_REDUCE_MAX, CLASS)

#define WARPRAIL_NV_ON_BITS(unused, NAME, T, CLASS)                           \
  WARPRAIL_NV_REDUCTION(NAME##_and, shmem_and, T, WARPRAIL_REDUCE_AND, CLASS) \
  WARPRAIL_NV_REDUCTION(NAME##_or, shmem_or, T, WARPRAIL_REDUCE_OR, CLASS)    \
  WARPRAIL_NV_REDUCTION(NAME##_xor, shmem_xor, T, WARPRAIL_REDUCE_XOR, CLASS)

WARPRAIL_NV_MOVES(, mem, void, 1)
WARPRAIL_NV_TYPES(WARPRAIL_NV_TYPED_MOVES, )
WARPRAIL_NV_CLASSED_INTEGERS(WARPRAIL_NV_ON_NUMBERS, )
WARPRAIL_NV_CLASSED_INTEGERS(WARPRAIL_NV_ON_BITS, )
WARPRAIL_NV_CLASSED_REALS(WARPRAIL_NV_ON_NUMBERS, )

#undef WARPRAIL_NV_ON_BITS
#undef WARPRAIL_NV_ON_NUMBERS
#undef WARPRAIL_NV_REDUCTION
#undef WARPRAIL_NV_TYPED_MOVES
#undef WARPRAIL_NV_MOVES
#undef WARPRAIL_NV_BROADCAST
#undef WARPRAIL_NV_COLLECTIVE
#undef WARPRAIL_NV_MEETING_ALL
#undef WARPRAIL_NV_MEETING

#endif
