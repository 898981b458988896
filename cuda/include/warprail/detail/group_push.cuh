// One push for a whole scope, so that its commands reach the proxy together.
#ifndef WARPRAIL_DETAIL_GROUP_PUSH_CUH
#define WARPRAIL_DETAIL_GROUP_PUSH_CUH

#include <warprail/detail/scope.cuh>
#include <warprail/proxy.cuh>

namespace warprail {
namespace detail {

/// Takes n tickets, calls prepare(the first, share), and then pushes make(0) to make(n - 1). The
/// thread that calls make(0) has by then seen all that prepare has written. One thread may push up
/// to WARPRAIL_MAX_PUSH commands.
template <class Prepare, class Make>
WARPRAIL_INLINE Status push_together(Thread, const Ring& ring, unsigned n, Prepare prepare,
                                     Make make) {
  Ticket last = 0;
  const auto prepare_and_make = [&](unsigned i) {
    if (i == 0) prepare(last + 1 - n, Share{0, 1});
    return make(i);
  };
  return push_each<0>(ring, n, prepare_and_make, &last);
}

#ifdef __CUDACC__

/// A warp or a block may push up to WARPRAIL_MIN_SLOTS. Its first warp does the work.
template <class Scope, class Prepare, class Make>
WARPRAIL_INLINE Status push_together(Scope, const Ring& ring, unsigned n, Prepare prepare,
                                     Make make) {
  Status status = WARPRAIL_OK;
  if (Scope::rank() < 32) {
    const Share share = share_of<Warp>();
    const unsigned lanes = ~0u >> (32 - share.size);
    Status halt = WARPRAIL_OK;
    Ticket first = 0;
    if (share.rank == 0) {
      const u64 limit = load(&ring.device->counters.limit);
      halt = status_of(load(&ring.device->halted));
      first = fetch_add(&ring.device->counters.head, n);
      if (WARPRAIL_RARELY(beyond(first + n, limit))) status = wait_for_room(ring, first + n, true);
    }
    __syncwarp(lanes);
    first = __shfl_sync(lanes, first, 0);
    status = __shfl_sync(lanes, status, 0);
    if (status == WARPRAIL_OK) {
      status = __shfl_sync(lanes, halt, 0);
      prepare(first, share);
      __syncwarp(lanes);
      WARPRAIL_ROLLED
      for (unsigned i = share.rank; i < n; i += share.size) {
        write_slot(ring, first + i, make(i), i + 1 < n, status);
      }
    }
  }
  return group_status<Scope>(status);
}

#endif

}  // namespace detail
}  // namespace warprail

#endif
