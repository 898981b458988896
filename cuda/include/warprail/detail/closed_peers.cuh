// Which PEs have closed, for the slow path of a wait.
//
// These functions read a copy in device memory, which Deadline::check refreshes once a wait has
// lasted 50 us, and host memory only if the copy shows a closed PE. The proxy announces a PE once
// everything that it sent has been applied. So after a true result, poll what is awaited once more:
// the closed PE can no longer change it.
#ifndef WARPRAIL_DETAIL_CLOSED_PEERS_CUH
#define WARPRAIL_DETAIL_CLOSED_PEERS_CUH

#include <warprail/detail/machine.cuh>

namespace warprail {
namespace detail {

/// How long a wait lasts before it asks whether a PE has closed, which may cross the bus.
constexpr u64 kClosedCheckNs = 1000000;
/// How long a wait lasts before it asks whether its own PE is isolated.
constexpr u64 kIsolationNs = 1000000ull * WARPRAIL_ISOLATION_MS;

/// 0 if a PE of the job has not closed, 1 if it was the first to close, and so on.
/// Order: acquires what that PE sent.
WARPRAIL_INLINE u64 closing_order(const warprail_ring& ring, int pe) {
  return load_acquire(&ring.host->closing_order[pe]);
}

/// Whether a PE of the job has closed. Order: as closing_order.
WARPRAIL_INLINE bool has_closed(const warprail_ring& ring, int pe) {
  return load(&ring.device->closed_peers) != 0 && closing_order(ring, pe) != 0;
}

/// Whether every other PE has closed or is lost, and this PE's proxy is idle; see abi.h. It is
/// never so in a job of one. Order: acquires what they sent.
WARPRAIL_INLINE bool is_isolated(const warprail_ring& ring) {
  return load(&ring.device->closed_peers) % 2 != 0 &&
         load_acquire(&ring.host->closed_peers) % 2 != 0;
}

}  // namespace detail
}  // namespace warprail

#endif
