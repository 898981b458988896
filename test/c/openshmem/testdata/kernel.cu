// The host's calls and the kernels' under the same names. HOST_FIRST sets the order of the headers.
#ifdef HOST_FIRST
#include <shmemx.h>
#endif
#include <warprail/collectives.cuh>
#include <warprail/shmem.cuh>

#include "check.h"

__global__ void shift(warprail::Context ctx, warprail::Team team, int* box) {
  const int me = shmem_my_pe(ctx);
  shmem_p(ctx, box, me + 1, (me + 1) % shmem_n_pes(ctx));
  shmem_barrier(ctx, team);
  shmem_int_sum_reduce(ctx, team, box + 1, box, 1);
}

int main() {
  shmem_init();
  const int me = shmem_my_pe(), n = shmem_n_pes();
  int* box = static_cast<int*>(shmemx_malloc_device(2 * sizeof(int)));
  void* aligned = shmemx_align_device(4096, 1);
  CHECK(box != nullptr && aligned != nullptr && reinterpret_cast<uintptr_t>(aligned) % 4096 == 0);
  shmem_team_t backwards;
  warprail_context context;
  warprail_team team;
  CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, n - 1, -1, n, nullptr, 0, &backwards) == 0);
  CHECK(shmemx_kernel_context(&context) == 0 && shmemx_kernel_team(backwards, &team) == 0);
  CHECK(team.rank == n - 1 - me);

  void* buffer;
  CHECK(cudaMalloc(&buffer, 4096) == cudaSuccess);
  CHECK(shmemx_register(buffer, 4096) == 0 && shmemx_unregister(buffer) == 0);
  CHECK(shmemx_unregister(buffer) != 0);

  shift<<<1, 1>>>(context, team, box);
  CHECK(cudaDeviceSynchronize() == cudaSuccess);
  shmem_barrier_all();
  CHECK(shmem_g(box, (me + 1) % n) == me + 1 && shmem_g(box + 1, me) == n * (n + 1) / 2);
  shmem_free(aligned);
  shmem_free(box);
  shmem_finalize();
  puts("passed");
}
