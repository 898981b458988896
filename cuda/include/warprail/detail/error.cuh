// How errors pass between kernels and the host.
//
// The host publishes the PE's asynchronous error, and a kernel its first fault. Either sticks to
// the PE until the host acknowledges it.
//
// A call that fails also halts the PE's kernels: until the host acknowledges the error, their puts,
// signals, atomics, pushes and collectives do nothing, and return the failure's status. So a kernel
// that ignores a failure and runs on cannot tell a peer that all went well.
#ifndef WARPRAIL_DETAIL_ERROR_CUH
#define WARPRAIL_DETAIL_ERROR_CUH

#include <warprail/detail/machine.cuh>

namespace warprail {

/// WARPRAIL_OK, which is zero, or another of the statuses in abi.h.
using Status = int;

namespace detail {

/// A stamp is epoch << 8 | status. An epoch ends when the host acknowledges its errors.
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
WARPRAIL_INLINE void halt(const warprail_ring& ring, u64 epoch, Status status) {
  warprail_host_state* host = ring.host;
  warprail_device_state* device = ring.device;
  if (load(&device->halted) == 0) {
    store(&device->halted, static_cast<u64>(status));
    fence();
    store(&host->halted, epoch);
  }
  fence();  // empties the L1 cache, for halted()
}

/// The error that sticks to the PE: the host's, or a kernel's that the host has not yet seen.
/// With kFails the caller fails on such an error, which therefore halts the PE's kernels.
template <bool kFails = false>
WARPRAIL_INLINE Status sticky_error(const warprail_ring& ring) {
  if (WARPRAIL_RARELY(is_stale(ring))) return report_stale(ring);
  const u64 error = load(&ring.host->prefix.async_error);
  Status status = status_of(error);
  if (status == WARPRAIL_OK) {
    const u64 fault_stamp = load(&ring.device->last_fault);
    status = status_of(epoch_of(fault_stamp) == epoch_of(error) ? fault_stamp
                                                                : load(&ring.device->halted));
  }
  if (kFails && status != WARPRAIL_OK) halt(ring, epoch_of(error), status);
  return status;
}

/// For how many ns the device's copy of the host's asynchronous error counts as current.
constexpr u64 kErrorCopyNs = 100000;

/// Whether no error sticks, given the asynchronous error, the latest fault's stamp and the halt
/// word.
WARPRAIL_INLINE bool no_error(u64 error, u64 fault_stamp, u64 halted) {
  // A stamp under the error word is of an older epoch.
  return (status_of(error | halted) == WARPRAIL_OK) & (fault_stamp < error);
}

/// sticky_error() for threads that poll. They read a copy in device memory, which one of them
/// refreshes from the host every 100 us, along with the copies of closed_peers and wait_dump.
template <bool kFails = true>
WARPRAIL_INLINE Status cached_sticky_error(const warprail_ring& ring, u64 now) {
  if (WARPRAIL_RARELY(is_stale(ring))) return report_stale(ring);
  warprail_device_state* shared = ring.device;
  const u64 copied = load(&shared->async_error_time);
  if (beyond(now, copied + kErrorCopyNs) &&
      compare_and_swap(&shared->async_error_time, copied, now)) {
    const u64 error = load(&ring.host->prefix.async_error), dump = load(&ring.host->wait_dump);
    store(&shared->closed_peers, load(&ring.host->closed_peers));
    store(&shared->async_error, error);
    if (WARPRAIL_RARELY(dump != load(&shared->wait_dump))) {
      store(&shared->waiter_count, 0);
      fence_device();
      store(&shared->wait_dump, dump);
    }
  }
  const u64 error = load(&shared->async_error);
  if (no_error(error, load(&shared->last_fault), load(&shared->halted))) return WARPRAIL_OK;
  return sticky_error<kFails>(ring);  // the copy may be older than an acknowledgement
}

/// Makes status stick to the PE, halts its kernels, and returns the status. The first failure of an
/// epoch is also described to the host, as a warprail_fault. A stale kernel is reported in place of
/// its failure.
WARPRAIL_INLINE Status fail(const warprail_ring& ring, Status status, int activity, int pe = 0,
                            u64 pointer = 0, u64 length = 0, u64 seen = 0) {
  if (WARPRAIL_RARELY(is_stale(ring))) return report_stale(ring);
  warprail_host_state* host = ring.host;
  warprail_device_state* device = ring.device;
  const u64 fault_stamp = load(&device->last_fault);
  const u64 stamp = epoch_of(load(&host->prefix.async_error)) << 8 | static_cast<u64>(status);
  if (epoch_of(fault_stamp) < epoch_of(stamp) &&
      compare_and_swap(&device->last_fault, fault_stamp, stamp)) {
    warprail_fault* fault = &host->fault;
    store(&fault->activity, static_cast<u64>(activity));
    store(&fault->pe, static_cast<u64>(static_cast<long long>(pe)));
    store(&fault->pointer, pointer);
    store(&fault->length, length);
    store(&fault->seen, seen);
    fence();  // pairs with the proxy's load of the stamp
    store(&fault->stamp, stamp);
  }
  halt(ring, epoch_of(stamp), status);
  return status;
}

}  // namespace detail
}  // namespace warprail

#endif
