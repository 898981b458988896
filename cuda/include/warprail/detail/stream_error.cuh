// How collectives and a stream's kernels learn of an error, and what the latter do after a failure.
//
// A kernel's error is in device memory. The host's is across the bus, and reading it would slow a
// short launch. So a kernel that has seen none there notes the time in the error lease, and kernels
// that start within WARPRAIL_ERROR_LEASE_NS of that time do not look. In return the host lets that
// time pass between raising an error and releasing a stream for which it has left work undone.
#ifndef WARPRAIL_DETAIL_STREAM_ERROR_CUH
#define WARPRAIL_DETAIL_STREAM_ERROR_CUH

#include <warprail/detail/end_of_job.cuh>

namespace warprail {
namespace detail {

WARPRAIL_INLINE bool is_good_lease(u64 leased, u64 halt) {
  return (now_ns() - leased < WARPRAIL_ERROR_LEASE_NS) & (halt == 0);
}

/// Whether the error lease says that no error sticks to the PE.
WARPRAIL_INLINE bool has_error_lease(const warprail_ring& ring) {
  const u64 leased = load(&ring.device->error_lease);
  return is_good_lease(leased, load(&ring.device->halted));
}

/// The same as a kernel begins, when the L1 cache holds nothing old. So all of a grid's warps can
/// ask, without queueing for one line of the L2 cache.
WARPRAIL_INLINE bool begins_with_error_lease(const warprail_ring& ring) {
  const u64 leased = load_cached(&ring.device->error_lease);
  return is_good_lease(leased, load_cached(&ring.device->halted));
}

/// Gives the error that sticks to the PE, or else renews the lease. Reads of one line of host
/// memory take turns, so of the blocks that come together one asks, and the others wait a moment
/// for it.
WARPRAIL_INLINE Status renew_error_lease(const warprail_ring& ring) {
  constexpr u64 kAskingNs = 20000;
  warprail_device_state* shared = ring.device;
  const u64 now = now_ns(), asked = load(&shared->error_lease_asked);
  if (now - asked < kAskingNs || !compare_and_swap(&shared->error_lease_asked, asked, now)) {
    while (now_ns() - now < kAskingNs && load(&shared->halted) == 0) {
      if (has_error_lease(ring)) return WARPRAIL_OK;
    }
  }
  const Status status = sticky_error(ring);
  if (status == WARPRAIL_OK) store(&shared->error_lease, now);
  return status;
}

/// Holds the stream after a failed call of the C library, until the host has ended the job. The
/// pinned word at `failed_call` tells the host which call that was. If the job goes on, the kernel
/// ends with a launch failure.
WARPRAIL_INLINE void hold_stream(const warprail_ring& ring, u64 failed_call, unsigned call) {
  u64* word = reinterpret_cast<u64*>(failed_call);
  if (load(word) == 0) store(word, call);
  fence();
  if (await_end_of_job(ring)) return;
#ifdef __CUDACC__
  __trap();
#else
  __builtin_trap();
#endif
}

}  // namespace detail
}  // namespace warprail

#endif
