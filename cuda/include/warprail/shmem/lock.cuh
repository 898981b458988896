// Locks. Include <warprail/shmem.cuh>.
//
// A lock is a zeroed 8-byte word of a heap, of which only PE 0's is used. Its high half is the next
// ticket and its low half the ticket being served, so waiters are served in order. Go's calls use
// the same word in the same way.
#ifndef WARPRAIL_SHMEM_LOCK_CUH
#define WARPRAIL_SHMEM_LOCK_CUH

#include <warprail/shmem/atomic.cuh>
#include <warprail/shmem/order.cuh>

namespace warprail {
namespace detail {

constexpr u64 kNextTicket = 1ull << 32;

/// How many hold the lock or wait for it.
WARPRAIL_INLINE unsigned queued(u64 lock) { return static_cast<unsigned>((lock >> 32) - lock); }

template <class T>
WARPRAIL_INLINE const u64* lock_word(T* lock) {
  static_assert(sizeof(T) == 8, "a lock has 8 bytes");
  return reinterpret_cast<const u64*>(number(lock));
}

}  // namespace detail
}  // namespace warprail

/// Waits for a lock, and takes it. A failed wait keeps its place in the queue, so the lock is of no
/// more use. Scope: one thread. Order: acquires the last holder's release.
template <class T>
WARPRAIL_INLINE warprail::Status shmem_set_lock(const warprail::Context& ctx, T* lock) {
  using namespace warprail::detail;
  // Sleep leaves the word to those whose turn is near, but slows a holder in the sleeper's warp.
  const u64 longest_sleep = Lanes(0).count() == 1 ? 200000 : 500;
  Patience patience(ctx.ring.timeout_ns);
  for (unsigned ticket = 0, before = 0;;) {
    // The first pass takes a ticket, and the later ones only look.
    const Fetched seen = atomic<WARPRAIL_ATOMIC_ADD, true, u64>(ctx, lock_word(lock), kNextTicket,
                                                                0, 0, before != 0);
    if (seen.status != WARPRAIL_OK) return seen.status;
    if (before == 0) ticket = static_cast<unsigned>(seen.bits >> 32);
    const unsigned ahead = ticket - static_cast<unsigned>(seen.bits);
    if (ahead == 0) break;
    if (ahead != before) patience.restart();
    before = ahead;
    const warprail::Status status = patience.check(ctx.ring);
    if (patience.expired()) {
      return fail(ctx.ring.host, ctx.ring.device, WARPRAIL_TIMEOUT, WARPRAIL_IN_LOCK, 0,
                  number(lock), 8, seen.bits);
    }
    if (status != WARPRAIL_OK) return status;
    patience.attend(ctx.ring, WARPRAIL_IN_LOCK, 0, number(lock), ticket, seen.bits);
    sleep_ns(least(1000ull * (ahead - 1), longest_sleep));
    patience.rest(longest_sleep);
  }
  fence();
  return WARPRAIL_OK;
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
        ctx, lock_word(lock), free + kNextTicket, free, 0, pass == 0);
    if (seen.status != WARPRAIL_OK) {
      LimitRetries::failed(ctx.ring);
      return 1;
    }
    if (pass == 0 ? queued(seen.bits) != 0 : seen.bits != free) {
      missed<LimitRetries>(ctx.ring);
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
    return fail(ctx.ring.host, ctx.ring.device, WARPRAIL_OUT_OF_RANGE, WARPRAIL_IN_LOCK, 0,
                number(lock), 8, seen.bits);
  }
  // The low half wraps without a carry into the high one.
  const u64 step = static_cast<unsigned>(seen.bits) == ~0u ? 1 - kNextTicket : 1;
  return atomic_post<WARPRAIL_ATOMIC_ADD, u64>(ctx, lock_word(lock), step, 0);
}

#endif
