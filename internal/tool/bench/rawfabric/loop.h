// Timed loops that make from C the calls that Post and Poll make, with the same flags.
#ifndef WARPRAIL_RAWFABRIC_LOOP_H_
#define WARPRAIL_RAWFABRIC_LOOP_H_

#include "link.h"

struct raw_loop {
  struct raw_link link;
  struct fi_context2* contexts;  // the endpoint's, since a failed loop leaves operations in flight
  uint64_t recv_offset;          // the offset at which payloads arrive
  uint64_t size, count;
  bool sends, leads;
  int yield_after, empty_polls;
  bool immediate_uses_receive;
  uint64_t arrived;
  struct raw_pool rx, tx;  // the caller sets their sizes, which are the windows
};

// Both return 0 or a negative code.
int raw_loop_bounce(struct raw_loop* l);
int raw_loop_stream(struct raw_loop* l);

#endif
