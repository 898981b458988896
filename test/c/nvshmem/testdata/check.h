/* What the files of the test program share. */
#ifndef WARPRAIL_CTEST_NVSHMEM_CHECK_H
#define WARPRAIL_CTEST_NVSHMEM_CHECK_H

#include <nvshmem.h>
#include <nvshmemx.h>

/* On the host and in kernels. */
#define CHECK(condition) \
  ((condition) ? (void)0 : __assert_fail(#condition, __FILE__, __LINE__, __func__))

#define ME nvshmem_my_pe()
#define PES nvshmem_n_pes()
#define NEXT ((ME + 1) % PES)
#define PREVIOUS ((ME + PES - 1) % PES)

/* Element i of a PE's source. */
#define VALUE(pe, i) (1000 * ((pe) + 1) + (i))

enum { COUNT = 96, MOST_PES = 4 };

#ifdef __cplusplus
extern "C" {
#endif
void check_host(void);
void check_kernels(void);
#ifdef __cplusplus
}
#endif

#ifdef __CUDACC__
static inline void finish() {
  cudaError_t status = cudaGetLastError();
  if (status == cudaSuccess) status = cudaDeviceSynchronize();
  if (status == cudaSuccess) return;
  fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(status));
  exit(1);
}
#endif

#endif
