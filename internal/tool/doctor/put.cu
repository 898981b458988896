#include <warprail/shmem.cuh>

namespace {

__device__ __forceinline__ unsigned long long nanoseconds() {
  unsigned long long now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now) : : "memory");
  return now;
}

}  // namespace

// One block puts source into each of the peer's slots, and completes each put before the next.
// outcome[0] becomes the first bad status, and outcome[1] the nanoseconds of the fastest put.
// It waits only for proxies, within the PE's timeout, and never for another kernel.
extern "C" __global__ void __launch_bounds__(512)
    put(warprail::Context ctx, char* slots, const char* source, unsigned long long bytes, int count,
        int peer, unsigned long long* outcome) {
  unsigned long long fastest = ~0ull;
  warprail::Status status = WARPRAIL_OK;
  for (int i = 0; i < count; ++i) {
    const unsigned long long began = nanoseconds();
    status = shmem_putmem_nbi_block(ctx, slots + i * bytes, source, bytes, peer);
    __syncthreads();
    if (threadIdx.x == 0 && status == WARPRAIL_OK) status = shmem_quiet(ctx);
    const unsigned long long took = nanoseconds() - began;
    if (took < fastest) fastest = took;
    if (__syncthreads_or(status != WARPRAIL_OK)) break;
  }
  if (threadIdx.x == 0) {
    outcome[0] = status;
    outcome[1] = fastest;
  }
}
