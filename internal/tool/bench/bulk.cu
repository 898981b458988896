// Follows kernels.cu: runs of bytes, and their patterns.

extern "C" __global__ void fill(Outcome*, unsigned char* data, u64 bytes, u64 seed, u64 flip) {
  for (u64 i = thread_index(); i < bytes / 8; i += thread_count()) {
    reinterpret_cast<u64*>(data)[i] = word(seed, i) ^ flip;
  }
  if (const u64 i = thread_index(); i < bytes % 8) {
    data[bytes / 8 * 8 + i] = static_cast<unsigned char>((word(seed, bytes / 8) ^ flip) >> 8 * i);
  }
}

extern "C" __global__ void check(Outcome* out, const unsigned char* data, u64 bytes, u64 seed) {
  u64 wrong = 0;
  for (u64 i = thread_index(); i < bytes / 8; i += thread_count()) {
    wrong += reinterpret_cast<const u64*>(data)[i] != word(seed, i);
  }
  if (const u64 i = thread_index(); i < bytes % 8) {
    wrong += data[bytes / 8 * 8 + i] != static_cast<unsigned char>(word(seed, bytes / 8) >> 8 * i);
  }
  if (wrong != 0) atomicAdd(&out->wrong, wrong);
}

// Holds its stream for longer than the host takes to queue a copy between two events.
extern "C" __global__ void pause() {
  for (const u64 since = now_ns(); now_ns() - since < 200000;) continue;
}

// Calls move(place, bytes) for this block's part of count operations: whole ones, or if the blocks
// split them, its share of each.
template <class Move>
__device__ __forceinline__ void in_blocks(Outcome* out, u64 count, const Context& ctx, char* data,
                                          u64 size, bool split, Move move) {
  const u64 share = split ? ((size + gridDim.x - 1) / gridDim.x + 255) & ~u64{255} : size;
  const u64 from = split ? min(share * blockIdx.x, size) : 0, bytes = min(share, size - from);
  Status status = WARPRAIL_OK;
  start(out);
  for (u64 i = split ? 0 : blockIdx.x; i < count && bytes != 0 && status == WARPRAIL_OK;
       i += split ? 1 : gridDim.x) {
    status = move(data + i * size + from, bytes);
  }
  if (last_to_finish(out, status)) stop(out, shmem_quiet(ctx));
}

extern "C" __global__ void __launch_bounds__(1024, 1)
    put(Outcome* out, u64 count, Context ctx, int peer, char* data, u64 size, bool split) {
  in_blocks(out, count, ctx, data, size, split,
            [&](char* at, u64 bytes) { return shmem_putmem_nbi_block(ctx, at, at, bytes, peer); });
}

extern "C" __global__ void __launch_bounds__(1024, 1)
    get(Outcome* out, u64 count, Context ctx, int peer, char* data, u64 size, bool split) {
  in_blocks(out, count, ctx, data, size, split,
            [&](char* at, u64 bytes) { return shmem_getmem_nbi_block(ctx, at, at, bytes, peer); });
}

// One of `threads` threads' part in a copy of whole units, with four loads in flight.
template <class Unit>
__device__ __forceinline__ void copy_units(void* to, const void* from, u64 units, u64 thread,
                                           u64 threads) {
  Unit* dst = static_cast<Unit*>(to);
  const Unit* src = static_cast<const Unit*>(from);
  u64 i = thread;
  for (; i + 3 * threads < units; i += 4 * threads) {
    const Unit a = src[i], b = src[i + threads], c = src[i + 2 * threads], d = src[i + 3 * threads];
    dst[i] = a, dst[i + threads] = b, dst[i + 2 * threads] = c, dst[i + 3 * threads] = d;
  }
  for (; i < units; i += threads) dst[i] = src[i];
}

// dst and src lie equally far from a multiple of 16.
__device__ __forceinline__ void copy_bytes(unsigned char* dst, const unsigned char* src, u64 bytes,
                                           u64 thread, u64 threads) {
  const u64 head = min(-reinterpret_cast<u64>(dst) % 16, bytes), tail = (bytes - head) % 16;
  copy_units<unsigned char>(dst, src, head, thread, threads);
  copy_units<uint4>(dst + head, src + head, (bytes - head) / 16, thread, threads);
  copy_units<unsigned char>(dst + bytes - tail, src + bytes - tail, tail, thread, threads);
}

extern "C" __global__ void __launch_bounds__(1024, 1)
    plain_copy(Outcome* out, unsigned char* dst, const unsigned char* src, u64 bytes) {
  start(out);
  copy_bytes(dst, src, bytes, thread_index(), thread_count());
  if (last_to_finish(out, WARPRAIL_OK)) stop(out, WARPRAIL_OK);
}
