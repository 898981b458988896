// Locks, which are internal/core's. A call to Go costs several times as much as a lock, so where
// this thread can load and store the word, it takes a free lock and releases a held one here. All
// waiting and every error is left to Go, whose calls may leave an atomic queued.
#include <warprail/detail/lock_word.h>

#include "calls.h"

static const uint64_t kOneTicket = 1ull << WARPRAIL_LOCK_NEXT_SHIFT;
static const uint64_t kTicketMask = (1ull << WARPRAIL_LOCK_HOLDER_SHIFT) - 1;

static bool is_free(uint64_t word) {
  return word >> WARPRAIL_LOCK_NEXT_SHIFT == (word & kTicketMask);
}

static bool take_if_free(void* lock) {
  uint64_t* word = wr_direct_word(lock, WR_LOCK_HOME);
  if (word == NULL) return false;
  uint64_t seen = WR_LOAD(word);
  const uint64_t holder = (uint64_t)wr.job.rank << WARPRAIL_LOCK_HOLDER_SHIFT;
  return is_free(seen) && __atomic_compare_exchange_n(word, &seen, (seen + kOneTicket) ^ holder,
                                                      false, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED);
}

// Serves the next ticket and clears the holder.
static bool release_if_held(uint64_t* word) {
  const uint64_t seen = WR_LOAD(word);
  if (is_free(seen)) return false;
  __atomic_fetch_xor(word, (seen % kOneTicket) ^ ((seen + 1) & kTicketMask), __ATOMIC_SEQ_CST);
  return true;
}

static uint64_t resolve_lock(const char* call, void* lock) {
  return wr_resolve_words(call, lock, 1, sizeof(uint64_t), WR_LOCK_HOME);
}

static bool take(const char* call, void* lock, bool waits) {
  if (take_if_free(lock)) return true;
  const uint64_t address = resolve_lock(call, lock);
  if (address == WR_NOWHERE) return false;
  bool held = false;
  const int code = WR_GO(call, goLock(address, waits, &held));
  wr_note_queued();
  return code == 0 && held;
}

void warprail_lock(const char* call, void* lock) { take(call, lock, true); }

int warprail_try_lock(const char* call, void* lock) { return take(call, lock, false); }

void warprail_unlock(const char* call, void* lock) {
  uint64_t* word = wr_direct_word(lock, WR_LOCK_HOME);
  if (word != NULL) {
    if (wr_quiet(call) != 0 || release_if_held(word)) return;
  }
  const uint64_t address = resolve_lock(call, lock);
  if (address == WR_NOWHERE) return;
  (void)WR_GO(call, goUnlock(address));
  wr_note_queued();
}
