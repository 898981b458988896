// Requests to which the proxy responds: gets and fetching atomics that a kernel cannot do by
// itself.
//
// A thread leases a response cell of pinned memory, names it in its commands, and polls the cell's
// stamp. It may give the cell up at any time, because the proxy writes a cell only for its latest
// lease.
#ifndef WARPRAIL_DETAIL_RESPONSE_CUH
#define WARPRAIL_DETAIL_RESPONSE_CUH

#include <warprail/detail/access.cuh>
#include <warprail/proxy.cuh>

namespace warprail {
namespace detail {

constexpr u64 kRespondBit = 1ull << WARPRAIL_REQUEST_RESPOND_BIT;

/// A request's target PE and range, for the report of its failure.
struct RequestInfo {
  int pe;
  u64 pointer, bytes;
};

/// The address of a response cell's bytes.
WARPRAIL_INLINE u64 cell_address(const Ring& ring, unsigned cell) {
  return reinterpret_cast<u64>(ring.host->responses.cells[cell]);
}

/// The proxy may stamp a cell with a failure just before it publishes the asynchronous error. This
/// waits, for a second at most, until shmem_status would give that error, and then halts the PE's
/// kernels.
WARPRAIL_INLINE void await_async_error(const Ring& ring) {
  const u64 end = now_ns() + 1000000000;
  while (sticky_error<true>(ring) == WARPRAIL_OK && beyond(end, now_ns())) sleep_ns(10000);
}

/// Waits until the proxy has stamped a cell for that lease, and gives the stamp's status.
/// `sequence` is the request's number among all of the PE's.
WARPRAIL_INLINE Status await_response(const Ring& ring, unsigned cell, unsigned lease,
                                      unsigned sequence, int pe, Deadline& deadline) {
  for (;;) {
    const u64 stamp = load_acquire(&ring.host->responses.stamps[cell]);
    if (stamp >> 8 == lease) {
      if (status_of(stamp) != WARPRAIL_OK) await_async_error(ring);
      return status_of(stamp);
    }
    const Status status = deadline.check(ring);
    if (status != WARPRAIL_OK) return status;
    deadline.enter_dump(ring, WARPRAIL_IN_RESPONSE_WAIT, pe);
    // Each poll crosses the bus, so the more requests have been made since this one, the rarer it
    // is.
    const unsigned later_requests =
        static_cast<unsigned>(load(&directory(ring)->next_cell)) - sequence;
    if (later_requests > 64) sleep_ns(4 * least(later_requests, WARPRAIL_RESPONSE_CELLS));
    deadline.back_off(32000);
  }
}

/// Makes one request. It leases a cell and calls post(request), which pushes commands that hold
/// those bits. Once the response has come it calls read_response(the cell's index).
template <class Ask, class Take>
WARPRAIL_INLINE Status with_response(const Ring& ring, const RequestInfo& subject, Ask post,
                                     Take read_response) {
  warprail_directory* all = directory(ring);
  const Lanes lanes(reinterpret_cast<u64>(ring.device));
  unsigned sequence = 0;
  if (lanes.leads()) sequence = static_cast<unsigned>(fetch_add(&all->next_cell, lanes.count()));
  sequence = lanes.broadcast(sequence) + lanes.rank();

  Deadline deadline(ring.timeout_ns);
  Status status = WARPRAIL_OK;
  // The lanes stay together, and a lease begins and ends within one pass. So none holds a cell, or
  // a ticket, while another of its warp sleeps for want of one. The odd step visits every cell.
  bool pending = true;
  for (unsigned tries = 0; lanes.any(pending); ++tries) {
    const unsigned cell = (sequence + 33 * tries) % WARPRAIL_RESPONSE_CELLS;
    const u64 last = pending ? load(&all->leases[cell]) : 1;
    const bool leased = last % 2 == 0 && compare_and_swap(&all->leases[cell], last, last + 1);
    if (!lanes.any(leased)) {
      if (pending) pending = (status = deadline.check(ring)) == WARPRAIL_OK;
      sleep_ns(256 * least(tries, 128));
    } else if (leased) {
      const unsigned lease = static_cast<unsigned>(last + 1);
      status = post(static_cast<u64>(lease) << WARPRAIL_REQUEST_LEASE_SHIFT |
                    cell << WARPRAIL_REQUEST_CELL_SHIFT);
      deadline.restart();
      if (status == WARPRAIL_OK)
        status = await_response(ring, cell, lease, sequence, subject.pe, deadline);
      if (status == WARPRAIL_OK) read_response(cell);
      fence_device();  // the cell has been read before its next holder posts
      add_to(&all->leases[cell], 1);
      pending = false;
    }
  }
  if (status == WARPRAIL_OK || !deadline.expired()) return status;
  return fail(ring, status, WARPRAIL_IN_RESPONSE_WAIT, subject.pe, subject.pointer, subject.bytes);
}

/// A word, which is 0 unless the status is WARPRAIL_OK.
struct Fetched {
  u64 bits;
  Status status;
};

/// Makes a request whose response is a word of up to 8 bytes.
template <class Ask>
WARPRAIL_INLINE Fetched fetch_word(const Ring& ring, const RequestInfo& subject, Ask post) {
  u64 bits = 0;
  const Status status = with_response(
      ring, subject, post, [&](unsigned cell) { bits = load(&ring.host->responses.words[cell]); });
  return {bits, status};
}

}  // namespace detail
}  // namespace warprail

#endif
