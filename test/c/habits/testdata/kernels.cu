// The kernels that make NVSHMEM's calls.
#include <nvshmemx.h>

#include "kernels.h"

namespace {

constexpr int kThreads = 256;

__device__ int other_pe() { return 1 - nvshmem_my_pe(); }

__device__ void await(Signal signal) {
  if (threadIdx.x == 0) nvshmem_signal_wait_until(signal.word, NVSHMEM_CMP_EQ, signal.value);
  __syncthreads();
}

__global__ void __launch_bounds__(kThreads) send(Move put, Signal signal) {
  nvshmemx_uint64_put_signal_block(put.to, put.from, put.words, signal.word, signal.value,
                                   NVSHMEM_SIGNAL_SET, other_pe());
}

__global__ void __launch_bounds__(kThreads) await_and_copy(Signal signal, Move copy) {
  await(signal);
  for (size_t i = threadIdx.x; i < copy.words; i += blockDim.x) copy.to[i] = copy.from[i];
}

__global__ void __launch_bounds__(kThreads) await_and_put(Signal signal, Move put) {
  await(signal);
  nvshmemx_uint64_put_block(put.to, put.from, put.words, other_pe());
  if (threadIdx.x == 0) nvshmem_quiet();
}

__global__ void __launch_bounds__(kThreads) await_and_get(Signal signal, Move get) {
  await(signal);
  nvshmemx_uint64_get_block(get.to, get.from, get.words, other_pe());
}

__global__ void relay(Signal signal) {
  await(signal);
  nvshmemx_signal_op(signal.word, signal.value, NVSHMEM_SIGNAL_SET, other_pe());
}

}  // namespace

void launch_send(Move put, Signal signal, cudaStream_t stream) {
  send<<<1, kThreads, 0, stream>>>(put, signal);
  CUDA(cudaGetLastError());
}

void launch_await_and_copy(Signal signal, Move copy, cudaStream_t stream) {
  await_and_copy<<<1, kThreads, 0, stream>>>(signal, copy);
  CUDA(cudaGetLastError());
}

void launch_await_and_put(Signal signal, Move put, cudaStream_t stream) {
  await_and_put<<<1, kThreads, 0, stream>>>(signal, put);
  CUDA(cudaGetLastError());
}

void launch_await_and_get(Signal signal, Move get, cudaStream_t stream) {
  await_and_get<<<1, kThreads, 0, stream>>>(signal, get);
  CUDA(cudaGetLastError());
}

void launch_relay(Signal signal, cudaStream_t stream) {
  relay<<<1, 1, 0, stream>>>(signal);
  CUDA(cudaGetLastError());
}
