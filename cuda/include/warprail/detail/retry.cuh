// What becomes of a call that fails, and has a value to return in place of a status.
//
// The value never says that the call succeeded. But callers repeat such calls until they do
// succeed, as in `while (shmem_test_lock(ctx, lock))`, and no value can end that loop. So once a
// PE's threads have gone on polling for kRetryLimitNs while an error sticks, each that polls again
// is ended.
#ifndef WARPRAIL_DETAIL_RETRY_CUH
#define WARPRAIL_DETAIL_RETRY_CUH

#include <warprail/detail/error.cuh>

namespace warprail {
namespace detail {

constexpr u64 kRetryLimitNs = 2000000000;
/// An acknowledgement, or a pause this long, ends a series of failed polls.
constexpr u64 kRetryPauseNs = 1000000000;

/// The policy of shmem.cuh's calls. A policy's failed() is called before the value is returned.
struct LimitRetries {
  static WARPRAIL_INLINE void failed(const warprail_ring& ring) {
    if (WARPRAIL_RARELY(is_stale(ring))) exit_thread();  // no retry of it can succeed
    warprail_device_state* shared = ring.device;
    const u64 epoch = epoch_of(load(&ring.host->prefix.async_error)), now = now_ns();
    if (load_acquire(&shared->retries.epoch) != epoch ||
        beyond(now, load_acquire(&shared->retries.last) + kRetryPauseNs)) {
      store(&shared->retries.first, now);
      fence_device();  // pairs with the acquires above
      store(&shared->retries.epoch, epoch);
    } else if (beyond(now, load(&shared->retries.first) + kRetryLimitNs)) {
      sticky_error<true>(ring);
      store(&shared->retries.last, now);
      exit_thread();
    }
    store(&shared->retries.last, now);
  }
};

/// Call when a poll has not failed, but has not found what its caller wants. While an error sticks,
/// that may never come. To keep polls quick, only about one in 64 looks for the error.
template <class Policy>
WARPRAIL_INLINE void poll_missed(const warprail_ring& ring) {
  if (WARPRAIL_MOSTLY(static_cast<unsigned>(cycles()) * 0x9e3779b1u >> 26 != 0)) return;
  if (cached_sticky_error<false>(ring, now_ns()) != WARPRAIL_OK) Policy::failed(ring);
}

}  // namespace detail
}  // namespace warprail

#endif
