// Locks, by the protocol of pkg/shmem/lock.go. A holder leaves its rank out of the word: a C
// program's PEs close together, so no waiter needs it.
#include <warprail/detail/lock_word.h>

#include "calls.h"

static const uint64_t kOneTicket = 1ull << WARPRAIL_LOCK_NEXT_SHIFT;
static const uint32_t kTicketMask = (1u << WARPRAIL_LOCK_HOLDER_SHIFT) - 1;

static uint32_t next_ticket(uint64_t lock) { return (uint32_t)(lock >> WARPRAIL_LOCK_NEXT_SHIFT); }

// How many tickets are served before that one.
static uint32_t ahead_of(uint32_t ticket, uint64_t lock) {
  return (ticket - (uint32_t)lock) & kTicketMask;
}

static bool unheld(uint64_t lock) { return ahead_of(next_ticket(lock), lock) == 0; }

// Gives false if the call has failed, which an error handler lets it survive.
static bool fetch(const char* call, void* lock, int kind, uint64_t operand, uint64_t comparand,
                  uint64_t* old) {
  const unsigned before = wr_failures();
  *old = warprail_fetch(call, lock, kind | WARPRAIL_ATOMIC_WIDE, operand, comparand, 0);
  return wr_failures() == before;
}

void warprail_lock(const char* call, void* lock) {
  uint64_t seen;
  if (!fetch(call, lock, WARPRAIL_ATOMIC_ADD, kOneTicket, 0, &seen)) return;
  const uint32_t ticket = next_ticket(seen);
  for (wr_patience patience = {0}; ahead_of(ticket, seen) != 0;) {
    const uint32_t ahead = ahead_of(ticket, seen);
    if (!wr_pause(&patience) && WR_GO(call, goAwaitLock(wr_waited_ns(&patience), ahead)) != 0) {
      return;
    }
    if (!fetch(call, lock, WARPRAIL_ATOMIC_FETCH, 0, 0, &seen)) return;
    if (ahead_of(ticket, seen) != ahead) patience = (wr_patience){0};
    if (ahead_of(ticket, seen) >= ahead_of(next_ticket(seen), seen)) {
      return warprail_fail(call, WARPRAIL_OUT_OF_RANGE,
                           "the lock was overwritten while ticket %u waited", ticket);
    }
  }
}

int warprail_try_lock(const char* call, void* lock) {
  uint64_t seen, found;
  return fetch(call, lock, WARPRAIL_ATOMIC_FETCH, 0, 0, &seen) && unheld(seen) &&
         fetch(call, lock, WARPRAIL_ATOMIC_COMPARE_SWAP, seen + kOneTicket, seen, &found) &&
         found == seen;
}

void warprail_unlock(const char* call, void* lock) {
  const unsigned before = wr_failures();
  uint64_t seen;
  warprail_quiet(call);
  if (wr_failures() != before || !fetch(call, lock, WARPRAIL_ATOMIC_FETCH, 0, 0, &seen)) return;
  if (unheld(seen)) return warprail_fail(call, WARPRAIL_OUT_OF_RANGE, "the lock is not held");
  const uint64_t release = seen % kOneTicket ^ ((seen + 1) & kTicketMask);
  warprail_update(call, lock, WARPRAIL_ATOMIC_XOR | WARPRAIL_ATOMIC_WIDE, release, 0);
}
