// What the shmem_*.c files share: the meaning of <shmem.h>'s handles.
#ifndef WARPRAIL_SHMEM_HANDLES_H
#define WARPRAIL_SHMEM_HANDLES_H

#include <shmemx.h>
#include <stdbool.h>

#pragma GCC visibility push(hidden)

// Gives the core's number for a team, and WARPRAIL_NO_TEAM for SHMEM_TEAM_INVALID. For any other
// handle it fails the call and returns false.
bool openshmem_find_team(const char* call, shmem_team_t team, int* number);

// Gives the job's rank for a context's PE, or fails the call and returns -1.
int openshmem_route(const char* call, shmem_ctx_t ctx, int pe);

// Each forgets handles: those of a team's contexts, and every one that the program has made.
void openshmem_drop_contexts(shmem_team_t team);
void openshmem_drop_handles(void);

// Fails the call if an argument that it must read or fill is NULL, or GPU memory.
bool openshmem_given(const char* call, const void* pointer, const char* name);

#pragma GCC visibility pop

// Defines a call on a PE and its form with a context. The body sees `pe` as a rank in the job.
// FAILED is what the second returns if the context or the PE is bad.
#define ON_PE(N, R, OP, FAILED, PARAMETERS, ...)                                                  \
  R shmem##N##OP(WARPRAIL_C_LIST PARAMETERS, int pe) { __VA_ARGS__; }                             \
  R shmem_ctx##N##OP(shmem_ctx_t ctx, WARPRAIL_C_LIST PARAMETERS, int pe) {                       \
    if (ctx != SHMEM_CTX_DEFAULT && (pe = openshmem_route(__func__, ctx, pe)) < 0) return FAILED; \
    __VA_ARGS__;                                                                                  \
  }

// A value of up to 8 bytes as the low end of a word, and back.
#define BITS(T, x)                               \
  ({                                             \
    uint64_t bits = 0;                           \
    __builtin_memcpy(&bits, &(T){x}, sizeof(T)); \
    bits;                                        \
  })
#define VALUE(T, x) \
  ((union {         \
     uint64_t bits; \
     T value;       \
   }){x}            \
       .value)

// Makes a family's calls for a row of the table.
#define ROW(FAMILY, NAME, T) FAMILY(_##NAME, T)

#endif
