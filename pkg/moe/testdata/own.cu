// A caller's own kernel, with another size of block, which takes any halves and checks nothing
// first.
#include <warprail/moe.cuh>

constexpr int kOwnThreads = warprail::moe::detail::kLanes == 1 ? 1 : 160;

extern "C" __global__ void __launch_bounds__(kOwnThreads)
    own(warprail::moe::Exchange x, int half, void* rows, void* choices, int count, int* statuses) {
  using namespace warprail::moe;
  __shared__ Scratch<kOwnThreads> scratch;
  const int status = half == 0 ? dispatch_send(x, scratch, rows, static_cast<int*>(choices), count)
                     : half == 1 ? dispatch_receive(x, scratch)
                     : half == 2
                         ? combine_send(x, scratch)
                         : combine_receive(x, scratch, rows, static_cast<float*>(choices), count);
  if (blockIdx.x == 0 && threadIdx.x == 0) statuses[half] = status;
}

// Makes a call that fails, by naming no PE.
extern "C" __global__ void misdirect(warprail::moe::Exchange x) { shmem_p(x.ctx, x.counts, 0, -1); }
