// The operations that C hands the proxy through the host queue, since a call into Go costs more
// than they do. A put of up to 8 bytes always goes this way. The others do only amid a burst, where
// Go would not send them at once either.
#ifndef WARPRAIL_HOST_QUEUE_H_
#define WARPRAIL_HOST_QUEUE_H_

#include "calls.h"

#pragma GCC visibility push(hidden)

static inline warprail_slot wr_slot(uint64_t address, int pe, uint64_t op, uint64_t value) {
  return (warprail_slot){address | (uint64_t)pe << WARPRAIL_PE_SHIFT | op << WARPRAIL_OP_SHIFT,
                         value};
}

// Queues the slots of one operation, and waits while there is no room.
static inline void wr_queue(const char* call, const warprail_slot* slots, size_t count) {
  while (!WR_MOSTLY(wr_try_queue(&wr.engine, slots, count))) {
    if (WR_GO(call, goPush()) != 0) return;
  }
  if (wr_proxy_sleeps(&wr.engine)) (void)WR_GO(call, goPush());
}

// Each of these takes a checked operation, and gives whether it has queued it.

// A put, with its signal if it has one.
bool wr_queue_put(const char* call, const wr_transfer* t);
// A get that does not block.
bool wr_queue_get(const char* call, const wr_transfer* t);
// An atomic that fetches nothing.
bool wr_queue_atomic(const char* call, uint64_t word, int kind, uint64_t operand, int pe);

// Follows a get that does not block, and whose destination Go has accepted.
void wr_note_destination(const wr_transfer* t);

#pragma GCC visibility pop

#endif  // WARPRAIL_HOST_QUEUE_H_
