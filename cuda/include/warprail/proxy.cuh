// The command ring: any number of GPU threads hand 16-byte commands to one proxy on the host.
//
// Slots lie in pinned host memory, and the counters that threads contend for in device memory.
//  - The lanes of a warp that push together take consecutive tickets with one atomic add. The
//    proxy takes slots in ticket order, so a push that happens before another is run before it.
//  - A slot is written with one 16-byte store that carries a lap bit. So a command that holds its
//    data needs no fence, and the proxy never clears a slot.
//  - A ticket may be written once it is under `limit`. One elected thread raises the limit, from
//    the proxy's tail, while all others sleep on device memory.
//  - The limit runs only a little ahead of the tickets taken, and the host is told first. The host
//    can therefore find every written slot, also behind one that another kernel has yet to fill.
#ifndef WARPRAIL_PROXY_CUH
#define WARPRAIL_PROXY_CUH

#include <warprail/detail/closed_peers.cuh>
#include <warprail/detail/deadline.cuh>
#include <warprail/detail/directory.cuh>

namespace warprail {

/// A PE, as its kernels see it. Pass it by value.
using Context = warprail_context;
/// A PE's command ring: the member `ring` of its Context.
using Ring = warprail_ring;
/// One slot's worth of work. All zeros is a command that does nothing.
using Command = warprail_slot;
/// A command's position in the ring's sequence.
using Ticket = warprail_u64;
/// A location in the symmetric heaps, the same on every PE.
using Address = warprail_u64;

namespace detail {

constexpr u64 kLimitLead = 3072;

/// Packs a command. A PE too large for its field becomes one that the proxy refuses.
WARPRAIL_INLINE Command command(unsigned op, int pe, Address address, u64 value) {
  const u64 rank = least(static_cast<unsigned>(pe), 0xffff);
  return {address | rank << WARPRAIL_PE_SHIFT | static_cast<u64>(op) << WARPRAIL_OP_SHIFT, value};
}

/// note_update() for the word that a signal's or an atomic's command names.
WARPRAIL_INLINE void note_update(const Ring& ring, Command update, Ticket last) {
  const int pe = static_cast<int>(update.header >> WARPRAIL_PE_SHIFT & 0xffff);
  note_update(ring, pe, update.header & ((1ull << WARPRAIL_PE_SHIFT) - 1), last);
}

/// Raises the limit as far as the proxy allows. The caller holds limit_lock.
WARPRAIL_INLINE u64 raise_limit(const Ring& ring, u64 limit) {
  const u64 lead = load(&ring.device->counters.head) + kLimitLead;
  const u64 room = load_acquire(&ring.host->tail) + (1ull << ring.log2_slots);
  const u64 next = beyond(room, lead) ? lead : room;
  if (!beyond(next, limit)) return limit;
  store(&ring.host->horizon, next);
  fence();
  store(&ring.device->counters.limit, next);
  return next;
}

/// Waits until the slots before `end` may be written. The proxy empties the ring even after an
/// error, by dropping commands, so this gives up only when the proxy itself has stopped. One
/// waiter, which holds limit_lock, raises the limit for all. Of the lanes that wait for the same
/// end, only the leader tries for that lock.
WARPRAIL_INLINE Status wait_for_room(const Ring& ring, u64 end, bool leads) {
  warprail_device_state* shared = ring.device;
  Deadline deadline(ring.timeout_ns == 0 ? 0 : 2 * ring.timeout_ns + 1000000000);
  Status status = WARPRAIL_OK;
  bool elected = false;
  for (u64 last = 0, limit; beyond(end, limit = load_acquire(&shared->counters.limit));
       last = limit) {
    if (limit != last) deadline.restart();
    const Status error = deadline.check<false>(ring);
    if (deadline.expired() || (error != WARPRAIL_OK && load(&shared->abandoned) != 0)) {
      store(&shared->abandoned, 1);
      status = fail(ring, WARPRAIL_TIMEOUT, WARPRAIL_IN_PUSH);
      break;
    }
    if (error >= WARPRAIL_CLOSED) {
      status = sticky_error<true>(ring);
      break;
    }
    if (elected) {
      if (!beyond(end, raise_limit(ring, limit))) break;
      deadline.back_off(2000);
    } else if (leads && load(&shared->counters.limit_lock) == 0 &&
               compare_and_swap(&shared->counters.limit_lock, 0, 1)) {
      load_acquire(&shared->counters.limit_lock);
      elected = true;
    } else {
      sleep_ns(least(100 + (end - limit) / 2, 16000));
    }
  }
  if (elected) {
    fence();
    store(&shared->counters.limit_lock, 0);
  }
  return status;
}

/// Fills a ticket's slot, with nothing if the push is halted. `more` says that the push goes on.
WARPRAIL_INLINE void write_slot(const Ring& ring, Ticket ticket, Command command, bool more,
                                Status halt) {
  const u64 kept = halt == WARPRAIL_OK ? (1ull << WARPRAIL_MORE_BIT) - 1 : 0;
  const u64 marks = (ticket >> ring.log2_slots) << WARPRAIL_LAP_BIT | u64{more}
                                                                          << WARPRAIL_MORE_BIT;
  store_slot(&ring.slots[ticket & ((1ull << ring.log2_slots) - 1)], (command.header & kept) | marks,
             command.value);
}

/// Pushes make(0) to make(n - 1) into consecutive slots. kCount is n, or 0 where lanes differ.
/// While the PE's kernels are halted it pushes nothing and fails, unless kEvenIfHalted. The last
/// ticket is stored before make is called.
template <unsigned kCount, bool kEvenIfHalted = false, class Make>
WARPRAIL_INLINE Status push_each(const Ring& ring, unsigned n, Make make, Ticket* last) {
  if (WARPRAIL_RARELY(is_stale(ring))) return report_stale(ring);
  const Lanes lanes(reinterpret_cast<u64>(ring.device) + kCount);
  unsigned lower = lanes.rank() * kCount, all = lanes.count() * kCount;
  if (kCount == 0) lanes.scan(n, lower, all);

  // No acquire: only stores follow, and they depend on the branch.
  const u64 limit = load(&ring.device->counters.limit);
  // A halted lane takes its tickets all the same and leaves their slots empty, so that no push
  // waits for this load before it asks for tickets.
  const Status halt = kEvenIfHalted ? WARPRAIL_OK : status_of(load(&ring.device->halted));
  u64 first = 0;
  if (lanes.leads()) first = fetch_add(&ring.device->counters.head, all);
  first = lanes.broadcast(first);
  // Each lane waits for itself. Lanes that met again after a wait could be held up for as long as
  // others of their warp spin, and those may be waiting for these very slots.
  if (WARPRAIL_RARELY(beyond(first + all, limit))) {
    const Status status = wait_for_room(ring, first + all, lanes.leads());
    if (status != WARPRAIL_OK) return status;
  }
  first += lower;
  if (last != nullptr) *last = first + n - 1;

  const auto write = [&](unsigned i) { write_slot(ring, first + i, make(i), i + 1 < n, halt); };
  if (kCount != 0) {
    for (unsigned i = 0; i != kCount; ++i) write(i);
  } else {
    WARPRAIL_ROLLED
    for (unsigned i = 0; i < n; ++i) write(i);
  }
  return halt;
}

/// Pushes a command, even while kernels are halted, unless that would mean a wait. A call that
/// gives false has made room for the next, if the proxy allows. It takes far fewer registers than a
/// push.
WARPRAIL_INLINE bool try_push(const Ring& ring, Command command) {
  warprail_ring_counters* counters = &ring.device->counters;
  const Ticket ticket = load(&counters->head);
  if (!beyond(load(&counters->limit), ticket)) {
    if (!compare_and_swap(&counters->limit_lock, 0, 1)) return false;
    fence();
    raise_limit(ring, load(&counters->limit));
    fence();
    store(&counters->limit_lock, 0);
    return false;
  }
  if (!compare_and_swap(&counters->head, ticket, ticket + 1)) return false;
  store_slot(&ring.slots[ticket & ((1ull << ring.log2_slots) - 1)],
             command.header | ticket >> ring.log2_slots << WARPRAIL_LAP_BIT, command.value);
  return true;
}

/// The library's own push. Unlike push(), it leaves counting a proxied operation to its caller.
template <unsigned kCount>
WARPRAIL_INLINE Status enqueue(const Ring& ring, const Command (&commands)[kCount],
                               Ticket* last = nullptr) {
  return push_each<kCount>(
      ring, kCount, [&](unsigned i) { return commands[i]; }, last);
}

WARPRAIL_INLINE Status enqueue(const Ring& ring, Command command, Ticket* ticket = nullptr) {
  return push_each<1>(
      ring, 1, [&](unsigned) { return command; }, ticket);
}

/// Gives the status of a wait for the proxy that has failed, and reports the wait if it timed out.
WARPRAIL_INLINE Status end_proxy_wait(const Ring& ring, const Deadline& deadline, Status status) {
  if (!deadline.expired()) return status;
  return fail(ring, WARPRAIL_TIMEOUT, WARPRAIL_IN_PROXY_WAIT);
}

}  // namespace detail

/// The address of a byte of the host heap. The proxy refuses what lies beyond the heap.
WARPRAIL_INLINE Address host_address(warprail_u64 offset) {
  return detail::least(offset, detail::kDeviceBit - 1);
}

/// The address of a byte of the device heap.
WARPRAIL_INLINE Address device_address(warprail_u64 offset) {
  return host_address(offset) | detail::kDeviceBit;
}

/// Stores the low kBytes bytes of value at `to` on a PE.
template <unsigned kBytes>
WARPRAIL_INLINE Command store_command(int pe, Address to, warprail_u64 value) {
  static_assert(kBytes >= 1 && kBytes <= 8, "a command holds 1 to 8 bytes");
  return detail::command(kBytes, pe, to, value);
}

/// Copies bytes to `to` on a PE. Push it together with the source_command that follows it, after
/// release_writes(). With `report`, wait_released() tells when the source may change.
WARPRAIL_INLINE Command put_command(int pe, Address to, warprail_u64 bytes, bool report = false) {
  return detail::command(report ? WARPRAIL_OP_PUT : WARPRAIL_OP_PUT_NBI, pe, to, bytes);
}

/// Names where, in this PE's heaps, the put_command before it reads.
WARPRAIL_INLINE Command source_command(Address from) {
  return detail::command(WARPRAIL_OP_SOURCE, 0, from, 0);
}

/// Sets, or adds to, an aligned 8-byte word on a PE, once the earlier puts to that PE that `after`
/// selects (WARPRAIL_AFTER_* in abi.h) have been applied.
WARPRAIL_INLINE Command signal_command(int pe, Address word, warprail_u64 value, bool add = false,
                                       unsigned after = WARPRAIL_AFTER_ALL) {
  const unsigned how = (add ? WARPRAIL_OP_SIGNAL_ADD : 0) | (after & WARPRAIL_AFTER_ALL);
  return detail::command(WARPRAIL_OP_SIGNAL | how, pe, word, value);
}

/// Orders, for each PE, what was pushed before it ahead of what is pushed after it.
WARPRAIL_INLINE Command fence_command() { return detail::command(WARPRAIL_OP_FENCE, 0, 0, 0); }

/// Asks for everything pushed before it to be completed; see wait_completed().
WARPRAIL_INLINE Command quiet_command() { return detail::command(WARPRAIL_OP_QUIET, 0, 0, 0); }

/// Makes the writes that this thread has made or seen visible to the proxy, by the time that it
/// takes a command that this thread pushes next.
WARPRAIL_INLINE void release_writes() { detail::fence(); }

/// The error that sticks to the ring's PE, if any. It reads host memory, so keep it out of loops.
WARPRAIL_INLINE Status status(const Ring& ring) { return detail::sticky_error(ring); }

/// Waits for the quiet_command with this ticket. Fails while an error sticks to the PE.
/// Scope: one thread. Of all that wait, one polls the host and tells the others.
/// Order: acquires the proxy's store of `completed`.
WARPRAIL_INLINE Status wait_completed(const Ring& ring, Ticket ticket) {
  using namespace detail;
  if (WARPRAIL_RARELY(is_stale(ring))) return report_stale(ring);
  warprail_device_state* shared = ring.device;
  Deadline deadline(ring.timeout_ns);
  Status status = WARPRAIL_OK;
  for (u64 held = 0; status == WARPRAIL_OK; held = load(&shared->counters.completed_lock)) {
    if (held == 0 && compare_and_swap(&shared->counters.completed_lock, 0, 1)) {
      u64 copied = ticket;
      for (bool first = true;; first = false) {
        const u64 completed = load_acquire(&ring.host->completed);
        // A late store may set the copy back. That only makes another waiter poll the host.
        if (first || completed != copied) store(&shared->counters.completed, copied = completed);
        if (beyond(completed, ticket) || (status = deadline.check(ring)) != WARPRAIL_OK) break;
        deadline.enter_dump(ring, WARPRAIL_IN_PROXY_WAIT);
        deadline.back_off(2000);
      }
      store(&shared->counters.completed_lock, 0);
      break;
    }
    if (beyond(load(&shared->counters.completed), ticket)) {
      fence();
      break;
    }
    status = deadline.check(ring);
    sleep_ns(200);
    deadline.back_off(16000);
  }
  return status == WARPRAIL_OK ? status : end_proxy_wait(ring, deadline, status);
}

/// Queues commands in consecutive slots, and gives the ticket of the last. After a call of the PE's
/// kernels has failed it queues nothing, and returns that status, until the host acknowledges it.
/// Scope: one thread; lanes may diverge, and use different rings.
/// Order: none for other memory; see release_writes(). A fence, a quiet or a signal does follow the
///   stores with which shmem.cuh reaches a mapped PE.
/// Completion: only queued. Waits while the ring is full. Where any PE is mapped, a fence waits
///   as a quiet does, since a later store could overtake it.
template <unsigned kCount>
WARPRAIL_INLINE Status push(const Ring& ring, const Command (&commands)[kCount],
                            Ticket* last = nullptr) {
  static_assert(kCount <= WARPRAIL_MAX_PUSH, "too many commands for one push");
  using namespace detail;
  bool fences = false, follows = false;
  for (const Command& command : commands) {
    const u64 op = command.header >> WARPRAIL_OP_SHIFT & 63;
    fences |= op == WARPRAIL_OP_FENCE;
    follows |= op == WARPRAIL_OP_FENCE || op == WARPRAIL_OP_QUIET || op >= WARPRAIL_OP_SIGNAL;
  }
  const bool maps = reach(ring) != 0;
  if (maps && follows) fence();
  Ticket ticket = 0;
  Status status = enqueue(ring, commands, &ticket);
  if (last != nullptr) *last = ticket;
  if (status != WARPRAIL_OK || !maps) return status;
  for (const Command& command : commands) {
    if ((command.header >> WARPRAIL_OP_SHIFT & WARPRAIL_OP_SIGNAL) != 0) {
      note_update(ring, command, ticket);
    }
  }
  count_proxied_op(ring);
  if (!fences) return status;
  status = enqueue(ring, quiet_command(), &ticket);
  return status != WARPRAIL_OK ? status : wait_completed(ring, ticket);
}

/// Queues one command.
WARPRAIL_INLINE Status push(const Ring& ring, Command command, Ticket* ticket = nullptr) {
  const Command commands[] = {command};
  return push(ring, commands, ticket);
}

/// Waits until a reporting put, whose source_command has this ticket, has read its source.
/// Scope: one thread. Order: acquires the proxy's store of the put's cell in `released`.
WARPRAIL_INLINE Status wait_released(const Ring& ring, Ticket ticket) {
  using namespace detail;
  if (WARPRAIL_RARELY(is_stale(ring))) return report_stale(ring);
  const u64* cell = &ring.host->released[ticket % WARPRAIL_RELEASE_CELLS];
  Deadline deadline(ring.timeout_ns);
  while (!beyond(load_acquire(cell), ticket)) {
    const Status status = deadline.check(ring);
    if (status != WARPRAIL_OK) return end_proxy_wait(ring, deadline, status);
    deadline.enter_dump(ring, WARPRAIL_IN_PROXY_WAIT);
    deadline.back_off(500000);
  }
  return WARPRAIL_OK;
}

}  // namespace warprail

#endif
