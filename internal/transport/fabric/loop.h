// Timed loops that make from C the calls that Post and Poll make, with the same flags.
#ifndef WARPRAIL_FABRIC_LOOP_H_
#define WARPRAIL_FABRIC_LOOP_H_

#include "endpoint.h"

// Free contexts of one direction.
struct wr_pool {
  int size, count;
  struct fi_context2* free[1024];
};

struct wr_loop {
  struct wr_endpoint* endpoint;
  fi_addr_t peer;
  uintptr_t memory, descriptor;
  uint64_t remote_base, remote_key;
  uint64_t inbox;  // the offset at which payloads arrive
  uint64_t size, count;
  uint64_t inject;  // the longest payload to inject, or 0
  bool sends, leads;
  int patience, empty_polls;
  bool notices_use_receives;
  int cancelled;  // set by another thread
  int64_t elapsed_ns;
  uint64_t arrived;
  struct wr_pool rx, tx;  // the caller sets their sizes, which are the windows
};

// Both return 0 or a negative code.
int wr_loop_bounce(struct wr_loop* l);
int wr_loop_stream(struct wr_loop* l);

#endif
