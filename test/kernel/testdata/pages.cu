// Paged puts. On a GPU a block of 32 threads uses a warp's scope, and any other its own.
#include <warprail/shmem.cuh>

using u64 = warprail_u64;

// Each block sends its run of the lists, and adds 1 to word. If `spoiled` is not 0, a blocking
// call's pages of the source are then overwritten. status has a word for each block.
extern "C" __global__ void __launch_bounds__(1024, 1)
    send_pages(warprail::Context ctx, unsigned char* dest, unsigned char* source, u64 length,
               const int* to, const int* from, u64 count, u64* word, int pe, int spoiled,
               u64* status) {
  const u64 first = count * blockIdx.x / gridDim.x, end = count * (blockIdx.x + 1) / gridDim.x;
#define SEND(SUFFIX)                                                                               \
  shmem_put_pages_signal##SUFFIX(ctx, dest, source, length, to + first, from + first, end - first, \
                                 word, 1, SHMEM_SIGNAL_ADD, pe)
#ifdef __CUDACC__  // each form takes seconds to compile
  status[blockIdx.x] = blockDim.x == 32 ? SEND(_nbi_warp) : SEND(_block);
  if (blockDim.x == 32) return;
#else
  status[blockIdx.x] = spoiled == 0 ? SEND(_nbi) : SEND();
#endif
  if (spoiled == 0) return;
  for (u64 i = first; i < end; ++i) {
    for (u64 k = threadIdx.x; k < length; k += blockDim.x) source[from[i] * length + k] = 0xee;
  }
}

// Swaps pages 0 and 1 of two words each, from the stack and by lists there, with no signal.
extern "C" __global__ void swap_pages(warprail::Context ctx, u64* dest, int pe) {
  const u64 source[] = {1, 2, 3, 4}, to[] = {1, 0}, from[] = {0, 1};
  shmem_put_pages(ctx, dest, source, 2, to, from, 2, pe);
}

extern "C" __global__ void copy_bytes(unsigned char* to, const unsigned char* from, u64 bytes) {
  for (u64 i = threadIdx.x; i < bytes; i += blockDim.x) to[i] = from[i];
}

// Holds its SM until word is set.
extern "C" __global__ void __launch_bounds__(1024, 2)
    await_pages(warprail::Context ctx, u64* word, volatile u64* running) {
  if (threadIdx.x == 0) {
    *running = 1;
    shmem_signal_wait_until(ctx, word, SHMEM_CMP_EQ, 1);
  }
  __syncthreads();
}
