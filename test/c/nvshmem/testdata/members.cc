// A class that is declared ahead of the headers, with members named like CUDA's calls.
struct Allocator {
  int cudaFree(void*) { return 1; }
  int cudaFreeHost(void*) { return 2; }
  int cudaMemcpy() { return 3; }
  int cudaMemcpyAsync() { return 4; }
  int cudaMemcpyToSymbol, cudaMemcpyFromSymbol, cudaDeviceReset;
};

#include <nvshmem.h>
#include <nvshmemx.h>

#ifndef WARPRAIL_NV_CUDA
#error "CUDA's headers must be in reach"
#endif

int use(Allocator a) {
  return a.cudaFree(nullptr) + a.cudaFreeHost(nullptr) + a.cudaMemcpy() + a.cudaMemcpyAsync() +
         a.cudaMemcpyToSymbol + a.cudaMemcpyFromSymbol + a.cudaDeviceReset;
}
