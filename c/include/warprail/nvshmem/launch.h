/* The launch of kernels whose blocks wait for each other or for other PEs. Include <nvshmem.h>. */
#ifndef WARPRAIL_NVSHMEM_LAUNCH_H
#define WARPRAIL_NVSHMEM_LAUNCH_H

#include <string.h>
#include <warprail/c/pointer.h>
#include <warprail/nvshmem/base.h>

/* How many blocks of a kernel the current GPU runs at once. */
WARPRAIL_NV_HOST cudaError_t warprail_nv_resident_blocks(const void* kernel, dim3 block,
                                                         size_t shared, int* blocks) {
  int gpu = 0, sms = 0, each = 0;
  cudaError_t status = cudaGetDevice(&gpu);
  if (status == cudaSuccess)
    status = cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, gpu);
  if (status == cudaSuccess) {
    status = cudaOccupancyMaxActiveBlocksPerMultiprocessor(
        &each, kernel, (int)(block.x * block.y * block.z), shared);
  }
  *blocks = sms * each;
  return status;
}

WARPRAIL_NV_HOST int nvshmemx_collective_launch_query_gridsize(const void* kernel, dim3 block,
                                                               void** args, size_t shared,
                                                               int* blocks) {
  (void)args;
  if (!warprail_check_host(__func__, (uintptr_t)blocks, "gridsize")) {
    return NVSHMEMX_ERROR_INVALID_VALUE;
  }
  return warprail_nv_resident_blocks(kernel, block, shared, blocks) == cudaSuccess
             ? NVSHMEMX_SUCCESS
             : NVSHMEMX_ERROR_INTERNAL;
}

/* A grid of no blocks stands for the largest. A refusal is a failure: the other PEs' kernels would
   wait for this one. */
WARPRAIL_NV_HOST int nvshmemx_collective_launch(const void* kernel, dim3 grid, dim3 block,
                                                void** args, size_t shared, cudaStream_t stream) {
  const int code = warprail_open(__func__);
  if (code != 0) return warprail_nv_status(code);
  int max_blocks = 0;
  cudaError_t status = warprail_nv_resident_blocks(kernel, block, shared, &max_blocks);
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) {
    grid.x = (unsigned)max_blocks;
    grid.y = grid.z = 1;
  }
  const unsigned long long blocks = 1ull * grid.x * grid.y * grid.z;
  const unsigned threads = block.x * block.y * block.z;
  struct cudaFuncAttributes needs;
  memset(&needs, 0, sizeof needs);
  if (status == cudaSuccess && max_blocks == 0) status = cudaFuncGetAttributes(&needs, kernel);
  if (status == cudaSuccess && max_blocks == 0) {
    warprail_fail(__func__, WARPRAIL_OUT_OF_RANGE,
                  "a block of %u threads with %d registers each and %zu bytes of shared memory "
                  "does not fit the GPU; "
                  "__launch_bounds__ or -maxrregcount lowers the registers",
                  threads, needs.numRegs, shared + needs.sharedSizeBytes);
  } else if (status == cudaSuccess && blocks > (unsigned)max_blocks) {
    warprail_fail(__func__, WARPRAIL_OUT_OF_RANGE,
                  "the grid has %llu blocks, and the GPU runs at most %d of them at once", blocks,
                  max_blocks);
  } else {
    if (status == cudaSuccess)
      status = cudaLaunchCooperativeKernel(kernel, grid, block, args, shared, stream);
    if (status == cudaSuccess) return NVSHMEMX_SUCCESS;
    warprail_fail(__func__, WARPRAIL_FAILED, "%s", cudaGetErrorString(status));
  }
  return NVSHMEMX_ERROR_COLLECTIVE_LAUNCH_FAILED;
}

#endif
