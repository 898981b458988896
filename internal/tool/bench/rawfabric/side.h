// Timed loops that call libfabric in the fastest way known: what the provider can do with nothing
// on top. The registered memory holds the payload buffers, and then the receive buffers.
#ifndef WARPRAIL_RAWFABRIC_SIDE_H_
#define WARPRAIL_RAWFABRIC_SIDE_H_

#include "link.h"

enum {
  RAW_RECEIVES = 4,      // kept posted
  RAW_CORRUPT = -10000,  // beside libfabric's codes: a payload was wrong
};

struct raw_side {
  struct raw_link link;
  uint64_t size;          // of one write or message
  uint64_t message_size;  // of a receive buffer
  uint64_t recv_offset,
      stride;          // where the receive buffers start, and the distance between buffers
  bool yield;          // the two sides share a core
  uint64_t arrived;    // the offset at which the last bounce landed
  struct raw_pool tx;  // the caller sets its size, which is the window

  // Private to the loops.
  uint64_t injected;
  uint64_t received, noticed;  // messages, and writes with immediate data, that no loop has taken
  int latest;                  // the receive that completed last
  unsigned spent;              // a bit for each receive that is not posted
  struct fi_context2 contexts[RAW_CONTEXTS], receives[RAW_RECEIVES];
};

// All return 0 or a negative code.

// Posts the receives.
int raw_side_start(struct raw_side* s);
// Exchanges a message with the peer. One side goes first; the other only answers.
int raw_side_barrier(struct raw_side* s, bool first);
// Writes buffer i % buffers to the peer's of the same number, count times, through delivery.
// ordered says that a write's delivery implies that of the earlier ones.
int raw_side_write(struct raw_side* s, uint64_t count, uint64_t buffers, bool ordered);
// Bounces buffer 0 count times, as a message or as a write with immediate data into buffer 1.
int raw_side_bounce(struct raw_side* s, uint64_t count, bool first, bool by_write);

#endif
