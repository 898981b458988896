/* The generic names of <shmem.h> in C++. Include that. */
#ifndef WARPRAIL_OPENSHMEM_OVERLOADS_H
#define WARPRAIL_OPENSHMEM_OVERLOADS_H

#define WARPRAIL_C_OVERLOAD(N, R, OP, PARAMETERS, ARGUMENTS) \
  __extension__ inline R shmem##OP PARAMETERS { return shmem##N##OP ARGUMENTS; }
#define WARPRAIL_C_OVERLOAD_BOTH(N, R, OP, PARAMETERS, ARGUMENTS)   \
  WARPRAIL_C_OVERLOAD(N, R, OP, PARAMETERS, ARGUMENTS)              \
  inline R shmem##OP(shmem_ctx_t ctx, WARPRAIL_C_LIST PARAMETERS) { \
    return shmem_ctx##N##OP(ctx, WARPRAIL_C_LIST ARGUMENTS);        \
  }
#define WARPRAIL_C_OVERLOAD_ROW(FAMILY, NAME, T) FAMILY(WARPRAIL_C_OVERLOAD, _##NAME, T)
#define WARPRAIL_C_OVERLOAD_ROW_BOTH(FAMILY, NAME, T) FAMILY(WARPRAIL_C_OVERLOAD_BOTH, _##NAME, T)

/* A program may include <shmem.h> inside extern "C". */
extern "C++" {
WARPRAIL_C_BY_TYPE(WARPRAIL_C_OVERLOAD_ROW_BOTH, WARPRAIL_C_OVERLOAD_ROW)
inline int shmem_sync(shmem_team_t team) { return shmem_team_sync(team); }
}

#endif
