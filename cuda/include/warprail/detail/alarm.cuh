// How errors pass between kernels and the host, and how every wait ends.
//
// A call that fails also halts the PE's kernels: until the host acknowledges the error, their puts,
// signals, atomics, pushes and collectives do nothing, and return the failure's status. So a kernel
// that ignores a failure and runs on cannot tell a peer that all went well.
#ifndef WARPRAIL_DETAIL_ALARM_CUH
#define WARPRAIL_DETAIL_ALARM_CUH

#include <warprail/detail/machine.cuh>

namespace warprail {

/// WARPRAIL_OK, which is zero, or another of the statuses in abi.h.
using Status = int;

namespace detail {

WARPRAIL_INLINE Status status_of(u64 stamp) { return static_cast<Status>(stamp & 0xff); }
WARPRAIL_INLINE u64 epoch_of(u64 stamp) { return stamp >> 8; }

/// Whether this kernel was built for another ABI version than the library's. It may then write only
/// the fixed prefix (see abi.h), so every path that writes asks this first. It reads no memory.
WARPRAIL_INLINE bool is_stale(const warprail_ring& ring) {
  return ring.version != WARPRAIL_ABI_VERSION;
}

/// Tells the host that a stale kernel has run, and gives the status with which its calls fail.
WARPRAIL_INLINE Status report_stale(const warprail_ring& ring) {
  warprail_host_prefix* prefix = &ring.host->prefix;
  const u64 epoch = epoch_of(load(&prefix->async_error));
  store(&prefix->stale_version, WARPRAIL_ABI_VERSION);
  fence();  // pairs with the proxy's load of the stamp
  store(&prefix->stale_stamp, epoch << 8 | 1);
  fence();
  return WARPRAIL_OUT_OF_RANGE;
}

/// The status that has halted the PE's kernels, or WARPRAIL_OK. It knows of every failure that
/// happens before the call, and usually costs a hit in the L1 cache.
WARPRAIL_INLINE Status halted(const warprail_ring& ring) {
  return static_cast<Status>(load_cached(&ring.device->halted));
}

/// Halts the PE's kernels for an error of that epoch.
WARPRAIL_INLINE void halt(warprail_host_state* host, warprail_device_state* device, u64 epoch,
                          Status status) {
  if (load(&device->halted) == 0) {
    store(&device->halted, static_cast<u64>(status));
    fence();
    store(&host->halted, epoch);
    // A stream's next store may come before the proxy has seen the error.
    fence();  // the host sets stream_halt, and then looks at halted
    if (const u64 word = load(&host->stream_halt)) store(reinterpret_cast<u64*>(word), 1);
  }
  fence();  // empties the L1 cache, for halted()
}

/// The error that sticks to the PE: the host's, or a kernel's that the host has not yet seen.
/// With kFails the caller fails on such an error, which therefore halts the PE's kernels.
template <bool kFails = false>
WARPRAIL_INLINE Status sticky(const warprail_ring& ring) {
  if (WARPRAIL_RARELY(is_stale(ring))) return report_stale(ring);
  const u64 alarm = load(&ring.host->prefix.async_error);
  Status status = status_of(alarm);
  if (status == WARPRAIL_OK) {
    const u64 claim = load(&ring.device->claim);
    status = status_of(epoch_of(claim) == epoch_of(alarm) ? claim : load(&ring.device->halted));
  }
  if (kFails && status != WARPRAIL_OK) halt(ring.host, ring.device, epoch_of(alarm), status);
  return status;
}

constexpr u64 kAlarmCopyLife = 100000;  // in ns

WARPRAIL_INLINE bool all_clear(u64 alarm, u64 claim, u64 halted) {
  return (status_of(alarm | halted) == WARPRAIL_OK) & (claim < alarm);  // of an older epoch
}

/// The same for waiters, of which one every 100 us reads the host for all the others.
template <bool kFails = true>
WARPRAIL_INLINE Status sticky_lately(const warprail_ring& ring, u64 now) {
  if (WARPRAIL_RARELY(is_stale(ring))) return report_stale(ring);
  warprail_device_state* shared = ring.device;
  const u64 copied = load(&shared->async_error_time);
  if (beyond(now, copied + kAlarmCopyLife) && replace(&shared->async_error_time, copied, now)) {
    const u64 alarm = load(&ring.host->prefix.async_error), roll_call = load(&ring.host->wait_dump);
    store(&shared->closed_peers, load(&ring.host->closed_peers));
    store(&shared->alarm, alarm);
    if (WARPRAIL_RARELY(roll_call != load(&shared->wait_dump))) {
      store(&shared->waiter_count, 0);
      fence_device();
      store(&shared->wait_dump, roll_call);
    }
  }
  const u64 alarm = load(&shared->alarm);
  if (all_clear(alarm, load(&shared->claim), load(&shared->halted))) return WARPRAIL_OK;
  return sticky<kFails>(ring);  // the copy may be older than an acknowledgement
}

/// Makes status stick to the PE, halts its kernels, and returns the status. The first failure of an
/// epoch is described.
WARPRAIL_INLINE Status fail(warprail_host_state* host, warprail_device_state* device, Status status,
                            int activity, int pe = 0, u64 pointer = 0, u64 length = 0,
                            u64 seen = 0) {
  const u64 claim = load(&device->claim);
  const u64 stamp = epoch_of(load(&host->prefix.async_error)) << 8 | static_cast<u64>(status);
  if (epoch_of(claim) < epoch_of(stamp) && replace(&device->claim, claim, stamp)) {
    warprail_fault* fault = &host->fault;
    store(&fault->activity, static_cast<u64>(activity));
    store(&fault->pe, static_cast<u64>(static_cast<long long>(pe)));
    store(&fault->pointer, pointer);
    store(&fault->length, length);
    store(&fault->seen, seen);
    fence();  // pairs with the proxy's load of the stamp
    store(&fault->stamp, stamp);
  }
  halt(host, device, epoch_of(stamp), status);
  return status;
}

/// The same for a kernel that may be stale, which is then reported in place of its failure.
WARPRAIL_INLINE Status fail(const warprail_ring& ring, Status status, int activity, int pe = 0,
                            u64 pointer = 0, u64 length = 0, u64 seen = 0) {
  if (WARPRAIL_RARELY(is_stale(ring))) return report_stale(ring);
  return fail(ring.host, ring.device, status, activity, pe, pointer, length, seen);
}

/// Bounds one wait. A short wait pays only for a counter.
class Patience {
 public:
  WARPRAIL_INLINE explicit Patience(u64 timeout_ns) : timeout_(timeout_ns) {}

