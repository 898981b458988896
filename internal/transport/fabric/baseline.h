// Timed loops that call libfabric directly: what the provider can do with nothing on top.
#ifndef WARPRAIL_FABRIC_BASELINE_H_
#define WARPRAIL_FABRIC_BASELINE_H_

#include "endpoint.h"

enum {
  WR_CONTEXTS = 1024,
  WR_RECEIVES = 4,      // kept posted
  WR_CORRUPT = -10000,  // beside libfabric's codes: a payload was wrong
};

struct wr_bench {
  struct wr_endpoint* endpoint;
  fi_addr_t peer;
  unsigned char* memory;  // registered; laid out by the caller
  void* descriptor;
  uint64_t remote_base, remote_key;
  uint64_t size;           // of one write or message
  uint64_t message_size;   // of a receive buffer
  uint64_t inbox, stride;  // where the receive buffers start, and the distance between buffers
  int window;              // operations in flight, at most WR_CONTEXTS
  int yield;               // the two sides share a core
  int64_t deadline_ns;     // on CLOCK_MONOTONIC
  int cancelled;           // set by another thread
  int64_t elapsed_ns;      // of the last loop
  uint64_t arrived;        // where the last bounce landed

  // Private to the loops.
  uint64_t steps, injected;
  uint64_t received, noticed;  // arrivals that no loop has taken yet
  int latest;                  // the receive that completed last
  unsigned spent;              // a bit for each receive that is not posted
  int free_count;
  struct fi_context2* free[WR_CONTEXTS];
  struct fi_context2 contexts[WR_CONTEXTS], receives[WR_RECEIVES];
};

// All return 0 or a negative code.

// Posts the receives.
int wr_bench_start(struct wr_bench* b);
// Exchanges a message with the peer. One side goes first; the other only answers.
int wr_bench_meet(struct wr_bench* b, int first);
// Writes buffer i % buffers to the peer's of the same number, count times, through delivery.
// ordered says that a write's delivery implies that of the earlier ones.
int wr_bench_write(struct wr_bench* b, uint64_t count, uint64_t buffers, int ordered);
// Bounces buffer 0 count times, as a message or as a write with immediate data into buffer 1.
int wr_bench_bounce(struct wr_bench* b, uint64_t count, int first, int by_write);

#endif
