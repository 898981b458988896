// What the generated wrappers of shmem_typed.c call: core.h's calls, with <shmem.h>'s contexts and
// teams. Those on a PE are always inlined, so a call without a context pays nothing for them.
#ifndef WARPRAIL_SHMEM_CALLS_H
#define WARPRAIL_SHMEM_CALLS_H

#include "pointer.h"
#include "shmem_handles.h"

_Static_assert(SHMEM_SIGNAL_SET == WARPRAIL_SIGNAL_SET && SHMEM_SIGNAL_ADD == WARPRAIL_SIGNAL_ADD,
               "core.h takes OpenSHMEM's signal operators");

// A variable of up to 8 bytes as the low end of a word, and such a word as a value of type T.
#define BITS_OF(variable)                                   \
  ({                                                        \
    uint64_t bits = 0;                                      \
    __builtin_memcpy(&bits, &(variable), sizeof(variable)); \
    bits;                                                   \
  })
#define VALUE_OF(T, word) \
  ((union {               \
     uint64_t bits;       \
     T value;             \
   }){word}               \
       .value)

#define INLINE static inline __attribute__((always_inline))

// Turns a context's number for a PE into its rank in the job, or fails the call and returns false.
INLINE bool to_job_rank(const char* call, shmem_ctx_t ctx, int* pe) {
  if (ctx == SHMEM_CTX_DEFAULT) return true;
  *pe = openshmem_job_rank(call, ctx, *pe);
  return *pe >= 0;
}

INLINE void openshmem_p(const char* call, shmem_ctx_t ctx, void* dest, uint64_t bits, size_t size,
                        int pe) {
  if (to_job_rank(call, ctx, &pe)) warprail_p(call, dest, bits, size, pe);
}

INLINE uint64_t openshmem_g(const char* call, shmem_ctx_t ctx, const void* source, size_t size,
                            int pe) {
  return to_job_rank(call, ctx, &pe) ? warprail_g(call, source, size, pe) : 0;
}

INLINE void openshmem_put(const char* call, shmem_ctx_t ctx, void* dest, const void* source,
                          size_t count, size_t size, int pe, int mode) {
  if (to_job_rank(call, ctx, &pe)) warprail_put(call, dest, source, count, size, pe, mode);
}

INLINE void openshmem_get(const char* call, shmem_ctx_t ctx, void* dest, const void* source,
                          size_t count, size_t size, int pe, int mode) {
  if (to_job_rank(call, ctx, &pe)) warprail_get(call, dest, source, count, size, pe, mode);
}

INLINE void openshmem_put_signal(const char* call, shmem_ctx_t ctx, void* dest, const void* source,
                                 size_t count, size_t size, uint64_t* word, uint64_t value, int op,
                                 int pe, int mode) {
  if (!to_job_rank(call, ctx, &pe)) return;
  warprail_put_signal(call, dest, source, count, size, word, value, op, pe, mode);
}

INLINE void openshmem_iput(const char* call, shmem_ctx_t ctx, void* dest, const void* source,
                           ptrdiff_t dest_stride, ptrdiff_t source_stride, size_t count,
                           size_t size, int pe) {
  if (!to_job_rank(call, ctx, &pe)) return;
  warprail_iput(call, dest, source, dest_stride, source_stride, count, size, pe);
}

INLINE void openshmem_iget(const char* call, shmem_ctx_t ctx, void* dest, const void* source,
                           ptrdiff_t dest_stride, ptrdiff_t source_stride, size_t count,
                           size_t size, int pe) {
  if (!to_job_rank(call, ctx, &pe)) return;
  warprail_iget(call, dest, source, dest_stride, source_stride, count, size, pe);
}

// One of abi.h's kinds of atomic, for a word of that size.
INLINE int sized_kind(int kind, size_t size) {
  return size == 8 ? kind | WARPRAIL_ATOMIC_WIDE : kind;
}

INLINE void openshmem_update(const char* call, shmem_ctx_t ctx, void* word, int kind, size_t size,
                             uint64_t operand, int pe) {
  if (to_job_rank(call, ctx, &pe)) warprail_update(call, word, sized_kind(kind, size), operand, pe);
}

INLINE uint64_t openshmem_fetch(const char* call, shmem_ctx_t ctx, const void* word, int kind,
                                size_t size, uint64_t operand, uint64_t comparand, int pe) {
  kind = sized_kind(kind, size);
  if (!to_job_rank(call, ctx, &pe)) return wr_failed_atomic(kind, operand, comparand);
  return warprail_fetch(call, word, kind, operand, comparand, pe);
}

// The _nbi form of an atomic, which finishes before it returns.
INLINE void openshmem_fetch_into(const char* call, shmem_ctx_t ctx, void* result, const void* word,
                                 int kind, size_t size, uint64_t operand, uint64_t comparand,
                                 int pe) {
  kind = sized_kind(kind, size);
  if (to_job_rank(call, ctx, &pe)) {
    wr_fetch_into(call, result, word, kind, operand, comparand, pe);
  } else if (result != NULL) {
    wr_store_result(call, result, wr_failed_atomic(kind, operand, comparand), size);
  }
}

#undef INLINE

#pragma GCC visibility push(hidden)

// warprail_run and warprail_alltoalls on the team that a handle names.
int openshmem_run(const char* call, shmem_team_t team, warprail_collective* collective);
int openshmem_alltoalls(const char* call, shmem_team_t team, void* dest, const void* source,
                        ptrdiff_t dest_stride, ptrdiff_t source_stride, size_t count, size_t size);

#pragma GCC visibility pop

#endif
