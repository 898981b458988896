// Follows bulk.cu. Each block waits until a put's source may be reused, before its next put.
extern "C" __global__ void __launch_bounds__(1024, 1)
    put_blocking(Outcome* out, u64 count, Context ctx, int peer, char* data, u64 size, bool split) {
  in_blocks(out, count, ctx, data, size, split,
            [&](char* at, u64 bytes) { return shmem_putmem_block(ctx, at, at, bytes, peer); });
}
