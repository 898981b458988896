// How each half of a round begins, waits and ends. Include <warprail/moe.cuh>.
#ifndef WARPRAIL_MOE_HALF_CUH
#define WARPRAIL_MOE_HALF_CUH

#include <warprail/moe/block.cuh>

namespace warprail {
namespace moe {
namespace detail {

enum Phase { kDispatchSend, kDispatchReceive, kCombineSend, kCombineReceive, kPhases };

/// A transfer to a PE that is not mapped.
struct Transfer {
  void* to;
  const void* from;
  u64 bytes;
};

/// One block's part in a half. The constructor checks the call. Rounds are numbered from 1, by
/// counters in device memory, so that a graph can be replayed.
template <int kThreads>
class Half {
 public:
  static constexpr int kWarps = kThreads / kLanes;

  WARPRAIL_INLINE Half(const Exchange& x, Scratch<kThreads>& scratch, Phase phase)
      : x(x), scratch(scratch), phase_(phase) {
    if (WARPRAIL_RARELY(warprail::detail::is_stale(x.ctx.ring))) {
      status_ = warprail::detail::report_stale(x.ctx.ring);
      return;
    }
    if (static_cast<int>(blockIdx.x) >= x.blocks) return;
    if (static_cast<int>(gridDim.x) < x.blocks || blockDim.x != kThreads ||
        blockDim.y * blockDim.z * gridDim.y * gridDim.z != 1) {
      status_ = refuse(kBadGrid, 0, gridDim.x);
      return;
    }
    const u64 step = x.work.steps[blockIdx.x];
    const u64 lost = *static_cast<volatile u64*>(&x.ctx.ring.device->lost);  // an acknowledged loss
    const unsigned broken = *static_cast<volatile unsigned*>(&x.work.state->broken);
    if (WARPRAIL_RARELY(lost != 0) && threadIdx.x == 0) mark_broken(WARPRAIL_PEER_LOST, lost - 1);
    if (any_thread(lost != 0 || broken != 0)) {
      status_ = break_if_failed(true);
    } else if (step % kPhases != phase) {
      status_ = refuse(kBadOrder, phase, step % kPhases);
    } else {
      round = step / kPhases + 1;
      if (threadIdx.x == 0) x.work.steps[blockIdx.x] = step + 1;
    }
  }

  WARPRAIL_INLINE ~Half() { __syncthreads(); }

  WARPRAIL_INLINE bool runs() const { return round != 0; }
  WARPRAIL_INLINE Status status() const { return status_; }

  WARPRAIL_INLINE Status refuse(ErrorCode what, int token, int value) const {
    if (threadIdx.x == 0 && blockIdx.x == 0) report_error(x, what, token, value);
    return WARPRAIL_OUT_OF_RANGE;
  }

  /// This warp's number in the grid, and how many there are.
  WARPRAIL_INLINE int warp() const { return threadIdx.x / kLanes * x.blocks + blockIdx.x; }
  WARPRAIL_INLINE int warps() const { return kWarps * x.blocks; }

  /// Waits until n words have reached this round. Word i is written by the PE `first_writer` + i.
  /// Order: acquires them, for the whole block.
  WARPRAIL_INLINE Status await(const u64* words, int n, int first_writer) const {
    bool failed = false;
    for (int i = threadIdx.x; i < n && !failed; i += kThreads) {
      warprail::detail::Condition<u64> reached(x.ctx, words + i, 1, nullptr, SHMEM_CMP_GE, round,
                                               nullptr, WARPRAIL_IN_SIGNAL_WAIT);
      failed = reached.wait_all(first_writer + i) != WARPRAIL_OK;
    }
    return break_if_failed(failed);
  }

  WARPRAIL_INLINE Status await_peers() const { return await(flags(), x.ctx.n_pes, 0); }

  /// Ends a send half. The last block to get here stores the round in this PE's flag on every PE.
  /// To a PE that is not mapped, the flag goes as the signal of a put of transfer_to(pe).
  template <class MakeTransfer>
  WARPRAIL_INLINE Status signal_peers(MakeTransfer transfer_to) const {
    __syncthreads();
    bool last = false;
    if (threadIdx.x == 0) {
      fence();
      last = increment(&x.work.state->finished) + 1 == static_cast<unsigned>(x.blocks);
      if (last) x.work.state->finished = 0;
      fence();
    }
    if (!any_thread(last)) return WARPRAIL_OK;
    const int me = x.ctx.my_pe, pes = x.ctx.n_pes;
    u64* flag = flags() + me;
    bool failed = warprail::detail::halted(x.ctx.ring) != WARPRAIL_OK;
    for (int i = threadIdx.x; i < pes && !failed; i += kThreads) {
      const int pe = (me + 1 + i) % pes;
      if (volatile u64* theirs = on_pe(x, flag, pe)) {
        __threadfence_system();
        *theirs = round;
      } else {
        const Transfer s = transfer_to(pe);
        failed |= shmem_putmem_signal_nbi(x.ctx, s.to, s.from, s.bytes, flag, round,
                                          SHMEM_SIGNAL_SET, pe) != WARPRAIL_OK;
      }
    }
    return break_if_failed(failed);
  }

  const Exchange& x;
  Scratch<kThreads>& scratch;
  u64 round = 0;

 private:
  WARPRAIL_INLINE u64* flags() const { return x.work.flags + phase_ / 2 * x.ctx.n_pes; }

  /// Breaks the exchange for good. `pe` is a lost PE, or -1 if the PE's sticky error gives the
  /// cause.
  WARPRAIL_INLINE void mark_broken(Status status, int pe) const {
    volatile unsigned* broken = &x.work.state->broken;
    if (*broken != 0) return;
    *broken = status;
    report_error(x, kBroken, 0, pe);
  }

  /// A barrier of the block, which breaks the exchange if any thread's call has failed. Gives the
  /// status that broke it, or WARPRAIL_OK.
  WARPRAIL_INLINE Status break_if_failed(bool failed) const {
    if (WARPRAIL_MOSTLY(!any_thread(failed))) return WARPRAIL_OK;
    if (threadIdx.x == 0) {
      const Status sticky = shmem_status(x.ctx);
      mark_broken(
          sticky == WARPRAIL_OK || sticky == WARPRAIL_OUT_OF_RANGE ? WARPRAIL_FAILED : sticky, -1);
    }
    // So that the experts find nothing to do.
    for (int e = threadIdx.x; e <= x.local_experts; e += kThreads) {
      x.offsets[e] = 0;
      if (e < x.local_experts) x.counts[e] = 0;
    }
    __syncthreads();
    return *static_cast<volatile unsigned*>(&x.work.state->broken);
  }

  Phase phase_;
  Status status_ = WARPRAIL_OK;
};

}  // namespace detail
}  // namespace moe
}  // namespace warprail

#endif
