// The two halves of a combine. Include <warprail/moe.cuh>.
#ifndef WARPRAIL_MOE_COMBINE_CUH
#define WARPRAIL_MOE_COMBINE_CUH

#include <warprail/moe/dispatch.cuh>

namespace warprail {
namespace moe {
namespace detail {

/// The outputs for a PE that is not mapped are gathered in the order of its plan, and so take one
/// put.
template <int kThreads>
WARPRAIL_INLINE Status combine_send(const Half<kThreads>& half) {
  const Exchange& x = half.x;
  const u64 row_bytes = 2ull * x.hidden;
  const int vectors = x.hidden / 8, chunks = Chunk::in(vectors);
  const u64 items = x.networked ? static_cast<u64>(x.offsets[x.local_experts]) * chunks : 0;
  WARPRAIL_ROLLED
  for (u64 item = half.warp(); item < items; item += half.warps()) {
    const u64 row = item / chunks;
    const int source = x.sources[row] / x.max_tokens;
    if (mapped(x, source)) continue;
    Chunk(reinterpret_cast<unsigned char*>(x.outputs) + row * row_bytes, item % chunks, vectors)
        .store(x.work.outputs_out + source * x.work.outputs_stride +
               x.work.returns[row] * row_bytes);
  }
  return half.signal_peers([&](int pe) {
    const int* starts = Message(x, x.work.messages_in, pe).starts();
    return Transfer{x.work.outputs_in + starts[0] * row_bytes,
                    x.work.outputs_out + pe * x.work.outputs_stride,
                    (starts[x.local_experts] - starts[0]) * row_bytes};
  });
}

/// Sums 8 values of a token, in the order of its choices. `at` counts vectors in a row.
WARPRAIL_INLINE Vector sum(const Exchange& x, const unsigned char* const* outputs,
                           const int* routes, const float* weights, int at) {
  float sums[8] = {};
  WARPRAIL_ROLLED
  for (int first = 0; first < x.top_k; first += kDepth) {
    Vector held[kDepth];
    float by[kDepth];
    WARPRAIL_UNROLLED
    for (int k = 0; k < kDepth; ++k) {
      const int route = first + k < x.top_k ? routes[first + k] : kMasked;
      held[k] = {};
      by[k] = route == kRefused ? recast<float>(0x7fffffff) : 0;
      if (route < 0) continue;
      const unsigned char* row = outputs[route >> 16] + (route & 0xffff) * (2ull * x.hidden);
      held[k] = reinterpret_cast<const Vector*>(row)[at];
      by[k] = weights[first + k];
    }
    WARPRAIL_UNROLLED
    for (int k = 0; k < kDepth; ++k) {
      WARPRAIL_UNROLLED
      for (int i = 0; i < 4; ++i) {
        sums[2 * i] = fmaf(by[k], low_half(held[k].words[i]), sums[2 * i]);
        sums[2 * i + 1] = fmaf(by[k], high_half(held[k].words[i]), sums[2 * i + 1]);
      }
    }
  }
  return {{bf16_pair(sums[0], sums[1]), bf16_pair(sums[2], sums[3]), bf16_pair(sums[4], sums[5]),
           bf16_pair(sums[6], sums[7])}};
}

template <int kThreads>
WARPRAIL_INLINE Status combine_receive(const Half<kThreads>& half, void* sums, const float* weights,
                                       int count) {
  if (const Status status = half.await_peers()) return status;
  const Exchange& x = half.x;
  const Plan plan(x, half.round);
  if (count != *plan.count) return half.refuse(kOtherCount, *plan.count, count);
  if (count > 0 && !(is_aligned(sums, 16) && is_aligned(weights, 4))) {
    return half.refuse(kBadPointer, 0, 0);
  }
  for (int e = threadIdx.x; e < x.experts; e += kThreads) {
    const int pe = e / x.local_experts;
    const unsigned char* rows = reinterpret_cast<unsigned char*>(on_pe(x, x.outputs, pe));
    const int first = rows == nullptr ? plan.starts[e]
                                      : on_pe(x, x.work.bases,
                                              pe)[e % x.local_experts * x.ctx.n_pes + x.ctx.my_pe];
    half.scratch.outputs[e] =
        (rows == nullptr ? x.work.outputs_in : rows) + first * (2ull * x.hidden);
  }
  __syncthreads();
  const int vectors = x.hidden / 8;
  WARPRAIL_ROLLED
  for (int i = blockIdx.x * kThreads + threadIdx.x; i < count * vectors; i += x.blocks * kThreads) {
    const int first = i / vectors * x.top_k;
    static_cast<Vector*>(sums)[i] =
        sum(x, half.scratch.outputs, plan.routes + first, weights + first, i % vectors);
  }
  return WARPRAIL_OK;
}

}  // namespace detail
}  // namespace moe
}  // namespace warprail

#endif
