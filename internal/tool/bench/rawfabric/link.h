// What the timed loops in side.c and loop.c share: a connected endpoint, and how it is polled.
// Every libfabric call here is inline dispatch, so the package links against no library.
#ifndef WARPRAIL_RAWFABRIC_LINK_H_
#define WARPRAIL_RAWFABRIC_LINK_H_

#include <rdma/fabric.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

enum {
  RAW_BATCH = 256,      // completions in one read
  RAW_CONTEXTS = 1024,  // operations in flight in one direction
};

// An endpoint, its one peer, and a registered region at each end.
struct raw_link {
  struct fid_ep* ep;
  struct fid_cq* cq;
  fi_addr_t peer;
  uintptr_t memory, descriptor;
  uint64_t remote_base, remote_key;
  uint64_t inject_send, inject_rma;  // the longest payloads that may be injected
  int cancelled;                     // set by another thread
  int64_t elapsed_ns;                // of the last timed loop
  struct fi_cq_data_entry done[RAW_BATCH];
};

// The free contexts of one direction.
struct raw_pool {
  int size, count;
  struct fi_context2* free[RAW_CONTEXTS];
};

#define CHECK(call)          \
  do {                       \
    int rc_ = (int)(call);   \
    if (rc_ < 0) return rc_; \
  } while (0)

// Repeats a post while the provider is busy. The including file defines step(), which polls once.
#define RETRY(state, call)                                       \
  do {                                                           \
    ssize_t posted_;                                             \
    while ((posted_ = (call)) == -FI_EAGAIN) CHECK(step(state)); \
    CHECK(posted_);                                              \
  } while (0)

static inline int64_t now_ns(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec * INT64_C(1000000000) + t.tv_nsec;
}

// Returns the negative code of the failed operation at the head of the completion queue.
static inline int read_failure(struct raw_link* link) {
  struct {
    struct fi_cq_err_entry known;
    uint64_t later[16];  // a library newer than these headers writes more fields
  } entry = {0};
  CHECK(fi_cq_readerr(link->cq, &entry.known, 0));
  return entry.known.err ? -abs(entry.known.err) : -FI_EOTHER;  // shm negates some codes
}

// Reads the completion queue once, into link->done. Returns how many, or a negative code.
static inline int read_completions(struct raw_link* link) {
  if (__atomic_load_n(&link->cancelled, __ATOMIC_RELAXED)) return -FI_EINTR;
  ssize_t count = fi_cq_read(link->cq, link->done, RAW_BATCH);
  if (count == -FI_EAGAIN) return 0;
  return count == -FI_EAVAIL ? read_failure(link) : (int)count;
}

#endif  // WARPRAIL_RAWFABRIC_LINK_H_
