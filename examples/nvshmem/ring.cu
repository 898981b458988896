// Sums the PEs' ranks by passing them round a ring, in one kernel. It is plain NVSHMEM.
#include <nvshmem.h>
#include <nvshmemx.h>
#include <stdio.h>
#include <stdlib.h>

__global__ void ring(int* inbox, uint64_t* arrived, int* sum) {
  const int me = nvshmem_my_pe(), pes = nvshmem_n_pes();
  int rank = me;
  *sum = me;
  for (int step = 0; step + 1 < pes; ++step) {
    nvshmem_int_put_signal(inbox + step, &rank, 1, arrived, 1, NVSHMEM_SIGNAL_ADD, (me + 1) % pes);
    nvshmem_signal_wait_until(arrived, NVSHMEM_CMP_GT, step);
    rank = inbox[step];
    *sum += rank;
  }
}

static void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(status));
  nvshmem_global_exit(1);
}

int main() {
  nvshmem_init();
  const int pes = nvshmem_n_pes();
  int gpus = 0;
  check(cudaGetDeviceCount(&gpus));
  check(cudaSetDevice(nvshmem_team_my_pe(NVSHMEMX_TEAM_NODE) % gpus));

  int* inbox = static_cast<int*>(nvshmem_malloc(pes * sizeof(int)));
  uint64_t* arrived = static_cast<uint64_t*>(nvshmem_calloc(1, sizeof(uint64_t)));
  int* sum = static_cast<int*>(nvshmem_malloc(sizeof(int)));
  void* args[] = {&inbox, &arrived, &sum};
  if (nvshmemx_collective_launch((const void*)ring, 1, 1, args, 0, 0) != 0) nvshmem_global_exit(1);

  int result = 0;
  check(cudaMemcpy(&result, sum, sizeof result, cudaMemcpyDeviceToHost));
  printf("PE %d of %d: the ranks add up to %d\n", nvshmem_my_pe(), pes, result);

  nvshmem_free(sum);
  nvshmem_free(arrived);
  nvshmem_free(inbox);
  nvshmem_finalize();
  return result != pes * (pes - 1) / 2;
}
