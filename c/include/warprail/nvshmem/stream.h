/* NVSHMEM's calls on a stream. Include <nvshmemx.h>. */
#ifndef WARPRAIL_NVSHMEM_STREAM_H
#define WARPRAIL_NVSHMEM_STREAM_H

#include <string.h>
#include <warprail/c/stream.h>
#include <warprail/nvshmem/forms.h>

#ifndef WARPRAIL_NV_CUDA
typedef struct CUstream_st* cudaStream_t;
#endif

/* The library cannot know what a null stream means to the file that passes it. */
WARPRAIL_NV_HOST void* warprail_nv_stream(cudaStream_t stream) {
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
  if (!stream) return (void*)2;
#endif
  return stream;
}

/* The calls that move elements of type T and SIZE bytes. Their names have PRE before the verb and
   POST after it. */
#define WARPRAIL_NV_STREAM_MOVES_(PRE, POST, T, SIZE, NBI, MODE)                               \
  WARPRAIL_NV_HOST void nvshmemx_##PRE##put##POST##NBI##_on_stream(                            \
      T* dest, const T* source, size_t count, int pe, cudaStream_t stream) {                   \
    warprail_stream_put(__func__, dest, source, count, SIZE, pe, MODE,                         \
                        warprail_nv_stream(stream));                                           \
  }                                                                                            \
  WARPRAIL_NV_HOST void nvshmemx_##PRE##get##POST##NBI##_on_stream(                            \
      T* dest, const T* source, size_t count, int pe, cudaStream_t stream) {                   \
    warprail_stream_get(__func__, dest, source, count, SIZE, pe, MODE,                         \
                        warprail_nv_stream(stream));                                           \
  }                                                                                            \
  WARPRAIL_NV_HOST void nvshmemx_##PRE##put##POST##_signal##NBI##_on_stream(                   \
      T* dest, const T* source, size_t count, uint64_t* word, uint64_t value, int op, int pe,  \
      cudaStream_t stream) {                                                                   \
    op = warprail_nv_signal(__func__, op);                                                     \
    if (op < 0) return;                                                                        \
    warprail_stream_put_signal(__func__, dest, source, count, SIZE, word, value, op, pe, MODE, \
                               warprail_nv_stream(stream));                                    \
  }
#define WARPRAIL_NV_STREAM_MOVES(PRE, POST, T, SIZE)                 \
  WARPRAIL_NV_STREAM_MOVES_(PRE, POST, T, SIZE, , WARPRAIL_BLOCKING) \
  WARPRAIL_NV_STREAM_MOVES_(PRE, POST, T, SIZE, _nbi, WARPRAIL_NBI)

#define WARPRAIL_NV_STREAM_STRIDED(NAME, VERB, T, SIZE)                                         \
  WARPRAIL_NV_HOST void nvshmemx_##NAME##_on_stream(                                            \
      T* dest, const T* source, ptrdiff_t dest_stride, ptrdiff_t source_stride, size_t count,   \
      int pe, cudaStream_t stream) {                                                            \
    warprail_stream_##VERB(__func__, dest, source, dest_stride, source_stride, count, SIZE, pe, \
                           warprail_nv_stream(stream));                                         \
  }

WARPRAIL_NV_HOST int warprail_nv_stream_run(const char* call, int kind, nvshmem_team_t team,
                                            void* dest, const void* source, size_t count,
                                            size_t size, int root, int reduction, int type_class,
                                            cudaStream_t stream) {
  const warprail_collective c = {
      kind, warprail_nv_team(team), dest, source, count, size, root, reduction, type_class};
  return warprail_nv_status(warprail_stream_run(call, &c, warprail_nv_stream(stream)));
}

#define WARPRAIL_NV_STREAM_COLLECTIVE(NAME, KIND, T, SIZE, REDUCTION, CLASS)                       \
  WARPRAIL_NV_HOST int nvshmemx_##NAME##_on_stream(nvshmem_team_t team, T* dest, const T* source,  \
                                                   size_t count, cudaStream_t stream) {            \
    return warprail_nv_stream_run(__func__, WARPRAIL_CALL_##KIND, team, dest, source, count, SIZE, \
                                  0, REDUCTION, CLASS, stream);                                    \
  }
