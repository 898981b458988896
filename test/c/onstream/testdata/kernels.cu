#include <nvshmem.h>

#include "kernels.h"

static __global__ void fill_kernel(long* to, size_t n, long first) {
  for (size_t i = threadIdx.x; i < n; i += blockDim.x) to[i] = first + i;
}

static __global__ void late_fill_kernel(long* to, size_t n, long first) {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
  for (int i = 0; i < 200; i++) __nanosleep(1000);
  for (size_t i = threadIdx.x; i < n; i += blockDim.x) to[i] = first + i;
}

static __global__ void add_kernel(long* to, const long* from, size_t n) {
  for (size_t i = threadIdx.x; i < n; i += blockDim.x) to[i] += from[i];
}

static __global__ void scatter_kernel(long* to, long first, int pe) {
  nvshmem_long_p(to + threadIdx.x, first + threadIdx.x, pe);
}

void fill(long* to, size_t n, long first, cudaStream_t s) {
  fill_kernel<<<1, 256, 0, s>>>(to, n, first);
}

void late_fill(long* to, size_t n, long first, cudaStream_t s) {
  late_fill_kernel<<<1, 256, 0, s>>>(to, n, first);
}

void add(long* to, const long* from, size_t n, cudaStream_t s) {
  add_kernel<<<1, 256, 0, s>>>(to, from, n);
}

void scatter(long* to, unsigned n, long first, int pe, cudaStream_t s) {
  scatter_kernel<<<1, n, 0, s>>>(to, first, pe);
}
