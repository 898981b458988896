// Kernels whose threads contend. Those without launch bounds are launched with 1024 threads, and
// so show that the calls leave room for that.
#include <warprail/shmem.cuh>

namespace crowd {

__device__ inline unsigned thread() { return blockIdx.x * blockDim.x + threadIdx.x; }

}  // namespace crowd

// Takes all but three response cells, for good.
extern "C" __global__ void hog_cells(warprail::Context ctx) {
  warprail_u64* leases = warprail::detail::directory(ctx.ring)->leases;
  for (int i = 3; i < WARPRAIL_RESPONSE_CELLS; ++i) leases[i] |= 1;
}

// Each round adds 1 to the low half of word and keeps what was there. It adds 3 to the high half.
extern "C" __global__ void contend(warprail::Context ctx, warprail_u64* word, int pe,
                                   unsigned rounds, unsigned* olds) {
  for (unsigned i = 0; i < rounds; ++i) {
    olds[crowd::thread() * rounds + i] =
        static_cast<unsigned>(shmem_atomic_fetch_inc(ctx, word, pe));
    shmem_atomic_add(ctx, word, 1ull << 32, pe);
    shmem_signal_add(ctx, word, 2ull << 32, pe);
  }
}

// Each thread takes a number from PE 0's word. A warp's lanes set out at different times, and the
// odd ones make another call first.
extern "C" __global__ void diverge(warprail::Context ctx, warprail_u64* word, unsigned* olds) {
  const unsigned me = crowd::thread();
  for (unsigned i = 0; i < me % 4; ++i) warprail::detail::sleep_ns(1000);
  if (me % 2 != 0 && shmem_g(ctx, word, 0) >= gridDim.x * blockDim.x) return;
  olds[me] = static_cast<unsigned>(shmem_atomic_fetch_inc(ctx, word, 0));
}

// Adds 1 to pe's count in each round, with no protection but the lock. Odd rounds only try it.
extern "C" __global__ void __launch_bounds__(64)
    take_turns(warprail::Context ctx, long* lock, int* count, int pe, unsigned rounds,
               unsigned* taken) {
  for (unsigned i = 0; i < rounds; ++i) {
    if ((i % 2 == 0 ? shmem_set_lock(ctx, lock) : shmem_test_lock(ctx, lock)) != 0) continue;
    shmem_int_p(ctx, count, shmem_int_g(ctx, count, pe) + 1, pe);
    ++taken[crowd::thread()];
    if (shmem_clear_lock(ctx, lock) != WARPRAIL_OK) return;
  }
}

// Block 0 keeps putting words of equal bytes, and the others keep getting them. Both use memory of
// their own at every alignment. torn is set for a word whose bytes differ.
extern "C" __global__ void __launch_bounds__(1024, 1)
    flicker(warprail::Context ctx, unsigned char* words, int pe, unsigned rounds, unsigned* torn) {
  constexpr unsigned kBytes = 1208;
  __shared__ unsigned char room[kBytes + 16];
  for (unsigned round = 0; round < rounds; ++round) {
    unsigned char* mine = room + round % 16;
    for (unsigned i = threadIdx.x; i < kBytes; i += blockDim.x)
      mine[i] = static_cast<unsigned char>(round);
#ifdef __CUDACC__
    if (blockIdx.x == 0) shmem_putmem_block(ctx, words, mine, kBytes, pe);
    if (blockIdx.x != 0) shmem_getmem_block(ctx, mine, words, kBytes, pe);
#else
    if (blockIdx.x == 0) shmem_putmem(ctx, words, mine, kBytes, pe);
    if (blockIdx.x != 0) shmem_getmem(ctx, mine, words, kBytes, pe);
#endif
    for (unsigned i = threadIdx.x; i < kBytes; i += blockDim.x) {
      if (mine[i] != mine[i & ~7u]) *torn = 1;
    }
    __syncthreads();
  }
}

// Polls with g alone until pe's word is 1, having said that it saw 0. seen gets the last value.
extern "C" __global__ void poll_by_g(warprail::Context ctx, const int* word, int pe,
                                     volatile warprail_u64* seen) {
  const warprail_u64 start = warprail::detail::now_ns();
  int value = 0;
  while ((value = shmem_g(ctx, word, pe)) == 0 && warprail::detail::now_ns() - start < 10000000000)
    seen[0] = 1;
  seen[1] = value;
}

// The lanes of a warp go eight ways at once, some of which wait for others' slots in the ring. word
// counts the adds.
extern "C" __global__ void __launch_bounds__(1024, 1)
    wander(warprail::Context ctx, warprail_u64* word, unsigned* adds) {
  unsigned dice = crowd::thread() * 2654435761u;
  for (int i = 0; i < 3; ++i, dice = dice * 1664525 + 1013904223) {
    const unsigned way = dice >> 28 & 7;
    if (way == 0) shmem_g(ctx, word, 0);
    if (way == 1) shmem_atomic_fetch_inc(ctx, word, 0);
    if (way == 2) shmem_atomic_inc(ctx, word, 0);
    if (way == 3) shmem_quiet(ctx);
    if (way == 4) shmem_p(ctx, word + 1, 1ull, 0);
    if (way > 4) warprail::detail::sleep_ns(dice & 4095);
    adds[crowd::thread()] += way == 1 || way == 2;
  }
}

// Overwrites, by shmem.cuh, words that it has just stored by the ring.
extern "C" __global__ void overwrite(warprail::Context ctx, warprail_u64* words, int count) {
  using namespace warprail;
  for (int i = 0; i < count; ++i) {
    const Address to = device_address(reinterpret_cast<Address>(words + i) - ctx.device_heap.base);
    push(ctx.ring, {store_command<8>(0, to, 1), fence_command()});
    shmem_p(ctx, words + i, 2ull, 0);
  }
}
