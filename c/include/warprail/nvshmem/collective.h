/* Barriers and the other collectives. Include <nvshmem.h>. */
#ifndef WARPRAIL_NVSHMEM_COLLECTIVE_H
#define WARPRAIL_NVSHMEM_COLLECTIVE_H

#include <warprail/nvshmem/forms.h>

#define WARPRAIL_NV_MEETING(START, END, NAME, HOST, OURS)                                  \
  WARPRAIL_NV_CALL##END int START##NAME##END(nvshmem_team_t team) {                        \
    return warprail_nv_status(WARPRAIL_NV_ON##END(                                         \
        HOST(__func__, team),                                                              \
        WARPRAIL_NV_CHECKED(OURS##END(WARPRAIL_NV_CONTEXT, ::warprail::nv::team(team))))); \
  }

#define WARPRAIL_NV_MEETING_ALL(START, END, NAME, HOST, OURS)                                  \
  WARPRAIL_NV_CALL##END void START##NAME##END(void) {                                          \
    WARPRAIL_NV_ON##END(                                                                       \
        HOST(__func__, WARPRAIL_WORLD),                                                        \
        WARPRAIL_NV_CHECKED(OURS##END(WARPRAIL_NV_CONTEXT, ::warprail::nv::constants.world))); \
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

#define WARPRAIL_NV_GROUP ::warprail::detail::Thread
#define WARPRAIL_NV_GROUP_warp ::warprail::detail::Warp
#define WARPRAIL_NV_GROUP_block ::warprail::detail::Block
#define WARPRAIL_NV_OPERANDS WARPRAIL_NV_CONTEXT, ::warprail::nv::team(team), dest, source

#define WARPRAIL_NV_BLOCKWISE(START, END, NAME, OURS, KIND, T, SIZE)                        \
  WARPRAIL_NV_CALL##END int START##NAME##END(nvshmem_team_t team, T* dest, const T* source, \
                                             size_t count) {                                \
    return warprail_nv_status(WARPRAIL_NV_ON##END(                                          \
        warprail_nv_collective(__func__, KIND, team, dest, source, count, SIZE, 0, 0, 0),   \
        WARPRAIL_NV_CHECKED(::warprail::detail::OURS<WARPRAIL_NV_GROUP##END>(               \
            WARPRAIL_NV_OPERANDS, ::warprail::detail::bytes_of(count, SIZE),                \
            ::warprail::detail::kTypeClaim<T>))));                                          \
  }

#define WARPRAIL_NV_BROADCAST(START, END, NAME, T, SIZE)                                           \
  WARPRAIL_NV_CALL##END int START##NAME##END(nvshmem_team_t team, T* dest, const T* source,        \
                                             size_t count, int root) {                             \
    return warprail_nv_status(WARPRAIL_NV_ON##END(                                                 \
        warprail_nv_collective(__func__, WARPRAIL_CALL_BROADCAST, team, dest, source, count, SIZE, \
                               root, 0, 0),                                                        \
        WARPRAIL_NV_CHECKED(::warprail::detail::broadcast<WARPRAIL_NV_GROUP##END>(                 \
            WARPRAIL_NV_OPERANDS, ::warprail::detail::bytes_of(count, SIZE), root,                 \
            ::warprail::detail::kTypeClaim<T>))));                                                 \
  }

