// Locks, by the protocol of pkg/shmem/lock.go: the high half of the word on PE 0 is the next
// ticket, and its low half the ticket that is served.
#include "calls.h"

static const uint64_t kOneTicket = 1ull << 32;

static bool unheld(uint64_t lock) { return (uint32_t)(lock >> 32) == (uint32_t)lock; }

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
  const uint32_t ticket = (uint32_t)(seen >> 32);
  for (wr_patience patience = {0}; (uint32_t)seen != ticket;) {
    const uint32_t served = (uint32_t)seen;
    if (!wr_pause(&patience) &&
        WR_GO(call, goAwaitLock(wr_waited_ns(&patience), ticket - served)) != 0) {
      return;
    }
    if (!fetch(call, lock, WARPRAIL_ATOMIC_FETCH, 0, 0, &seen)) return;
    if ((uint32_t)seen != served) patience = (wr_patience){0};
    if (ticket - (uint32_t)seen >= (uint32_t)(seen >> 32) - (uint32_t)seen) {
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
  const uint64_t step = (uint32_t)seen == UINT32_MAX ? 1 - kOneTicket : 1;  // no carry
  warprail_update(call, lock, WARPRAIL_ATOMIC_ADD | WARPRAIL_ATOMIC_WIDE, step, 0);
}
