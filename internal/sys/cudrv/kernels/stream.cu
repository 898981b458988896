// The kernel that does a stream's puts, gets, signals, waits and quiets on mapped peers, a few in
// one launch. The host has checked every address.
//
// Long copies come first, and all blocks share them. Each block then counts itself in the block
// counter and ends, and the last one goes on alone with the other operations, in order. So no block
// waits for another, and a wait holds one block. A block that has left out its share says so in the
// counter, and the last one then sends no signal.
//
// While an error sticks to the PE the operations are skipped, but their run counters advance.
#include <stddef.h>

#include <warprail/detail/put.cuh>
#include <warprail/detail/stream_error.cuh>
#include <warprail/shmem/order.cuh>
#include <warprail/shmem/wait.cuh>

#include "../stream_ops.h"

namespace warprail {
namespace stream_kernel {

using namespace detail;

#ifdef __CUDACC__
using Group = Block;
#else
using Group = Thread;
#endif

struct Argument {
  Context ctx;
  wr_stream_ops list;
};

WARPRAIL_INLINE u64* word_at(u64 address) { return reinterpret_cast<u64*>(address); }

/// Fails if an operation names a peer whose loss has been acknowledged, as one in a graph may.
WARPRAIL_INLINE Status check_peers(const Ring& ring, const wr_stream_ops& list) {
  WARPRAIL_ROLLED
  for (unsigned i = 0; i < list.count; ++i) {
    const wr_stream_op& op = list.ops[i];
    if (op.kind < WR_STREAM_WAIT && !Peer(ring, op.pe).mapped()) {
      return fail(ring, WARPRAIL_PEER_LOST, WARPRAIL_IN_PUT, op.pe);
    }
  }
  return WARPRAIL_OK;
}

/// Whether, as the kernel begins, the operations may run without a question to the host or a look
/// at their peers.
WARPRAIL_INLINE bool is_plainly_admitted(const Ring& ring) {
  const u64 lost = load_cached(&ring.device->lost);
  return begins_with_error_lease(ring) & (lost == 0);
}

/// Says whether the operations may run. Scope: one thread.
WARPRAIL_INLINE Status admit(const Ring& ring, const wr_stream_ops& list) {
  if (WARPRAIL_MOSTLY(is_plainly_admitted(ring))) return WARPRAIL_OK;
  if (const Status status = renew_error_lease(ring)) return status;
  return load(&ring.device->lost) == 0 ? Status{WARPRAIL_OK} : check_peers(ring, list);
}

/// Counts this run of each operation, and gives its value. The block's last threads do it, beside
/// the first thread's admit(). Scope: one block, which must then synchronise.
WARPRAIL_INLINE void advance_values(const wr_stream_ops& list, u64* values) {
  WARPRAIL_ROLLED
  for (unsigned i = Group::size() - 1 - Group::rank(); i < list.count; i += Group::size()) {
    const wr_stream_op& op = list.ops[i];
    u64 runs = 0;
    if (op.run_counter != 0) {
      runs = load(word_at(op.run_counter + offsetof(wr_run_counter, by_host))) +
             fetch_add(word_at(op.run_counter + offsetof(wr_run_counter, by_kernels)), 1);
    }
    values[i] = op.value + runs * op.step;
  }
}

/// Counts a block whose threads have all done their share of the copies, or skipped it. Gives true
/// for the last block, whose next fence acquires the others' stores, and `failed` if any has
/// skipped. Scope: one thread.
WARPRAIL_INLINE bool arrives_last(const wr_stream_ops& list, bool& failed) {
  u64* counter = word_at(list.block_counter);
  if (list.within_gpu) {
    fence_device();
  } else {
    fence();
  }
  const u64 before = fetch_add(counter, 1 + (static_cast<u64>(failed) << 32));
  if (static_cast<unsigned>(before) != gridDim.x - 1) return false;
  store(counter, 0);
  failed |= before >> 32 != 0;
  return true;
}

/// Sets or adds to a peer's word, behind all that the block has copied. Scope: one thread.
WARPRAIL_INLINE Status update(const Ring& ring, const Peer& peer, const wr_stream_op& op,
                              u64 value) {
  if (WARPRAIL_MOSTLY(op.size == 8)) {
    const Signal signal{true, nullptr, value, op.kind == WR_STREAM_ADD};
    return signal_mapped(ring, peer, Put{op.pe, 0, op.to, {}, nullptr, 0, signal});
  }
  if (peer.on_this_gpu(op.to)) {
    fence_device();
  } else {
    fence();
  }
  write_unaligned<kHeapSide>(peer.at(op.to), value, op.size);
  return WARPRAIL_OK;
}

/// Extends the integer in the low end of bits to 64 bits, as its type asks.
WARPRAIL_INLINE u64 widen(const wr_stream_op& op, u64 bits) {
  if (op.size == 8) return bits;
  return op.is_signed ? static_cast<u64>(static_cast<int>(bits)) : static_cast<unsigned>(bits);
}

/// Acquires the word of a wait, and gives it as `seen`. Returns whether it meets the wait.
WARPRAIL_INLINE bool is_met(const wr_stream_op& op, u64 value, u64& seen) {
  const u64 flip = static_cast<u64>(op.is_signed) << 63;
  seen = widen(op, op.size == 8 ? read_acquire<8>(op.from) : read_acquire<4>(op.from));
  return compare(seen ^ flip, op.cmp, widen(op, value) ^ flip);
}

/// Waits for a word of the device heap in an all-mapped job, and ends as Condition's waits do. It
/// takes the word's type at run time, and needs no inline delivery, which keeps the kernel short.
/// Scope: one thread. Order: acquires the word.
WARPRAIL_INLINE Status await(const Ring& ring, const wr_stream_op& op, u64 value) {
  const u64 wanted = widen(op, value);
  Deadline deadline(ring.timeout_ns);
  for (bool isolated = false;;) {
    u64 seen;
    if (is_met(op, value, seen)) return WARPRAIL_OK;
    if (WARPRAIL_MOSTLY(deadline.skips_miss())) continue;
    const Status status = isolated ? Status{WARPRAIL_PEER_LOST} : deadline.check(ring);
    if (WARPRAIL_RARELY(status != WARPRAIL_OK)) {
      if (!isolated && !deadline.expired()) return status;
      return fail(ring, status, WARPRAIL_IN_WAIT, kAnyWriter, op.from, wanted, seen);
    }
    isolated = deadline.lasted(kIsolationNs) && is_isolated(ring);
    deadline.enter_dump(ring, WARPRAIL_IN_WAIT, op.cmp, op.from, wanted, seen);
    deadline.back_off(500);
  }
}

WARPRAIL_INLINE Share share_of_copy(bool spread) {
  const Share share = share_of<Group>();
  return spread ? Share{blockIdx.x * share.size + share.rank, gridDim.x * share.size} : share;
}

// The two quick attempts below are for what a single call of the C library launches. They have no
// loop over operations, and make their first loads together. If one gives false, run_list() starts
// anew.

/// A lone wait that is met soon.
WARPRAIL_INLINE bool attempt_wait(const Ring& ring, const wr_stream_ops& list) {
  const wr_stream_op& op = list.ops[0];
  if (list.count != 1 || op.kind != WR_STREAM_WAIT || op.run_counter != 0) return false;
  bool met = true;
  if (Group::rank() == 0) {
    u64 seen;
    const bool admitted = is_plainly_admitted(ring);
    met = poll_briefly([&] { return is_met(op, op.value, seen) | !admitted; }) && admitted;
  }
  return !Group::any(!met);
}

/// A put, with or without a signal. `failed` is as run_list() gives it.
WARPRAIL_INLINE bool attempt_put(const Ring& ring, const wr_stream_ops& list, bool& failed) {
  const wr_stream_op &put = list.ops[0], &signal = list.ops[1];
  const bool signals = list.count == 2 && signal.run_counter == 0 &&
                       (signal.kind == WR_STREAM_SET || signal.kind == WR_STREAM_ADD);
  if (put.kind != WR_STREAM_PUT || (list.count != 1 && !signals)) return false;
  admit_next_kernel();
  const Peer peer(ring, signal.pe);
  const bool admitted = is_plainly_admitted(ring);
  copy<kCallerSide, 4>(put.to, put.from, put.value, share_of_copy(list.spread != 0),
                       [&] { return admitted ? WARPRAIL_OK : WARPRAIL_FAILED; });
  if (Group::any(!admitted)) return false;
  if (Group::rank() != 0) return true;
  if (list.spread != 0 && !arrives_last(list, failed)) return true;
  if (signals && !failed) failed = update(ring, peer, signal, signal.value) != WARPRAIL_OK;
  return true;
}

/// Runs any list. Gives true in the one thread that is to report a failure.
WARPRAIL_INLINE bool run_list(const Context& ctx, const wr_stream_ops& list, u64* values) {
  const Ring& ring = ctx.ring;
  const bool leads = Group::rank() == 0;
  // Only the first thread is sure to know of a failure. It tells the others ahead of each copy.
  bool failed = leads && admit(ring, list) != WARPRAIL_OK;
  WARPRAIL_ROLLED
  for (unsigned i = 0;; ++i) {
    if (i == list.spread) {
      if (i != 0 && !Group::any(leads && arrives_last(list, failed))) return false;
      if (i != 0 && leads) fence_device();
      advance_values(list, values);
      __syncthreads();
    }
    if (i == list.count) return failed;
    const wr_stream_op& op = list.ops[i];
    if (op.kind <= WR_STREAM_GET) {
      if (Group::any(failed)) continue;  // also puts the copy behind the first thread's waits
      const Share share = share_of_copy(i < list.spread);
      if (op.kind == WR_STREAM_PUT) {
        copy<kCallerSide, 4>(op.to, op.from, op.value, share);
      } else {
        copy<kHeapSide, 4>(op.to, op.from, op.value, share);
      }
      __syncthreads();
    } else if (leads && !failed) {
      failed = (op.kind <= WR_STREAM_ADD    ? update(ring, Peer(ring, op.pe), op, values[i])
                : op.kind == WR_STREAM_WAIT ? await(ring, op, values[i])
                                            : shmem_quiet(ctx)) != WARPRAIL_OK;
    }
  }
}

}  // namespace stream_kernel
}  // namespace warprail

extern "C" __global__ void __launch_bounds__(WR_STREAM_THREADS, 2)
    warprail_stream(const __grid_constant__ warprail::stream_kernel::Argument argument) {
  using namespace warprail::stream_kernel;
  const warprail::Ring& ring = argument.ctx.ring;
  const wr_stream_ops& list = argument.list;
  __shared__ u64 values[WR_MAX_STREAM_OPS];

  await_earlier_kernels();
  bool failed = false;
  if (!attempt_wait(ring, list) && !attempt_put(ring, list, failed)) {
    failed = run_list(argument.ctx, list, values);
  }
  if (WARPRAIL_RARELY(failed && list.failed_call != 0))
    hold_stream(ring, list.failed_call, list.call);
}
