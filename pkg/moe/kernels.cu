// The kernels behind Exchange's methods.
#include <warprail/moe.cuh>

constexpr int kThreads = warprail::moe::detail::kLanes == 1 ? 1 : 512;

using namespace warprail::moe;

// Bit 0 of `halves` asks for the send, and bit 1 for the receive.

extern "C" __global__ void __launch_bounds__(kThreads, 1)
    dispatch(const __grid_constant__ Exchange x, int halves, const void* tokens, const int* experts,
             int count) {
  __shared__ Scratch<kThreads> scratch;
  if (halves & 1) dispatch_send(x, scratch, tokens, experts, count);
  if (halves & 2) dispatch_receive(x, scratch);
}

extern "C" __global__ void __launch_bounds__(kThreads, 1)
    combine(const __grid_constant__ Exchange x, int halves, void* sums, const float* weights,
            int count) {
  __shared__ Scratch<kThreads> scratch;
  if (halves & 1) combine_send(x, scratch);
  if (halves & 2) combine_receive(x, scratch, sums, weights, count);
}