/* NAME is a type's name and an underscore, or else MEM is `mem`. */
#define WARPRAIL_NV_MOVES(NAME, MEM, T, SIZE)                                                      \
  WARPRAIL_NV_SCOPES(WARPRAIL_NV_BROADCAST, NAME##broadcast##MEM, T, SIZE)                         \
  WARPRAIL_NV_SCOPES(WARPRAIL_NV_BLOCKWISE, NAME##fcollect##MEM, fcollect, WARPRAIL_CALL_FCOLLECT, \
                     T, SIZE)                                                                      \
  WARPRAIL_NV_SCOPES(WARPRAIL_NV_BLOCKWISE, NAME##alltoall##MEM, alltoall, WARPRAIL_CALL_ALLTOALL, \
                     T, SIZE)
#define WARPRAIL_NV_TYPED_MOVES(unused, NAME, T) WARPRAIL_NV_MOVES(NAME##_, , T, sizeof(T))

#define WARPRAIL_NV_REDUCE(START, END, NAME, KIND, T, OP, CLASS)                             \
  WARPRAIL_NV_CALL##END int START##NAME##END(nvshmem_team_t team, T* dest, const T* source,  \
                                             size_t count) {                                 \
    return warprail_nv_status(WARPRAIL_NV_ON##END(                                           \
        warprail_nv_collective(__func__, KIND, team, dest, source, count, sizeof(T), 0, OP,  \
                               CLASS),                                                       \
        WARPRAIL_NV_CHECKED(::warprail::detail::reduce<WARPRAIL_NV_GROUP##END, T, OP, KIND>( \
            WARPRAIL_NV_OPERANDS, count))));                                                 \
  }

#define WARPRAIL_NV_REDUCTION(NAME, ...)                                                     \
  WARPRAIL_NV_SCOPES(WARPRAIL_NV_REDUCE, NAME##_reduce, WARPRAIL_CALL_REDUCE, __VA_ARGS__)   \
  WARPRAIL_NV_SCOPES(WARPRAIL_NV_REDUCE, NAME##_reducescatter, WARPRAIL_CALL_REDUCE_SCATTER, \
                     __VA_ARGS__)

#define WARPRAIL_NV_ON_NUMBERS(unused, NAME, T, CLASS)               \
  WARPRAIL_NV_REDUCTION(NAME##_sum, T, WARPRAIL_REDUCE_SUM, CLASS)   \
  WARPRAIL_NV_REDUCTION(NAME##_prod, T, WARPRAIL_REDUCE_PROD, CLASS) \
  WARPRAIL_NV_REDUCTION(NAME##_min, T, WARPRAIL_REDUCE_MIN, CLASS)   \
  WARPRAIL_NV_REDUCTION(NAME##_max, T, WARPRAIL_REDUCE_MAX, CLASS)

#define WARPRAIL_NV_ON_BITS(unused, NAME, T, CLASS)                \
  WARPRAIL_NV_REDUCTION(NAME##_and, T, WARPRAIL_REDUCE_AND, CLASS) \
  WARPRAIL_NV_REDUCTION(NAME##_or, T, WARPRAIL_REDUCE_OR, CLASS)   \
  WARPRAIL_NV_REDUCTION(NAME##_xor, T, WARPRAIL_REDUCE_XOR, CLASS)

WARPRAIL_NV_MOVES(, mem, void, 1)
WARPRAIL_NV_TYPES(WARPRAIL_NV_TYPED_MOVES, )
WARPRAIL_NV_CLASSED_INTEGERS(WARPRAIL_NV_ON_NUMBERS, )
WARPRAIL_NV_CLASSED_INTEGERS(WARPRAIL_NV_ON_BITS, )
WARPRAIL_NV_CLASSED_REALS(WARPRAIL_NV_ON_NUMBERS, )

#undef WARPRAIL_NV_ON_BITS
#undef WARPRAIL_NV_ON_NUMBERS
#undef WARPRAIL_NV_REDUCTION
#undef WARPRAIL_NV_REDUCE
#undef WARPRAIL_NV_TYPED_MOVES
#undef WARPRAIL_NV_MOVES
#undef WARPRAIL_NV_BROADCAST
#undef WARPRAIL_NV_BLOCKWISE
#undef WARPRAIL_NV_OPERANDS
#undef WARPRAIL_NV_GROUP_block
#undef WARPRAIL_NV_GROUP_warp
#undef WARPRAIL_NV_GROUP
#undef WARPRAIL_NV_MEETING_ALL
#undef WARPRAIL_NV_MEETING

#endif
