// How every wait ends: on a timeout, or on the error that sticks to the PE.
#ifndef WARPRAIL_DETAIL_DEADLINE_CUH
#define WARPRAIL_DETAIL_DEADLINE_CUH

#include <warprail/detail/error.cuh>

namespace warprail {
namespace detail {

/// Polls for some tens of microseconds, and gives whether has_come() has given true. It calls
/// nothing else, so it takes no registers from the code around it.
template <class HasCome>
WARPRAIL_INLINE bool poll_briefly(HasCome has_come) {
  constexpr unsigned kPolls = 128;
  WARPRAIL_ROLLED
  for (unsigned polls = 0; !has_come(); ++polls) {
    if (WARPRAIL_RARELY(polls == kPolls)) return false;
  }
  return true;
}

/// Bounds one wait. A poll that does not find what is awaited is a miss, and only every eighth miss
/// reads the clock, so a short wait pays only for a counter.
class Deadline {
 public:
  WARPRAIL_INLINE explicit Deadline(u64 timeout_ns) : timeout_(timeout_ns) {}

  /// Counts one of a wait's first misses, and returns true: the caller may then poll again at once,
  /// without check(). The shorter loop sees a store sooner.
  WARPRAIL_INLINE bool skips_miss() {
    if (misses_ >= 15) return false;
    ++misses_;
    return true;
  }

  /// Call after each miss. Gives the sticky error once the wait has lasted 50 us. Once it has
  /// outlasted the timeout, expired() is true and this gives WARPRAIL_TIMEOUT, which the caller
  /// must pass to fail(). kFails is as for sticky_error().
  template <bool kFails = true>
  WARPRAIL_INLINE Status check(const warprail_ring& ring) {
    if (WARPRAIL_MOSTLY(++misses_ % 8 != 0)) return WARPRAIL_OK;
    const u64 now = now_ns();
    if (start_ == 0) start_ = now;
    waited_ = beyond(now, start_) ? now - start_ : 0;
    if (WARPRAIL_MOSTLY(waited_ < 50000)) return WARPRAIL_OK;
    return expired() ? Status{WARPRAIL_TIMEOUT} : cached_sticky_error<kFails>(ring, now);
  }

  /// Call after check(). If the host is taking a wait dump for a stall report, and the wait has
  /// lasted 1 ms, this enters what is awaited in the dump, once.
  WARPRAIL_INLINE void enter_dump(const warprail_ring& ring, int activity, int detail = 0,
                                  u64 pointer = 0, u64 value = 0, u64 seen = 0) {
    if (WARPRAIL_MOSTLY(waited_ < 1000000) || misses_ % 8 != 0) return;
    const u64 dump = load(&ring.device->wait_dump);
    if (dump == 0 || last_dump_ == static_cast<unsigned>(dump)) return;
    last_dump_ = static_cast<unsigned>(dump);
    const u64 index = fetch_add(&ring.device->waiter_count, 1);
    if (index >= WARPRAIL_MAX_WAITERS) return;
    warprail_waiter* waiter = &ring.host->waiters[index];
    store(&waiter->activity, static_cast<u64>(activity));
    store(&waiter->detail, static_cast<u64>(detail));
    store(&waiter->pointer, pointer);
    store(&waiter->value, value);
    store(&waiter->seen, seen);
    store(&waiter->waited, waited_);
    store(&waiter->thread, thread_id());
    fence();  // pairs with the host's load of the dump's number
    store(&waiter->wait_dump, dump);
  }

  /// Starts the timeout again. Call it when the wait has made progress.
  WARPRAIL_INLINE void restart() { start_ = waited_ = 0; }

  /// Whether check() has just looked at the clock, and found that the wait has lasted that long.
  WARPRAIL_INLINE bool lasted(u64 ns) const { return waited_ >= ns && misses_ % 8 == 0; }

  WARPRAIL_INLINE bool expired() const { return timeout_ != 0 && waited_ > timeout_; }

  /// Sleeps for a small part of the time waited so far, so that long waits spare the bus.
  WARPRAIL_INLINE void back_off(u64 longest_ns) const {
    if (waited_ >= 50000) sleep_ns(least(waited_ / 64, longest_ns));
  }

 private:
  u64 timeout_, start_ = 0, waited_ = 0;
  unsigned misses_ = 0, last_dump_ = 0;
};

}  // namespace detail
}  // namespace warprail

#endif
