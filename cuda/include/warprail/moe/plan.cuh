// Turns a PE's routing into its plan and the messages' heads and records. Include
// <warprail/moe.cuh>.
//
// A token's index with an expert, and its slot for a PE, is the number of earlier tokens that go
// there too. So the layout is the same in every run.
#ifndef WARPRAIL_MOE_PLAN_CUH
#define WARPRAIL_MOE_PLAN_CUH

#include <warprail/moe/half.cuh>

namespace warprail {
namespace moe {
namespace detail {

/// Adds a token of the tile to a bin. Gives the bin, or the spare last one if the token was there
/// already.
template <int kThreads>
WARPRAIL_INLINE int add_to_bin(Scratch<kThreads>& scratch, int bin, int token) {
  const unsigned bit = 1u << token % 32;
  return set_bits(&scratch.plan.members[bin][token / 32], bit) & bit ? kBins - 1 : bin;
}

/// How many earlier tokens, of this tile and of those before it, are in the bin.
template <int kThreads>
WARPRAIL_INLINE int rank_in_bin(const Scratch<kThreads>& scratch, int bin, int token) {
  const unsigned* members = scratch.plan.members[bin];
  int n = scratch.plan.totals[bin] + popcount(members[token / 32] & ((1u << token % 32) - 1));
  for (int word = 0; word < token / 32; ++word) n += popcount(members[word]);
  return n;
}

/// Plans n tokens from `first` on, and tells whether this thread has refused a route.
template <int kThreads>
WARPRAIL_INLINE bool plan_tile(const Half<kThreads>& half, const int* experts, int first, int n) {
  constexpr int kRoutes = Scratch<kThreads>::kRoutes;
  const Exchange& x = half.x;
  Scratch<kThreads>& scratch = half.scratch;
  const Plan plan(x, half.round);
  const int routes = n * x.top_k, start = first * x.top_k;

  int chosen[kRoutes], bins[2 * kRoutes];
  WARPRAIL_UNROLLED
  for (int i = 0; i < kRoutes; ++i) {
    const int at = threadIdx.x + i * kThreads;
    chosen[i] = at < routes ? experts[start + at] : kMasked;
  }
  constexpr int kWords = kTileTokens / 32;
  for (int i = threadIdx.x; i < (x.experts + x.ctx.n_pes) * kWords; i += kThreads) {
    scratch.plan.members[i / kWords][i % kWords] = 0;
  }
  __syncthreads();

  bool refused = false;
  WARPRAIL_UNROLLED
  for (int i = 0; i < kRoutes; ++i) {
    const int token = (threadIdx.x + i * kThreads) / x.top_k;
    if (WARPRAIL_RARELY(chosen[i] < kMasked || chosen[i] >= x.experts)) {
      if (!refused) report_error(x, kBadExpert, first + token, chosen[i]);
      refused = true, chosen[i] = kRefused;
    }
    bins[2 * i] = bins[2 * i + 1] = kBins - 1;
    if (chosen[i] < 0) continue;
    bins[2 * i] = add_to_bin(scratch, chosen[i], token);
    bins[2 * i + 1] = add_to_bin(scratch, x.experts + chosen[i] / x.local_experts, token);
  }
  __syncthreads();

  int slots[kRoutes];
  WARPRAIL_UNROLLED
  for (int i = 0; i < kRoutes; ++i) {
    const int at = threadIdx.x + i * kThreads, token = at / x.top_k;
    slots[i] = -1;
    if (at >= routes) continue;
    if (bins[2 * i + 1] != kBins - 1) slots[i] = rank_in_bin(scratch, bins[2 * i + 1], token);
    plan.routes[start + at] =
        chosen[i] < 0 ? chosen[i] : chosen[i] << 16 | rank_in_bin(scratch, chosen[i], token);
    x.work.slots[start + at] = slots[i];
  }
  __syncthreads();

  Histogram<kThreads, 2 * kRoutes>(scratch.histogram).Composite(bins, scratch.plan.totals);
  WARPRAIL_UNROLLED
  for (int i = 0; i < kRoutes; ++i) {
    if (slots[i] < 0) continue;
    const int token = first + (threadIdx.x + i * kThreads) / x.top_k;
    int* record = Message(x, x.work.messages_out, chosen[i] / x.local_experts).record(x, slots[i]);
    int copied[kMaxTopK];  // all loads ahead of the stores
    WARPRAIL_UNROLLED
    for (int k = 0; k < kMaxTopK; ++k)
      copied[k] = k < x.top_k ? plan.routes[token * x.top_k + k] : 0;
    record[0] = token;
    WARPRAIL_UNROLLED
    for (int k = 0; k < kMaxTopK; ++k) {
      if (k < x.top_k) record[1 + k] = copied[k];
    }
  }
  return refused;
}

/// Makes the round's plan, on one block. Tells whether it has refused a route.
template <int kThreads>
WARPRAIL_INLINE bool make_plan(const Half<kThreads>& half, const int* experts, int count) {
  const Exchange& x = half.x;
  int* totals = half.scratch.plan.totals;
  const Plan plan(x, half.round);
  const int pes = x.ctx.n_pes, tile = lesser(kTileTokens, kTileRoutes / x.top_k);
  for (int bin = threadIdx.x; bin < x.experts + pes; bin += kThreads) totals[bin] = 0;
  if (threadIdx.x == 0) totals[kBins - 1] = 0;
  bool refused = false;
  WARPRAIL_ROLLED
  for (int first = 0; first < count; first += tile) {
    refused |= plan_tile(half, experts, first, lesser(tile, count - first));
  }
  int* starts = reinterpret_cast<int*>(half.scratch.plan.members);
  exclusive_sum(half.scratch, totals, starts, x.experts);
  for (int e = threadIdx.x; e <= x.experts; e += kThreads) plan.starts[e] = starts[e];
  for (int i = threadIdx.x; i < x.experts + pes; i += kThreads) {
    const int pe = i / (x.local_experts + 1), e = i % (x.local_experts + 1);
    const Message message(x, x.work.messages_out, pe);
    message.starts()[e] = starts[pe * x.local_experts + e];
    if (e == 0) message.count() = totals[x.experts + pe];
  }
  if (threadIdx.x == 0) *plan.count = count;
  return any_thread(refused);
}

}  // namespace detail
}  // namespace moe
}  // namespace warprail

#endif
