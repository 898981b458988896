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

// Compares each page that arrived with its source's part of the pattern.
extern "C" __global__ void __launch_bounds__(1024, 1)
    check_pages(Outcome* out, u64 count, const unsigned char* data, u64 size, const int* lists,
                u64 seed) {
  u64 wrong = 0;
  for (u64 page = blockIdx.x; page < count; page += gridDim.x) {
    const unsigned char* got = data + lists[page] * size;
    const u64 from = lists[count + page] * size;
    for (u64 i = threadIdx.x; i < size; i += blockDim.x) {
      const u64 at = from + i;
      wrong += got[i] != static_cast<unsigned char>(word(seed, at / 8) >> at % 8 * 8);
    }
  }
  if (wrong != 0) atomicAdd(&out->wrong, wrong);
}
