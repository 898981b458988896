// Mixture-of-experts dispatch and combine, for use inside kernels. Go's moe.Exchange makes the
// memory, and is the launch argument.
//
// A round is the four halves in the order below, on every PE. Each is called by all threads of the
// grid's first `x.blocks` blocks, with equal arguments; later blocks may call too, and return at
// once. Those blocks have kThreads threads in one dimension, and must all be on the GPU together.
// Halves may share a kernel. Where one's input is written, or its result read, by other blocks in
// that same kernel, put a grid-wide barrier between.
//
// Each returns the same status to a block's threads. WARPRAIL_OUT_OF_RANGE is a bad argument, which
// Go's Exchange reports; the round goes on without the tokens concerned. Any other is the PE's
// sticky error, after which the exchange does nothing more.
//
// Mapped PEs read each other's memory, and so a send half only prepares data and raises a flag. To
// any other PE it makes one put with a signal. No buffer needs a second copy: every PE hears from
// every other in both receive halves, and so none can be more than half a round ahead.
#ifndef WARPRAIL_MOE_CUH
#define WARPRAIL_MOE_CUH

#include <warprail/moe/combine.cuh>
#include <warprail/moe/dispatch.cuh>

namespace warprail {
namespace moe {

/// Offers `count` tokens of x.hidden BF16 values, each to the x.top_k experts in its row of
/// `experts`. -1 is no expert. `tokens` is aligned to 16 bytes. Both may change once every block
/// has returned.
template <int kThreads>
WARPRAIL_INLINE Status dispatch_send(const Exchange& x, Scratch<kThreads>& scratch,
                                     const void* tokens, const int* experts, int count) {
  detail::Half<kThreads> half(x, scratch, detail::kDispatchSend);
  return half.runs() ? detail::dispatch_send(half, tokens, experts, count) : half.status();
}

/// Waits for every PE's tokens, and fills x.tokens, x.scales, x.sources, x.counts and x.offsets.
template <int kThreads>
WARPRAIL_INLINE Status dispatch_receive(const Exchange& x, Scratch<kThreads>& scratch) {
  detail::Half<kThreads> half(x, scratch, detail::kDispatchReceive);
  return half.runs() ? detail::dispatch_receive(half) : half.status();
}

/// Offers x.outputs to the tokens' PEs. Leave it alone until the next dispatch_receive has
/// returned.
template <int kThreads>
WARPRAIL_INLINE Status combine_send(const Exchange& x, Scratch<kThreads>& scratch) {
  detail::Half<kThreads> half(x, scratch, detail::kCombineSend);
  return half.runs() ? detail::combine_send(half) : half.status();
}

/// Waits for every PE's outputs, and stores each token's weighted sum as BF16. `weights` is laid
/// out as `experts` was, `count` is dispatch_send's, and `sums` is aligned to 16 bytes.
template <int kThreads>
WARPRAIL_INLINE Status combine_receive(const Exchange& x, Scratch<kThreads>& scratch, void* sums,
                                       const float* weights, int count) {
  detail::Half<kThreads> half(x, scratch, detail::kCombineReceive);
  return half.runs() ? detail::combine_receive(half, sums, weights, count) : half.status();
}

}  // namespace moe
}  // namespace warprail

#endif
