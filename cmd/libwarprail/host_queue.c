#include "host_queue.h"

#include <string.h>

#include "pointer.h"

// The longest transfer that is queued. Sending a longer one takes more time than a call into Go.
enum { kLongest = 256, kPageSize = 4096 };

// Whether an operation on that heap address of a PE may be queued now.
static bool queues(uint64_t address, int pe) {
  return wr_proxy_packs(&wr.engine) && !wr_has_error(&wr.engine) && wr.peers[pe].heap == NULL &&
         (address & WR_DEVICE_BIT) == 0 && WR_LOAD(&wr.fast_pes) != 0;
}

static bool is_short(const wr_transfer* t) { return t->count == 1 && t->size <= kLongest; }

bool wr_queue_put(const char* call, const wr_transfer* t) {
  const char* source = (const char*)t->local;
  if (!is_short(t) || !queues(t->remote | t->word, t->pe)) return false;
  if (t->size != 0 && (source == NULL || !wr_on_host(source))) return false;
  warprail_slot slots[kLongest / 8 + 2];
  size_t count = 0;
  for (size_t at = 0, size; at < t->size; at += size) {  // no slot splits an aligned word
    uint64_t bits = 0;
    size = 8 - (t->remote + at) % 8;
    if (size == 8 && t->size - at >= 8) {
      memcpy(&bits, source + at, 8);
    } else {
      size = size < t->size - at ? size : t->size - at;
      memcpy(&bits, source + at, size);
    }
    slots[count++] = wr_slot(t->remote + at, t->pe, size, bits);
  }
  if (t->signals) {
    const uint64_t op = WARPRAIL_OP_SIGNAL | WARPRAIL_AFTER_VALUES;
    slots[count++] = wr_slot(t->word, t->pe, t->adds ? op | WARPRAIL_OP_SIGNAL_ADD : op, t->value);
  }
  wr_queue(call, slots, count);
  return true;
}

// A page that Go has found to be writable host memory, and wr.completed at that time. Until a quiet
// has changed the latter, a get is filling the page, which therefore stays as it is.
static _Thread_local struct {
  uintptr_t page;
  uint64_t completed;
} checked;

void wr_note_destination(const wr_transfer* t) {
  if (!is_short(t) || !queues(t->remote, t->pe) || !wr_on_host((void*)t->local)) return;
  checked.page = t->local / kPageSize;
  checked.completed = WR_LOAD(&wr.completed);
}

bool wr_queue_get(const char* call, const wr_transfer* t) {
  if (!is_short(t) || !queues(t->remote, t->pe)) return false;
  const uintptr_t first = t->local / kPageSize, last = (t->local + t->size - 1) / kPageSize;
  const bool known = first != 0 && first == checked.page && last == first &&
                     checked.completed == WR_LOAD(&wr.completed);
  if (!known && wr_host_offset((void*)t->local, t->size) == WR_NOWHERE) return false;
  const warprail_slot slots[] = {wr_slot(t->remote, t->pe, WARPRAIL_OP_GET, t->size),
                                 {0, t->local}};
  wr_queue(call, slots, 2);
  return true;
}

bool wr_queue_atomic(const char* call, uint64_t word, int kind, uint64_t operand, int pe) {
  if (!queues(word, pe)) return false;
  const warprail_slot slots[] = {wr_slot(word, pe, WARPRAIL_OP_ATOMIC, operand),
                                 {0, (uint64_t)kind}};
  wr_queue(call, slots, 2);
  return true;
}
