/* While one of these CUDA calls waits for the GPU, the driver refuses other threads' copies and
   launches, and so those of the proxy that the GPU may be waiting for. Each is given a form that
   does its waiting first. Include <nvshmem.h>; WARPRAIL_KEEP_CUDA_CALLS leaves this out. */
#ifndef WARPRAIL_NVSHMEM_RUNTIME_H
#define WARPRAIL_NVSHMEM_RUNTIME_H

#include <warprail/nvshmem/base.h>

#ifdef __CUDACC__
#define WARPRAIL_NV_ANYWHERE __host__ __device__
#else
#define WARPRAIL_NV_ANYWHERE
#endif

/* These wait in a way that holds back no other thread. They drop their error, since the CUDA call
 * that follows reports it again. */
static inline void warprail_cuda_await_stream(cudaStream_t stream) {
  if (warprail_state() == WARPRAIL_OPEN) (void)cudaStreamSynchronize(stream);
}

static inline void warprail_cuda_await_device(const void* freed) {
  if (freed != NULL && warprail_state() == WARPRAIL_OPEN) (void)cudaDeviceSynchronize();
}

/* Of the asynchronous copies, only one to pageable memory on the legacy stream waits so. */
static inline void warprail_cuda_await_before_async_copy(const void* to, enum cudaMemcpyKind kind,
                                                         cudaStream_t stream) {
  struct cudaPointerAttributes place;
  if ((stream == NULL || stream == cudaStreamLegacy) &&
      (kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDefault) &&
      cudaPointerGetAttributes(&place, to) == cudaSuccess &&
      place.type == cudaMemoryTypeUnregistered) {
    warprail_cuda_await_stream(stream);
  }
}

static inline cudaError_t warprail_cuda_memcpy(void* to, const void* from, size_t bytes,
                                               enum cudaMemcpyKind kind) {
  if (kind != cudaMemcpyDeviceToDevice) warprail_cuda_await_stream(NULL);
  return cudaMemcpy(to, from, bytes, kind);
}

static inline WARPRAIL_NV_ANYWHERE cudaError_t warprail_cuda_memcpy_async(void* to,
                                                                          const void* from,
                                                                          size_t bytes,
                                                                          enum cudaMemcpyKind kind,
                                                                          cudaStream_t stream
#ifdef __cplusplus
                                                                          = NULL
#endif
) {
#ifndef __CUDA_ARCH__
  warprail_cuda_await_before_async_copy(to, kind, stream);
#endif
  return cudaMemcpyAsync(to, from, bytes, kind, stream);
}

static inline WARPRAIL_NV_ANYWHERE cudaError_t warprail_cuda_free(void* pointer) {
#ifndef __CUDA_ARCH__
  warprail_cuda_await_device(pointer);
#endif
  return cudaFree(pointer);
}

static inline cudaError_t warprail_cuda_free_host(void* pointer) {
  warprail_cuda_await_device(pointer);
  return cudaFreeHost(pointer);
}

/* The proxy may still have to read the sources of this PE's puts, which the reset destroys. */
static inline cudaError_t warprail_cuda_reset(void) {
  if (warprail_state() == WARPRAIL_OPEN) {
    (void)cudaDeviceSynchronize();
    warprail_quiet("cudaDeviceReset");
  }
  return cudaDeviceReset();
}

#ifdef __cplusplus
extern "C++" {
template <class Symbol, class... Rest>
static cudaError_t warprail_cuda_from_symbol(void* to, Symbol&& symbol, Rest... rest) {
  warprail_cuda_await_stream(NULL);
  return cudaMemcpyFromSymbol(to, symbol, rest...);
}

template <class Symbol, class... Rest>
static cudaError_t warprail_cuda_to_symbol(Symbol&& symbol, const void* from, Rest... rest) {
  warprail_cuda_await_stream(NULL);
  return cudaMemcpyToSymbol(symbol, from, rest...);
}
}
#undef cudaMemcpyFromSymbol
#undef cudaMemcpyToSymbol
#define cudaMemcpyFromSymbol warprail_cuda_from_symbol
#define cudaMemcpyToSymbol warprail_cuda_to_symbol
#endif

/* CUDA makes macros of some itself, for the per-thread default stream. */
#undef cudaMemcpy
#undef cudaMemcpyAsync
#define cudaMemcpy warprail_cuda_memcpy
#define cudaMemcpyAsync warprail_cuda_memcpy_async
#define cudaDeviceReset warprail_cuda_reset
#define cudaFree warprail_cuda_free
#define cudaFreeHost warprail_cuda_free_host
#undef WARPRAIL_NV_ANYWHERE

#endif
