/* NVSHMEM's calls on a stream. typed_stream.h has the typed ones. Include <nvshmemx.h>. */
#ifndef WARPRAIL_NVSHMEM_STREAM_H
#define WARPRAIL_NVSHMEM_STREAM_H

#include <warprail/c/stream.h>
#include <warprail/nvshmem/forms.h>

#ifndef WARPRAIL_NV_CUDA
typedef struct CUstream_st* cudaStream_t;
#endif

/* A null stream is the legacy one, or the thread's own if this file is compiled for per-thread
 * default streams. Only the header can know which. */
WARPRAIL_NV_HOST void* warprail_nv_stream(cudaStream_t stream) {
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
  if (!stream) return (void*)2; /* cudaStreamPerThread */
#endif
  return stream;
}

/* warprail_stream_put_signal with NVSHMEM's signal operation. */
WARPRAIL_NV_HOST void warprail_nv_stream_put_signal(const char* call, void* dest,
                                                    const void* source, size_t count, size_t size,
                                                    uint64_t* word, uint64_t value, int op, int pe,
                                                    int mode, cudaStream_t stream) {
  op = warprail_nv_signal(call, op);
  if (op < 0) return;
  warprail_stream_put_signal(call, dest, source, count, size, word, value, op, pe, mode,
                             warprail_nv_stream(stream));
}

WARPRAIL_NV_HOST int warprail_nv_stream_run(const char* call, int kind, nvshmem_team_t team,
                                            void* dest, const void* source, size_t count,
                                            size_t size, int root, int reduction, int type_class,
                                            cudaStream_t stream) {
  const warprail_collective c = {kind, team, dest,      source,    count,
                                 size, root, reduction, type_class};
  return warprail_nv_status(warprail_stream_run(call, &c, warprail_nv_stream(stream)));
}

WARPRAIL_NV_HOST int warprail_nv_stream_barrier(const char* call, int kind, nvshmem_team_t team,
                                                cudaStream_t stream) {
  return warprail_nv_stream_run(call, kind, team, NULL, NULL, 0, 0, 0, 0, 0, stream);
}

WARPRAIL_NV_HOST int nvshmemx_barrier_on_stream(nvshmem_team_t team, cudaStream_t stream) {
  return warprail_nv_stream_barrier(__func__, WARPRAIL_CALL_BARRIER, team, stream);
}

WARPRAIL_NV_HOST void nvshmemx_barrier_all_on_stream(cudaStream_t stream) {
  warprail_nv_stream_barrier(__func__, WARPRAIL_CALL_BARRIER, NVSHMEM_TEAM_WORLD, stream);
}

WARPRAIL_NV_HOST int nvshmemx_team_sync_on_stream(nvshmem_team_t team, cudaStream_t stream) {
  return warprail_nv_stream_barrier(__func__, WARPRAIL_CALL_SYNC, team, stream);
}

WARPRAIL_NV_HOST void nvshmemx_sync_all_on_stream(cudaStream_t stream) {
  warprail_nv_stream_barrier(__func__, WARPRAIL_CALL_SYNC, NVSHMEM_TEAM_WORLD, stream);
}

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
