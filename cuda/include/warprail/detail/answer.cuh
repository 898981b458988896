// Requests that the proxy answers: gets and fetching atomics for memory that is out of reach.
//
// A thread leases a cell of pinned memory, names it in its commands, and polls the cell's stamp.
// It may give the cell up at any time, because the proxy writes a cell only for its latest lease.
#ifndef WARPRAIL_DETAIL_ANSWER_CUH
#define WARPRAIL_DETAIL_ANSWER_CUH

#include <warprail/detail/access.cuh>
#include <warprail/proxy.cuh>

namespace warprail {
namespace detail {

constexpr u64 kAnswerBit = 1ull << WARPRAIL_REQUEST_ANSWER_BIT;

/// What a request is about, for the report of its failure.
struct Subject {
  int pe;
  u64 pointer, bytes;
};

/// The proxy may stamp a failure just before it raises the alarm. This waits, for a second at most,
/// until shmem_status would tell, and then halts the PE's kernels.
WARPRAIL_INLINE void await_alarm(const Ring& ring) {
  const u64 end = now_ns() + 1000000000;
  while (sticky<true>(ring) == WARPRAIL_OK && beyond(end, now_ns())) sleep_ns(10000);
}

/// Waits for the stamp of a lease that was the turn-th to be sought, and gives its status.
WARPRAIL_INLINE Status await_stamp(const Ring& ring, unsigned cell, unsigned lease, unsigned turn,
                                   int pe, Patience& patience) {
  for (;;) {
    const u64 stamp = load_acquire(&ring.host->responses.stamps[cell]);
    if (stamp >> 8 == lease) {
      if (status_of(stamp) != WARPRAIL_OK) await_alarm(ring);
      return status_of(stamp);
    }
    const Status status = patience.check(ring);
    if (status != WARPRAIL_OK) return status;
    patience.attend(ring, WARPRAIL_IN_ANSWER_WAIT, pe);
    // Each poll crosses the bus, so the more threads have asked since, the rarer it is.
    const unsigned crowd = static_cast<unsigned>(load(&directory(ring)->next_cell)) - turn;
    if (crowd > 64) sleep_ns(4 * least(crowd, WARPRAIL_ANSWER_CELLS));
    patience.rest(32000);
  }
}

/// Leases a cell. ask(request) pushes commands that hold those bits, and take(at) reads the answer.
template <class Ask, class Take>
WARPRAIL_INLINE Status with_answer(const Ring& ring, const Subject& subject, Ask ask, Take take) {
  warprail_directory* all = directory(ring);
  const Lanes lanes(reinterpret_cast<u64>(ring.device));
  unsigned turn = 0;
  if (lanes.leads()) turn = static_cast<unsigned>(fetch_add(&all->next_cell, lanes.count()));
  turn = lanes.leaders(turn) + lanes.rank();

  Patience patience(ring.timeout_ns);
  Status status = WARPRAIL_OK;
  // The lanes stay together, and a lease begins and ends within one pass. So none holds a cell, or
  // a ticket, while another of its warp sleeps for want of one. The odd step visits every cell.
  bool wanting = true;
  for (unsigned tries = 0; lanes.any(wanting); ++tries) {
    const unsigned cell = (turn + 33 * tries) % WARPRAIL_ANSWER_CELLS;
    const u64 last = wanting ? load(&all->leases[cell]) : 1;
    const bool leased = last % 2 == 0 && replace(&all->leases[cell], last, last + 1);
    if (!lanes.any(leased)) {
      if (wanting) wanting = (status = patience.check(ring)) == WARPRAIL_OK;
      sleep_ns(256 * least(tries, 128));
    } else if (leased) {
      const unsigned lease = static_cast<unsigned>(last + 1);
      status = ask(static_cast<u64>(lease) << WARPRAIL_REQUEST_LEASE_SHIFT |
                   cell << WARPRAIL_REQUEST_CELL_SHIFT);
      patience.restart();
      if (status == WARPRAIL_OK)
        status = await_stamp(ring, cell, lease, turn, subject.pe, patience);
      if (status == WARPRAIL_OK) take(reinterpret_cast<u64>(ring.host->responses.cells[cell]));
      fence_device();  // the cell has been read before its next holder asks
      add_to(&all->leases[cell], 1);
      wanting = false;
    }
  }
  if (status == WARPRAIL_OK || !patience.expired()) return status;
  return fail(ring, status, WARPRAIL_IN_ANSWER_WAIT, subject.pe, subject.pointer, subject.bytes);
}

/// A word, which is 0 unless the status is WARPRAIL_OK.
struct Fetched {
  u64 bits;
  Status status;
};

/// The same for an answer of up to 8 bytes.
template <class Ask>
WARPRAIL_INLINE Fetched fetch_word(const Ring& ring, const Subject& subject, Ask ask) {
  u64 bits = 0;
  const Status status =
      with_answer(ring, subject, ask, [&](u64 at) { bits = read<kFar, 8>(at).low; });
  return {bits, status};
}

}  // namespace detail
}  // namespace warprail

#endif
