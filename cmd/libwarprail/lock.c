// Locks, which are internal/core's. Taking or releasing one may leave an atomic queued.
#include "calls.h"

static uint64_t resolve_lock(const char* call, void* lock) {
  return wr_resolve_words(call, lock, 1, sizeof(uint64_t), 0);
}

static bool take(const char* call, void* lock, bool waits) {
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
  const uint64_t address = resolve_lock(call, lock);
  if (address == WR_NOWHERE) return;
  (void)WR_GO(call, goUnlock(address));
  wr_note_queued();
}
