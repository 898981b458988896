// The two halves of a dispatch. Include <warprail/moe.cuh>.
#ifndef WARPRAIL_MOE_DISPATCH_CUH
#define WARPRAIL_MOE_DISPATCH_CUH

#include <warprail/moe/numbers.cuh>
#include <warprail/moe/plan.cuh>

namespace warprail {
namespace moe {
namespace detail {

WARPRAIL_INLINE bool is_aligned(const void* pointer, int bytes) {
  return pointer != nullptr && reinterpret_cast<u64>(pointer) % bytes == 0;
}

/// The lanes that share a run of 128 values, and the vectors of 8 that each has.
constexpr int kRunLanes = kLanes == 1 ? 1 : 8, kRunVectors = kScaleRun / 8 / kRunLanes;
/// A run's greatest magnitude is taken to be at least this, so that its scale has an inverse.
constexpr float kLeastPeak = 0x1p-100f;

/// Converts a lane's part of one run of 128 values to FP8, and stores the run's scale. `run` is the
/// run's index in its row.
WARPRAIL_INLINE void quantise(const Exchange& x, const Vector (&held)[kRunVectors],
                              unsigned char* row, int run) {
  const int lane = threadIdx.x % kRunLanes;
  float peak = kLeastPeak;
  WARPRAIL_UNROLLED
  for (int i = 0; i < 4 * kRunVectors; ++i) {
    const unsigned pair = held[i / 4].words[i % 4];
    peak = fmaxf(peak, fmaxf(fabsf(low_half(pair)), fabsf(high_half(pair))));
  }
  peak = group_max<kRunLanes>(peak);
  const float factor = kMaxFP8 / peak;
  if (lane == 0) reinterpret_cast<float*>(row + x.bytes.values)[run] = peak * (1 / kMaxFP8);
  WARPRAIL_UNROLLED
  for (int v = 0; v < kRunVectors; ++v) {
    u64 packed = 0;
    WARPRAIL_UNROLLED
    for (int i = 0; i < 4; ++i) {
      const unsigned pair = held[v].words[i];
      packed |= static_cast<u64>(fp8_pair(low_half(pair) * factor, high_half(pair) * factor))
                << 16 * i;
    }
    reinterpret_cast<u64*>(row + run * kScaleRun)[v * kRunLanes + lane] = packed;
  }
}

/// Stages n tokens from `first` on: copies them, or converts them to FP8, into Workspace::staged.
template <int kThreads>
WARPRAIL_INLINE void stage(const Exchange& x, const void* tokens, int first, int n) {
  const unsigned char* from = static_cast<const unsigned char*>(tokens) + 2ull * first * x.hidden;
  unsigned char* to = x.work.staged + static_cast<u64>(first) * x.bytes.row;
  if (!x.fp8) {
    const int vectors = n * (x.hidden / 8);
    for (int chunk = threadIdx.x / kLanes; chunk < Chunk::in(vectors); chunk += kThreads / kLanes) {
      Chunk(from, chunk, vectors).store(to);
    }
    return;
  }
  constexpr int kGroups = kThreads / kRunLanes, kAhead = 4;
  const int per_row = x.hidden / kScaleRun, runs = n * per_row;
  WARPRAIL_ROLLED
  for (int base = threadIdx.x / kRunLanes; base < runs; base += kAhead * kGroups) {
    Vector held[kAhead][kRunVectors];
    WARPRAIL_UNROLLED
    for (int i = 0; i < kAhead; ++i) {
      const Vector* run = reinterpret_cast<const Vector*>(from) +
                          static_cast<u64>(lesser(base + i * kGroups, runs - 1)) * (kScaleRun / 8);
      WARPRAIL_UNROLLED
      for (int v = 0; v < kRunVectors; ++v)
        held[i][v] = run[v * kRunLanes + threadIdx.x % kRunLanes];
    }
    WARPRAIL_UNROLLED
    for (int i = 0; i < kAhead; ++i) {
      const int run = base + i * kGroups;
      if (run >= runs) break;
      quantise(x, held[i], to + static_cast<u64>(run / per_row) * x.bytes.row, run % per_row);
    }
  }
}

/// Copies n staged tokens from `first` on into the messages for the PEs that are not mapped.
template <int kThreads>
WARPRAIL_INLINE void pack(const Half<kThreads>& half, int first, int n) {
  const Exchange& x = half.x;
  const int* routes = Plan(x, half.round).routes;
  const int vectors = x.bytes.row / 16, chunks = Chunk::in(vectors);
  WARPRAIL_ROLLED
  for (int item = threadIdx.x / kLanes; item < n * chunks; item += half.kWarps) {
    const int token = first + item / chunks;
    const Chunk chunk(x.work.staged + static_cast<u64>(token) * x.bytes.row, item % chunks,
                      vectors);
    WARPRAIL_ROLLED
    for (int at = token * x.top_k; at < (token + 1) * x.top_k; ++at) {
      if (x.work.slots[at] < 0) continue;
      const int pe = (routes[at] >> 16) / x.local_experts;
      if (!mapped(x, pe))
        chunk.store(Message(x, x.work.messages_out, pe).slot(x, x.work.slots[at]) + x.bytes.record);
    }
  }
}

/// Block 0 plans, while the others stage the tokens.
template <int kThreads>
WARPRAIL_INLINE Status dispatch_send(const Half<kThreads>& half, const void* tokens,
                                     const int* experts, int count) {
  const Exchange& x = half.x;
  Status own = WARPRAIL_OK;
  if (count < 0 || count > x.max_tokens) own = half.refuse(kBadCount, 0, count), count = 0;
  if (count > 0 && !(is_aligned(tokens, 16) && is_aligned(experts, 4))) {
    own = half.refuse(kBadPointer, 0, 0), count = 0;
  }
  if (blockIdx.x == 0) {
    if (make_plan(half, experts, count)) own = WARPRAIL_OUT_OF_RANGE;
    if (x.networked && threadIdx.x == 0) {
      fence();
      *static_cast<volatile u64*>(&x.work.state->planned) = half.round;
    }
  }
  const int planner = x.blocks > 1, stagers = x.blocks - planner, stager = blockIdx.x - planner;
  if (stager >= 0) {
    const int first = count * stager / stagers, n = count * (stager + 1) / stagers - first;
    stage<kThreads>(x, tokens, first, n);
    if (x.networked) {
      if (const Status status = half.await(&x.work.state->planned, 1, x.ctx.my_pe)) return status;
      pack(half, first, n);
    }
  }
  const Status status = half.signal_peers([&](int pe) {
    const Message message(x, x.work.messages_out, pe);
    return Transfer{Message(x, x.work.messages_in, x.ctx.my_pe).bytes, message.bytes,
                    static_cast<u64>(message.slot(x, message.count()) - message.bytes)};
  });
  return status != WARPRAIL_OK ? status : own;
}

/// Works out where each source's rows for each expert go. Every block does so for itself.
template <int kThreads>
WARPRAIL_INLINE void lay_out(const Half<kThreads>& half) {
  const Exchange& x = half.x;
  auto& arrivals = half.scratch.arrivals;
  const int pes = x.ctx.n_pes;
  for (int i = threadIdx.x; i < x.experts; i += kThreads) {
    const Message message = message_from(x, i % pes);
    const int e = i / pes, slots = message.count();
    arrivals.bases[i] = message.starts()[e + 1] - message.starts()[e];
    if (e == 0) arrivals.firsts[i] = slots;
  }
  exclusive_sum(half.scratch, arrivals.bases, arrivals.bases, x.experts);
  exclusive_sum(half.scratch, arrivals.firsts, arrivals.firsts, pes);
  if (blockIdx.x != 0) return;
  for (int i = threadIdx.x; i < x.experts; i += kThreads) x.work.bases[i] = arrivals.bases[i];
  for (int e = threadIdx.x; e <= x.local_experts; e += kThreads) {
    x.offsets[e] = arrivals.bases[e * pes];
    if (e < x.local_experts) x.counts[e] = arrivals.bases[(e + 1) * pes] - arrivals.bases[e * pes];
  }
}

/// The index of the last of n ascending numbers that is not above the value.
WARPRAIL_INLINE int last_up_to(const int* numbers, int n, int value) {
  int low = 0;
  while (n > 1) {
    const int half = n / 2;
    low += numbers[low + half] <= value ? half : 0;
    n -= half;
  }
  return low;
}

/// A warp reads a chunk of a token once, and writes it for each of its experts here.
template <int kThreads>
WARPRAIL_INLINE Status dispatch_receive(const Half<kThreads>& half) {
  if (const Status status = half.await_peers()) return status;
  lay_out(half);
  const Exchange& x = half.x;
  const auto& arrivals = half.scratch.arrivals;
  const int pes = x.ctx.n_pes, own = x.ctx.my_pe * x.local_experts, lane = threadIdx.x % kLanes;
  const int vectors = x.bytes.values / 16, chunks = Chunk::in(vectors),
            slots = arrivals.firsts[pes];
  const int runs = x.fp8 ? x.hidden / kScaleRun : 0;
  constexpr int kChunkRuns = kChunk * 16 / kScaleRun;
  static_assert(kChunkRuns <= kLanes, "a lane carries at most one scale");
  const int start = arrivals.firsts[x.ctx.my_pe];  // so that PEs start at different sources
  WARPRAIL_ROLLED
  for (int item = half.warp(); item < slots * chunks; item += half.warps()) {
    const int nth = (start + item / chunks) % slots, part = item % chunks;
    const int source = last_up_to(arrivals.firsts, pes, nth), slot = nth - arrivals.firsts[source];
    const Message message = message_from(x, source);
    const int* record = message.record(x, slot);
    const int token = record[0];
    const unsigned char* staged = on_pe(x, x.work.staged, source);
    const unsigned char* from = staged != nullptr ? staged + static_cast<u64>(token) * x.bytes.row
                                                  : message.slot(x, slot) + x.bytes.record;
    const Chunk chunk(from, part, vectors);
    const int run = lane < kChunkRuns ? part * kChunkRuns + lane : runs;
    const float scale = run < runs ? reinterpret_cast<const float*>(from + x.bytes.values)[run] : 0;
    for_each_wanted(
        record + 1, x.top_k,
        [&](int route) {
          return route >= 0 && static_cast<unsigned>((route >> 16) - own) <
                                   static_cast<unsigned>(x.local_experts);
        },
        [&](int route) {
          const int e = (route >> 16) - own, index = route & 0xffff;
          const u64 row = arrivals.bases[e * pes + source] + index;
          chunk.store(x.tokens + row * x.bytes.values);
          if (run < runs) x.scales[row * runs + run] = scale;
          if (part != 0 || lane != 0) return;
          x.sources[row] = source * x.max_tokens + token;
          if (staged == nullptr)
            x.work.returns[row] = message.starts()[e] - message.starts()[0] + index;
        });
  }
  return WARPRAIL_OK;
}

}  // namespace detail
}  // namespace moe
}  // namespace warprail

#endif
