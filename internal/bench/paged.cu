// Follows bulk.cu. Each block sends its run of the lists, and adds 1 to the signal.
extern "C" __global__ void __launch_bounds__(1024, 1)
    put_pages(Outcome* out, u64 count, Context ctx, int peer, char* data, u64 size,
              const int* lists, u64* signal) {
  const u64 first = count * blockIdx.x / gridDim.x, end = count * (blockIdx.x + 1) / gridDim.x;
  start(out);
  const Status status =
      shmem_put_pages_signal_nbi_block(ctx, data, data, size, lists + first, lists + count + first,
                                       end - first, signal, 1, SHMEM_SIGNAL_ADD, peer);
  if (last_to_finish(out, status)) stop(out, shmem_quiet(ctx));
}
