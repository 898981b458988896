// Kernels' one-sided calls. No kernel of this file is launched from another.
#include "check.h"

namespace {

struct Box {
  long source[COUNT], by_thread[COUNT], by_warp[COUNT], by_block[COUNT], strided[2 * COUNT];
  uint64_t signal;
  unsigned long long count;
  half small;
  nv_bfloat16 brain;
  float real, sum;
  int word, flags[MOST_PES];
  int crowd[1024], copied[1024];
};

__global__ void put_all(Box* box) {
  const int i = threadIdx.x;
  box->source[i] = VALUE(ME, i);
  __syncthreads();
  if (i == 0) {
    nvshmem_half_p(&box->small, __float2half(ME + 0.5f), NEXT);
    nvshmem_long_put(box->by_thread, box->source, COUNT, NEXT);
    nvshmem_fence();
    nvshmemx_signal_op(&box->signal, 1, NVSHMEM_SIGNAL_ADD, NEXT);
  }
  if (i / 32 == 1) nvshmemx_put64_nbi_warp(box->by_warp, box->source, COUNT, NEXT);
  nvshmemx_long_iput_block(box->strided, box->source, 2, 1, COUNT, NEXT);
  nvshmemx_putmem_signal_block(box->by_block, box->source, sizeof box->source, &box->signal, 2,
                               NVSHMEM_SIGNAL_ADD, NEXT);
  CHECK(nvshmem_signal_wait_until(&box->signal, NVSHMEM_CMP_GE, 3) == 3);
  CHECK(box->by_thread[i] == VALUE(PREVIOUS, i) && box->by_block[i] == VALUE(PREVIOUS, i));
  CHECK(__half2float(box->small) == PREVIOUS + 0.5f);
  box->brain = __float2bfloat16(ME);
}

// The host's barrier has completed what the kernel before left unfinished.
__global__ void get_all(Box* box) {
  const int i = threadIdx.x;
  __shared__ long got[COUNT];
  CHECK(box->by_warp[i] == VALUE(PREVIOUS, i) && box->strided[2 * i] == VALUE(PREVIOUS, i));
  CHECK(__bfloat162float(nvshmem_bfloat16_g(&box->brain, NEXT)) == NEXT);
  nvshmemx_long_get_nbi_block(got, box->source, COUNT, NEXT);
  if (i == 0) nvshmem_quiet();
  __syncthreads();
  CHECK(got[i] == VALUE(NEXT, i));
  const long* mapped = static_cast<long*>(nvshmem_ptr(box->source, NEXT));
  CHECK(mapped ? mapped[i] == VALUE(NEXT, i) : nvshmem_team_n_pes(NVSHMEM_TEAM_SHARED) == 1);
  CHECK(nvshmem_ptr(box, ME) == box && nvshmem_signal_fetch(&box->signal) == 3);
}

__global__ void atomics(Box* box) {
  CHECK(nvshmem_int_atomic_compare_swap(&box->word, 0, 12, NEXT) == 0);
  CHECK(nvshmem_int32_atomic_fetch_xor(&box->word, 5, NEXT) == 12);
  CHECK(nvshmem_int_atomic_fetch(&box->word, NEXT) == 9);
  nvshmemx_half_atomic_add(&box->small, __float2half(2), NEXT);
  nvshmemx_float_atomic_add(&box->sum, 0.25f, NEXT);
  nvshmem_fence();
  CHECK(__half2float(nvshmemx_half_atomic_fetch_add(&box->small, __float2half(1), NEXT)) ==
        ME + 2.5f);
  CHECK(nvshmemx_float_atomic_fetch_add(&box->sum, 1, NEXT) == 0.25f);
#pragma unroll 1
  for (int pe = 0; pe < PES; ++pe) {
    nvshmem_float_atomic_set(&box->real, 1.5f, pe);
    nvshmem_ulonglong_atomic_inc(&box->count, pe);
    nvshmem_fence();
    nvshmem_int_atomic_add(&box->flags[ME], -1 - ME, pe);
  }
  const int wanted[MOST_PES] = {-1, -2, -3, -4}, skip[MOST_PES] = {1};
  size_t indices[MOST_PES];
  nvshmem_int_wait_until_all_vector(box->flags, PES, nullptr, NVSHMEM_CMP_EQ, wanted);
  CHECK(nvshmem_ulonglong_test(&box->count, NVSHMEM_CMP_EQ, PES) && box->real == 1.5f);
  CHECK(nvshmem_int_test_any(box->flags, PES, nullptr, NVSHMEM_CMP_EQ, -2) == 1);
  CHECK(nvshmem_int_test_some(box->flags, PES, indices, skip, NVSHMEM_CMP_GE, -2) == 1);
  CHECK(indices[0] == 1);
  // Literals mean what they do to NVSHMEM, beside the other values of shmem.cuh's own calls.
  CHECK(nvshmem_int_test(box->flags, 3, 0) && !nvshmem_int_test(box->flags, 5, 0));
  CHECK(shmem_test(warprail::nv::context(), box->flags, SHMEM_CMP_LE, 0));
}

}  // namespace

// These run 1,024 threads with no launch bounds.
extern "C" __global__ void crowd_p(Box* box) {
  nvshmem_int_p(box->crowd + threadIdx.x, VALUE(ME, threadIdx.x), NEXT);
  nvshmemx_barrier_all_block();
}

extern "C" __global__ void crowd_thread_barrier() {
  if (threadIdx.x == 0) nvshmem_barrier_all();
}

extern "C" __global__ void crowd_warp_barrier() {
  if (threadIdx.x < 32) nvshmemx_barrier_all_warp();
}

extern "C" __global__ void crowd_put(Box* box) {
  nvshmemx_int_put_signal_nbi_block(box->copied, box->crowd, 1024, &box->signal, 4,
                                    NVSHMEM_SIGNAL_SET, PREVIOUS);
  nvshmem_uint64_wait_until(&box->signal, NVSHMEM_CMP_EQ, 4);
  CHECK(box->copied[threadIdx.x] == VALUE(ME, static_cast<int>(threadIdx.x)));
  if (threadIdx.x == 0) nvshmem_quiet();
}

void check_kernels() {
  Box* box = static_cast<Box*>(nvshmem_calloc(1, sizeof *box));
  put_all<<<1, COUNT>>>(box);
  finish();
  nvshmem_barrier_all();
  get_all<<<1, COUNT>>>(box);
  atomics<<<1, 1>>>(box);
  crowd_p<<<1, 1024>>>(box);
  crowd_thread_barrier<<<1, 1024>>>();
  crowd_warp_barrier<<<1, 1024>>>();
  crowd_put<<<1, 1024>>>(box);
  finish();
  nvshmem_free(box);
}
