// An NVSHMEM program that checks itself on 2 or 4 PEs, or with an argument fails in that way.
#include <unistd.h>

#include <string>

#include "check.h"

namespace {

struct Box {
  int source[COUNT], dest[COUNT * MOST_PES];
  half small;
  uint64_t signal;
};

// The team is the PEs in reverse.
__global__ void collectives(Box* box, nvshmem_team_t team) {
  const int i = threadIdx.x, last = PES - 1;
  CHECK(nvshmem_team_my_pe(team) == last - ME && nvshmem_team_n_pes(NVSHMEMX_TEAM_NODE) == PES);
  CHECK(nvshmem_team_translate_pe(team, 0, NVSHMEM_TEAM_WORLD) == last);
  CHECK(nvshmem_team_my_pe(NVSHMEM_TEAM_INVALID) == -1);
  box->source[i] = VALUE(ME, i);
  CHECK(nvshmemx_int_broadcast_block(team, box->dest, box->source, COUNT, 0) == 0);
  CHECK(box->dest[i] == VALUE(last, i));
  __syncthreads();
  if (i >= 32) return;
  CHECK(nvshmemx_fcollectmem_warp(team, box->dest, box->source, sizeof(int)) == 0);
  CHECK(box->dest[i % PES] == VALUE(last - i % PES, 0));
  __syncwarp();
  if (i > 0) return;
  CHECK(nvshmem_int_alltoall(NVSHMEMX_TEAM_NODE, box->dest, box->source, 1) == 0);
  CHECK(box->dest[last] == VALUE(last, ME));
  box->small = __float2half(ME + 1);
  CHECK(nvshmem_half_sum_reduce(team, &box->small, &box->small, 1) == 0);
  CHECK(__half2float(box->small) == PES * (PES + 1) / 2);
}

__global__ void __launch_bounds__(1024) scatter(Box* box, nvshmem_team_t team) {
  CHECK(nvshmemx_int_max_reducescatter_block(NVSHMEM_TEAM_WORLD, box->dest, box->source, 2) == 0);
  CHECK(box->dest[1] == VALUE(PES - 1, 2 * ME + 1));
  CHECK(nvshmemx_team_sync_block(team) == 0);
}

__global__ void await(uint64_t* signal) { nvshmem_signal_wait_until(signal, NVSHMEM_CMP_NE, 0); }

__global__ void count_blocks(int* blocks) {
  if (threadIdx.x == 0) atomicAdd(blocks, 1);
}

__global__ void put_to(int* word, int pe) { nvshmem_int_p(word, 1, pe); }

__global__ void relay(uint64_t* signal, int op) {
  if (op == NVSHMEM_SIGNAL_SET) nvshmem_signal_wait_until(signal, NVSHMEM_CMP_NE, 0);
  nvshmemx_signal_op(signal, 1, op, 0);
}

// PE 1's kernel fails, which must end the job before either PE takes it for a success.
void fail_to_relay(uint64_t* signal, int op) {
  if (ME == 1) {
    relay<<<1, 1>>>(signal, op);
    cudaDeviceSynchronize();
  } else {
    for (int i = 0; i < 3000 && nvshmem_signal_fetch(signal) == 0; ++i) usleep(10000);
  }
  printf("PE %d went on\n", ME);
  fflush(stdout);
}

__global__ void leave(int status) { nvshmem_global_exit(status); }

void check_collectives(Box* box) {
  // A split does not wait for the kernel that is running. Loading a kernel would, so it comes
  // first.
  nvshmem_team_t team;
  cudaFuncAttributes attributes;
  CHECK(cudaFuncGetAttributes(&attributes, collectives) == cudaSuccess);
  await<<<1, 1>>>(&box->signal);
  CHECK(nvshmem_team_split_strided(NVSHMEM_TEAM_WORLD, PES - 1, -1, PES, nullptr, 0, &team) == 0);
  collectives<<<1, COUNT>>>(box, team);
  nvshmemx_signal_op(&box->signal, 1, NVSHMEM_SIGNAL_SET, NEXT);
  nvshmem_quiet();
  finish();

  void* args[] = {&box, &team};
  CHECK(nvshmemx_collective_launch((const void*)scatter, 1, 1024, args, 0, 0) == 0);
  finish();
  nvshmem_team_destroy(team);

  CHECK(nvshmem_half_max_reduce(NVSHMEM_TEAM_WORLD, &box->small, &box->small, 1) == 0);
  CHECK(__half2float(nvshmem_half_g(&box->small, ME)) == PES * (PES + 1) / 2);
}

// With `more` it asks for that many blocks beyond the most.
void check_launch(int more) {
  int *blocks = static_cast<int*>(nvshmem_calloc(1, sizeof(int))), most = 0;
  const void* kernel = (const void*)count_blocks;
  void* args[] = {&blocks};
  CHECK(nvshmemx_collective_launch_query_gridsize(kernel, 256, args, 0, &most) == 0 && most > 0);
  CHECK(nvshmemx_collective_launch(kernel, more ? most + more : 0, 256, args, 0, 0) == 0);
  finish();
  CHECK(nvshmem_int_g(blocks, ME) == most);
  nvshmem_free(blocks);
}

}  // namespace

int main(int argc, char** argv) {
  const std::string fault = argc > 1 ? argv[1] : "";
  if (fault == "early") put_to<<<1, 1>>>(nullptr, 0), finish();
  nvshmem_init();
  int gpus = 0;
  CHECK(PES <= MOST_PES && cudaGetDeviceCount(&gpus) == cudaSuccess);
  CHECK(cudaSetDevice(nvshmem_team_my_pe(NVSHMEMX_TEAM_NODE) % gpus) == cudaSuccess);
  Box* box = static_cast<Box*>(nvshmem_calloc(1, sizeof *box));
  if (fault == "") {
    check_host();
    check_kernels();
    check_collectives(box);
    check_launch(0);
    printf("PE %d passed\n", ME);
  }
  if (fault == "grid") check_launch(1);
  if (fault == "timeout") fail_to_relay(&box->signal, NVSHMEM_SIGNAL_SET);
  if (fault == "no-op") fail_to_relay(&box->signal, 0);
  if (fault == "host-exit" && ME == 1) nvshmem_global_exit(7);
  if (fault == "kernel-exit" && ME == 1) leave<<<1, 1>>>(7);
  if (fault == "no-pe" && ME == 1) put_to<<<1, 1>>>(box->dest, 99);
  finish();
  nvshmem_barrier_all();
  nvshmem_finalize();
  if (fault == "late") put_to<<<1, 1>>>(nullptr, 0), finish();
}
