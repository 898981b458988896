// <shmem.h>: puts, gets and signals.
#include "shmem_handles.h"

_Static_assert(SHMEM_SIGNAL_SET == WARPRAIL_SIGNAL_SET && SHMEM_SIGNAL_ADD == WARPRAIL_SIGNAL_ADD,
               "the core takes OpenSHMEM's signal operators");

// clang-format off
#define IN_MODE(N, T, S, SIZE, NBI, MODE) \
  ON_PE(N, void, _put##S##NBI, , (T* dest, const T* source, size_t nelems), \
        warprail_put(__func__, dest, source, nelems, SIZE, pe, MODE)) \
  ON_PE(N, void, _get##S##NBI, , (T* dest, const T* source, size_t nelems), \
        warprail_get(__func__, dest, source, nelems, SIZE, pe, MODE)) \
  ON_PE(N, void, _put##S##_signal##NBI, , \
        (T* dest, const T* source, size_t nelems, uint64_t* word, uint64_t signal, int op), \
        warprail_put_signal(__func__, dest, source, nelems, SIZE, word, signal, op, pe, MODE))
#define CONTIGUOUS(N, T, S, SIZE) \
  IN_MODE(N, T, S, SIZE, , WARPRAIL_BLOCKING) IN_MODE(N, T, S, SIZE, _nbi, WARPRAIL_NBI)
#define STRIDED(N, T, S, SIZE, OP) \
  ON_PE(N, void, OP##S, , (T* dest, const T* source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems), \
        warprail##OP(__func__, dest, source, dst, sst, nelems, SIZE, pe))
#define BULK(N, T, S, SIZE) \
  CONTIGUOUS(N, T, S, SIZE) STRIDED(N, T, S, SIZE, _iput) STRIDED(N, T, S, SIZE, _iget)

#define NARROW(N, T) \
  BULK(N, T, , sizeof(T)) \
  ON_PE(N, void, _p, , (T* dest, T value), \
        warprail_p(__func__, dest, BITS(T, value), sizeof(T), pe)) \
  ON_PE(N, T, _g, 0, (const T* source), \
        return VALUE(T, warprail_g(__func__, source, sizeof(T), pe)))
#define WIDE(N, T) \
  BULK(N, T, , sizeof(T)) \
  ON_PE(N, void, _p, , (T* dest, T value), \
        warprail_put(__func__, dest, &value, 1, sizeof(T), pe, WARPRAIL_BLOCKING)) \
  ON_PE(N, T, _g, 0, (const T* source), \
        T value = 0; \
        warprail_get(__func__, &value, source, 1, sizeof(T), pe, WARPRAIL_BLOCKING); \
        return value)

WARPRAIL_C_INTEGERS(ROW, NARROW)
WARPRAIL_C_ALIASES(ROW, NARROW)
WARPRAIL_FLOATS(ROW, NARROW)
WARPRAIL_LONG_FLOATS(ROW, WIDE)
CONTIGUOUS(, void, mem, 1)
BULK(, void, 8, 1)
BULK(, void, 16, 2)
BULK(, void, 32, 4)
BULK(, void, 64, 8)
BULK(, void, 128, 16)
// clang-format on
