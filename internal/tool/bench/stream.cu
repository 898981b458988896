// Follows kernels.cu, for the stream benchmark. One block runs each kernel.

// The same as `advance` in stream.go.
__device__ __forceinline__ void advance(u64* sendbuf, const u64* recvbuf, u64 words, u64 key) {
  for (u64 i = threadIdx.x; i < words; i += blockDim.x) sendbuf[i] = word(key, recvbuf[i]);
}

extern "C" __global__ void compute(u64* sendbuf, const u64* recvbuf, u64 words, u64 key) {
  advance(sendbuf, recvbuf, words, key);
}

extern "C" __global__ void __launch_bounds__(1024, 1)
    compute_and_exchange(Outcome* out, Context ctx, int peer, bool leads, u64 count, u64* sendbuf,
                         u64* recvbuf, u64 words, u64 key, u64* signal) {
  const auto arrives = [&](u64 round) {
    const bool failed =
        threadIdx.x == 0 && shmem_signal_wait_until(ctx, signal, SHMEM_CMP_EQ, round) != round;
    return __syncthreads_or(failed) ? WARPRAIL_FAILED : WARPRAIL_OK;
  };
  Status status = WARPRAIL_OK;
  start(out);
  for (u64 round = 1; round <= count && status == WARPRAIL_OK; ++round) {
    if (!leads && (status = arrives(round)) != WARPRAIL_OK) break;
    advance(sendbuf, recvbuf, words, key);
    __syncthreads();
    status = shmem_putmem_signal_nbi_block(ctx, recvbuf, sendbuf, 8 * words, signal, round,
                                           SHMEM_SIGNAL_SET, peer);
    if (leads && status == WARPRAIL_OK) status = arrives(round);
  }
  if (last_to_finish(out, status)) stop(out, status);
}