#define WARPRAIL_NV_STREAM_SPREADS(PRE, POST, T, SIZE)                                          \
  WARPRAIL_NV_STREAM_COLLECTIVE(PRE##fcollect##POST, FCOLLECT, T, SIZE, 0, 0)                   \
  WARPRAIL_NV_STREAM_COLLECTIVE(PRE##alltoall##POST, ALLTOALL, T, SIZE, 0, 0)                   \
  WARPRAIL_NV_HOST int nvshmemx_##PRE##broadcast##POST##_on_stream(                             \
      nvshmem_team_t team, T* dest, const T* source, size_t count, int root,                    \
      cudaStream_t stream) {                                                                    \
    return warprail_nv_stream_run(__func__, WARPRAIL_CALL_BROADCAST, team, dest, source, count, \
                                  SIZE, root, 0, 0, stream);                                    \
  }

#define WARPRAIL_NV_STREAM_TYPED(unused, NAME, T)                                                  \
  WARPRAIL_NV_STREAM_MOVES(NAME##_, , T, sizeof(T))                                                \
  WARPRAIL_NV_STREAM_SPREADS(NAME##_, , T, sizeof(T))                                              \
  WARPRAIL_NV_STREAM_STRIDED(NAME##_iput, iput, T, sizeof(T))                                      \
  WARPRAIL_NV_STREAM_STRIDED(NAME##_iget, iget, T, sizeof(T))                                      \
  WARPRAIL_NV_HOST void nvshmemx_##NAME##_p_on_stream(T* dest, T value, int pe,                    \
                                                      cudaStream_t stream) {                       \
    uint64_t bits = 0;                                                                             \
    memcpy(&bits, &value, sizeof value);                                                           \
    warprail_stream_p(__func__, dest, bits, sizeof value, pe, warprail_nv_stream(stream));         \
  }                                                                                                \
  WARPRAIL_NV_HOST T nvshmemx_##NAME##_g_on_stream(const T* source, int pe, cudaStream_t stream) { \
    T value;                                                                                       \
    const uint64_t bits =                                                                          \
        warprail_stream_g(__func__, source, sizeof value, pe, warprail_nv_stream(stream));         \
    memcpy((void*)&value, &bits, sizeof value);                                                    \
    return value;                                                                                  \
  }
WARPRAIL_NV_TYPES(WARPRAIL_NV_STREAM_TYPED, )

#define WARPRAIL_NV_STREAM_SIZED(unused, BITS)                 \
  WARPRAIL_NV_STREAM_MOVES(, BITS, void, BITS / 8)             \
  WARPRAIL_NV_STREAM_STRIDED(iput##BITS, iput, void, BITS / 8) \
  WARPRAIL_NV_STREAM_STRIDED(iget##BITS, iget, void, BITS / 8)
WARPRAIL_NV_SIZES(WARPRAIL_NV_STREAM_SIZED, )

WARPRAIL_NV_STREAM_MOVES(, mem, void, 1)
WARPRAIL_NV_STREAM_SPREADS(, mem, void, 1)

#define WARPRAIL_NV_STREAM_REDUCES(NAME, REDUCTION, T, CLASS)                         \
  WARPRAIL_NV_STREAM_COLLECTIVE(NAME##reduce, REDUCE, T, sizeof(T), REDUCTION, CLASS) \
  WARPRAIL_NV_STREAM_COLLECTIVE(NAME##reducescatter, REDUCE_SCATTER, T, sizeof(T), REDUCTION, CLASS)
#define WARPRAIL_NV_STREAM_ARITHMETIC(unused, NAME, T, CLASS)              \
  WARPRAIL_NV_STREAM_REDUCES(NAME##_sum_, WARPRAIL_REDUCE_SUM, T, CLASS)   \
  WARPRAIL_NV_STREAM_REDUCES(NAME##_prod_, WARPRAIL_REDUCE_PROD, T, CLASS) \
  WARPRAIL_NV_STREAM_REDUCES(NAME##_min_, WARPRAIL_REDUCE_MIN, T, CLASS)   \
  WARPRAIL_NV_STREAM_REDUCES(NAME##_max_, WARPRAIL_REDUCE_MAX, T, CLASS)
#define WARPRAIL_NV_STREAM_BITWISE(unused, NAME, T, CLASS)               \
  WARPRAIL_NV_STREAM_REDUCES(NAME##_and_, WARPRAIL_REDUCE_AND, T, CLASS) \
  WARPRAIL_NV_STREAM_REDUCES(NAME##_or_, WARPRAIL_REDUCE_OR, T, CLASS)   \
  WARPRAIL_NV_STREAM_REDUCES(NAME##_xor_, WARPRAIL_REDUCE_XOR, T, CLASS)
WARPRAIL_NV_CLASSED_INTEGERS(WARPRAIL_NV_STREAM_ARITHMETIC, )
WARPRAIL_NV_CLASSED_REALS(WARPRAIL_NV_STREAM_ARITHMETIC, )
WARPRAIL_NV_CLASSED_INTEGERS(WARPRAIL_NV_STREAM_BITWISE, )

#define WARPRAIL_NV_STREAM_MEETS(OF_TEAM, OF_ALL, KIND)                                            \
  WARPRAIL_NV_HOST int OF_TEAM(nvshmem_team_t team, cudaStream_t stream) {                         \
    return warprail_nv_stream_run(__func__, KIND, team, NULL, NULL, 0, 0, 0, 0, 0, stream);        \
  }                                                                                                \
  WARPRAIL_NV_HOST void OF_ALL(cudaStream_t stream) {                                              \
    warprail_nv_stream_run(__func__, KIND, NVSHMEM_TEAM_WORLD, NULL, NULL, 0, 0, 0, 0, 0, stream); \
  }
WARPRAIL_NV_STREAM_MEETS(nvshmemx_barrier_on_stream, nvshmemx_barrier_all_on_stream,
                         WARPRAIL_CALL_BARRIER)
WARPRAIL_NV_STREAM_MEETS(nvshmemx_team_sync_on_stream, nvshmemx_sync_all_on_stream,
                         WARPRAIL_CALL_SYNC)

WARPRAIL_NV_HOST int nvshmemx_sync_on_stream(nvshmem_team_t team, cudaStream_t stream) {
  return nvshmemx_team_sync_on_stream(team, stream);
}

WARPRAIL_NV_HOST void warprail_nv_stream_wait(const char* call, const void* words, size_t count,
                                              size_t size, int is_signed, const int* skip, int cmp,
                                              const void* values, int each, cudaStream_t stream) {
  const warprail_condition c = {words,  count, size, is_signed,    warprail_nv_cmp(cmp),
                                values, each,  skip, WARPRAIL_ALL, NULL};
  warprail_stream_wait(call, &c, warprail_nv_stream(stream));
}

#define WARPRAIL_NV_STREAM_WAITS(unused, NAME, T)                                                 \
  WARPRAIL_NV_HOST void nvshmemx_##NAME##_wait_until_on_stream(T* word, int cmp, T value,         \
                                                               cudaStream_t stream) {             \
    warprail_nv_stream_wait(__func__, word, 1, sizeof(T), (T)(-1) < (T)1, NULL, cmp, &value, 0,   \
                            stream);                                                              \
  }                                                                                               \
  WARPRAIL_NV_HOST void nvshmemx_##NAME##_wait_until_all_on_stream(                               \
      T* words, size_t count, const int* skip, int cmp, T value, cudaStream_t stream) {           \
    warprail_nv_stream_wait(__func__, words, count, sizeof(T), (T)(-1) < (T)1, skip, cmp, &value, \
                            0, stream);                                                           \
  }                                                                                               \
  WARPRAIL_NV_HOST void nvshmemx_##NAME##_wait_until_all_vector_on_stream(                        \
      T* words, size_t count, const int* skip, int cmp, const T* values, cudaStream_t stream) {   \
    warprail_nv_stream_wait(__func__, words, count, sizeof(T), (T)(-1) < (T)1, skip, cmp, values, \
                            1, stream);                                                           \
  }
WARPRAIL_NV_WAITABLE(WARPRAIL_NV_STREAM_WAITS, )

WARPRAIL_NV_HOST void nvshmemx_signal_wait_until_on_stream(uint64_t* word, int cmp, uint64_t value,
                                                           cudaStream_t stream) {
  warprail_nv_stream_wait(__func__, word, 1, sizeof value, 0, NULL, cmp, &value, 0, stream);
}

WARPRAIL_NV_HOST void nvshmemx_signal_op_on_stream(uint64_t* word, uint64_t value, int op, int pe,
                                                   cudaStream_t stream) {
  op = warprail_nv_signal(__func__, op);
  if (op >= 0) warprail_stream_signal(__func__, word, value, op, pe, warprail_nv_stream(stream));
}

WARPRAIL_NV_HOST void nvshmemx_quiet_on_stream(cudaStream_t stream) {
  warprail_stream_quiet(__func__, warprail_nv_stream(stream));
}

/* Only a quiet covers the sources of kernels' puts. */
WARPRAIL_NV_HOST void nvshmemx_flush_on_stream(cudaStream_t stream) {
  warprail_stream_quiet(__func__, warprail_nv_stream(stream));
}

#endif