  /// Call after each miss. Gives the sticky error once the wait has lasted a while, and
  /// WARPRAIL_TIMEOUT, with expired() true, once it has lasted too long, which the caller must pass
  /// to fail(). kFails is as for sticky().
  template <bool kFails = true>
  WARPRAIL_INLINE Status check(const warprail_ring& ring) {
    if (WARPRAIL_MOSTLY(++misses_ % 8 != 0)) return WARPRAIL_OK;
    const u64 now = now_ns();
    if (start_ == 0) start_ = now;
    waited_ = beyond(now, start_) ? now - start_ : 0;
    if (WARPRAIL_MOSTLY(waited_ < 50000)) return WARPRAIL_OK;
    return expired() ? Status{WARPRAIL_TIMEOUT} : sticky_lately<kFails>(ring, now);
  }

  /// Call after check(). Says what is awaited, if the host is writing a stall report.
  WARPRAIL_INLINE void attend(const warprail_ring& ring, int activity, int detail = 0,
                              u64 pointer = 0, u64 value = 0, u64 seen = 0) {
    if (WARPRAIL_MOSTLY(waited_ < 1000000) || misses_ % 8 != 0) return;
    const u64 roll_call = load(&ring.device->wait_dump);
    if (roll_call == 0 || answered_ == static_cast<unsigned>(roll_call)) return;
    answered_ = static_cast<unsigned>(roll_call);
    const u64 place = fetch_add(&ring.device->waiter_count, 1);
    if (place >= WARPRAIL_MAX_WAITERS) return;
    warprail_waiter* waiter = &ring.host->waiters[place];
    store(&waiter->activity, static_cast<u64>(activity));
    store(&waiter->detail, static_cast<u64>(detail));
    store(&waiter->pointer, pointer);
    store(&waiter->value, value);
    store(&waiter->seen, seen);
    store(&waiter->waited, waited_);
    store(&waiter->thread, thread_name());
    fence();  // pairs with the host's load of the roll call
    store(&waiter->wait_dump, roll_call);
  }

  /// Call when what is awaited has come nearer.
  WARPRAIL_INLINE void restart() { start_ = waited_ = 0; }

  /// Whether check() has just looked at the clock, and found that the wait has lasted that long.
  WARPRAIL_INLINE bool lasted(u64 ns) const { return waited_ >= ns && misses_ % 8 == 0; }

  WARPRAIL_INLINE bool expired() const { return timeout_ != 0 && waited_ > timeout_; }

  /// Sleeps for a small part of the time waited so far, so that long waits spare the bus.
  WARPRAIL_INLINE void rest(u64 longest_ns) const {
    if (waited_ >= 50000) sleep_ns(least(waited_ / 64, longest_ns));
  }

 private:
  u64 timeout_, start_ = 0, waited_ = 0;
  unsigned misses_ = 0, answered_ = 0;
};

}  // namespace detail
}  // namespace warprail

#endif
