// The host's calls on device memory, beside the CUDA runtime.
#include <warprail/shmem.cuh>

#include "check.h"

constexpr int kCount = 100000;
static long here[kCount], global[kCount];

static void fetch(const long* device, int n = kCount) {
  CHECK(cudaMemcpy(here, device, n * sizeof(long), cudaMemcpyDefault) == cudaSuccess);
}

__global__ void stray(warprail::Context ctx, long* word) { shmem_long_p(ctx, word, 1, 99); }

int main(int count, char**) {
  long* own;
  CHECK(cudaMalloc(&own, sizeof here) == cudaSuccess);
  shmem_init();
  const long me = shmem_my_pe(), last = (me + shmem_n_pes() - 1) % shmem_n_pes();
  long* heap = (long*)shmemx_align_device(4096, sizeof here);
  uint64_t* flag = (uint64_t*)shmemx_malloc_device(8);
  CHECK((uintptr_t)heap % 4096 == 0);
  if (count > 1) {  // a kernel's error ends the job, though no call follows
    warprail_context ctx;
    shmemx_kernel_context(&ctx);
    if (me == 1) stray<<<1, 1>>>(ctx, heap);
    sleep(30);
  }

  for (long i = 0; i < kCount; i++) here[i] = me * kCount + i;
  CHECK(cudaMemcpy(own, here, sizeof here, cudaMemcpyDefault) == cudaSuccess);
  CHECK(cudaDeviceSynchronize() == cudaSuccess);
  shmem_long_put_signal(heap, own, kCount, flag, 1, SHMEM_SIGNAL_ADD, next_pe());
  CHECK(shmem_signal_wait_until(flag, SHMEM_CMP_EQ, 1) == 1);
  fetch(heap);
  for (long i = 0; i < kCount; i++) CHECK(here[i] == last * kCount + i);
  shmem_long_put(global, heap, kCount, next_pe());
  shmem_barrier_all();
  CHECK(shmem_long_g(global + 5, next_pe()) == last * kCount + 5);

  shmem_long_iget(own, heap, 2, 3, 10, next_pe());
  fetch(own, 20);
  for (long i = 0; i < 10; i++) CHECK(here[2 * i] == me * kCount + 3 * i);
  shmem_barrier_all();
  shmem_long_p(heap, 7, next_pe());
  shmem_fence();
  CHECK(shmem_long_atomic_fetch_add(heap, 1, next_pe()) == 7);
  shmem_barrier_all();
  heap = (long*)shmem_realloc(heap, 2 * sizeof here);
  CHECK(shmem_long_sum_reduce(SHMEM_TEAM_WORLD, heap + kCount, heap, 1) == 0);
  CHECK(shmem_long_broadcast(SHMEM_TEAM_WORLD, heap + kCount + 1, heap + 9, 1, 1) == 0);
  fetch(heap + kCount, 2);
  CHECK(here[0] == 8 * shmem_n_pes() && here[1] == 9);
  return 0;  // without shmem_finalize
}
