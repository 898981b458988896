// Locks. Include <warprail/shmem.cuh>.
//
// A lock is a zeroed 8-byte word of a heap, of which only PE 0's is used. It is a ticket lock, so
// waiters are served in order; detail/lock_word.h has its fields. Go's calls use the same word in
// the same way.
#ifndef WARPRAIL_SHMEM_LOCK_CUH
#define WARPRAIL_SHMEM_LOCK_CUH

#include <warprail/detail/lock_word.h>

#include <warprail/shmem/atomic.cuh>
#include <warprail/shmem/order.cuh>

namespace warprail {
namespace detail {

constexpr u64 kNextTicket = 1ull << WARPRAIL_LOCK_NEXT_SHIFT;
constexpr unsigned kTicketMask = (1u << WARPRAIL_LOCK_HOLDER_SHIFT) - 1;

WARPRAIL_INLINE unsigned next_ticket(u64 lock) { return static_cast<unsigned>(lock / kNextTicket); }

/// How many tickets are served before that one.
WARPRAIL_INLINE unsigned ahead_of(unsigned ticket, u64 lock) {
  return (ticket - static_cast<unsigned>(lock)) & kTicketMask;
}

/// How many hold the lock or wait for it.
WARPRAIL_INLINE unsigned queued(u64 lock) { return ahead_of(next_ticket(lock), lock); }

WARPRAIL_INLINE int holder_of(u64 lock) {
  return static_cast<int>(lock % kNextTicket >> WARPRAIL_LOCK_HOLDER_SHIFT);
}

WARPRAIL_INLINE u64 as_holder(int pe) { return static_cast<u64>(pe) << WARPRAIL_LOCK_HOLDER_SHIFT; }

template <class T>
WARPRAIL_INLINE const u64* lock_word(T* lock) {
  static_assert(sizeof(T) == 8, "a lock has 8 bytes");
  return reinterpret_cast<const u64*>(to_u64(lock));
}

}  // namespace detail
}  // namespace warprail

/// Waits for a lock, and takes it. A failed wait keeps its place in the queue, so the lock is of no
/// more use. It fails with WARPRAIL_PEER_LOST if the holder's PE has closed, and with
/// WARPRAIL_OUT_OF_RANGE if the word is overwritten meanwhile. Scope: one thread. Order: acquires
/// the last holder's release.
template <class T>
WARPRAIL_INLINE warprail::Status shmem_set_lock(const warprail::Context& ctx, T* lock) {
  using namespace warprail::detail;
  // A long sleep leaves the word to the waiters at the front of the queue. But it would slow a
  // holder in the sleeper's own warp, so only a lone lane takes one.
  const u64 longest_sleep = Lanes(0).count() == 1 ? 200000 : 500;
  Deadline deadline(ctx.ring.timeout_ns);
  bool holder_closed = false;  // as of before the last look
  for (unsigned ticket = 0, before = 0;;) {
    // The first pass takes a ticket, and the later ones only fetch. `before` is the last `ahead`.
    const Fetched seen = atomic<WARPRAIL_ATOMIC_ADD, true, u64>(ctx, lock_word(lock), kNextTicket,
                                                                0, 0, before != 0);
    if (seen.status != WARPRAIL_OK) return seen.status;
    if (before == 0) ticket = next_ticket(seen.bits);
    const unsigned ahead = ahead_of(ticket, seen.bits), served = seen.bits & kTicketMask;
    if (ahead == 0) break;
    if (ahead != before) deadline.restart();
    const bool abandoned = holder_closed && ahead == before;
    const bool crowded = ahead > kTicketMask / 2;  // refused long before the tickets could wrap
    const bool overwritten = before != 0 && ahead >= queued(seen.bits);
    before = ahead;
    const warprail::Status status = abandoned                ? WARPRAIL_PEER_LOST
                                    : crowded || overwritten ? WARPRAIL_OUT_OF_RANGE
                                                             : deadline.check(ctx.ring);
    const int holder = holder_of(seen.bits);
    if (abandoned || crowded || overwritten || deadline.expired()) {
      return fail(ctx.ring, status, WARPRAIL_IN_LOCK, holder, to_u64(lock), 8, served);
    }
    if (status != WARPRAIL_OK) return status;
    holder_closed = deadline.lasted(kClosedCheckNs) && has_closed(ctx.ring, holder);
    deadline.enter_dump(ctx.ring, WARPRAIL_IN_LOCK, 0, to_u64(lock), ticket, served);
    sleep_ns(least(1000ull * (ahead - 1), longest_sleep));
    deadline.back_off(longest_sleep);
  }
  fence();
  if (ctx.my_pe == 0) return WARPRAIL_OK;
  return atomic_post<WARPRAIL_ATOMIC_XOR, u64>(ctx, lock_word(lock), as_holder(ctx.my_pe), 0);
}

/// Takes a lock if it is free and gives 0, or else gives 1. A failure gives 1 too; shmem_status
/// tells.
template <class T>
WARPRAIL_INLINE int shmem_test_lock(const warprail::Context& ctx, T* lock) {
  using namespace warprail::detail;
  u64 free = 0;
  WARPRAIL_ROLLED
  for (int pass = 0; pass < 2; ++pass) {  // a look, and then the attempt
    const Fetched seen = atomic<WARPRAIL_ATOMIC_COMPARE_SWAP, true, u64>(
        ctx, lock_word(lock), (free + kNextTicket) ^ as_holder(ctx.my_pe), free, 0, pass == 0);
    if (seen.status != WARPRAIL_OK) {
      LimitRetries::failed(ctx.ring);
      return 1;
    }
    if (pass == 0 ? queued(seen.bits) != 0 : seen.bits != free) {
      poll_missed<LimitRetries>(ctx.ring);
      return 1;
    }
    free = seen.bits;
  }
  fence();
  return 0;
}

/// Completes this thread's operations, as a quiet does, and releases a lock. It is refused if no
/// one holds the lock.
template <class T>
WARPRAIL_INLINE warprail::Status shmem_clear_lock(const warprail::Context& ctx, T* lock) {
  using namespace warprail::detail;
  const warprail::Status status = shmem_quiet(ctx);
  if (status != WARPRAIL_OK) return status;
  const Fetched seen = atomic<WARPRAIL_ATOMIC_FETCH, true, u64>(ctx, lock_word(lock), 0, 0, 0);
  if (seen.status != WARPRAIL_OK) return seen.status;
  if (queued(seen.bits) == 0) {
    return fail(ctx.ring, WARPRAIL_OUT_OF_RANGE, WARPRAIL_IN_LOCK, 0, to_u64(lock), 8, seen.bits);
  }
  const u64 release = seen.bits % kNextTicket ^ ((seen.bits + 1) & kTicketMask);
  return atomic_post<WARPRAIL_ATOMIC_XOR, u64>(ctx, lock_word(lock), release, 0);
}

#endif
