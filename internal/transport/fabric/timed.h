// What the timed loops in baseline.c and loop.c share. Each defines its own step().
#ifndef WARPRAIL_FABRIC_TIMED_H_
#define WARPRAIL_FABRIC_TIMED_H_

#include <time.h>

#include "endpoint.h"

#define CHECK(call)          \
  do {                       \
    int rc_ = (int)(call);   \
    if (rc_ < 0) return rc_; \
  } while (0)

// Repeats a post while the provider is busy.
#define RETRY(b, call)                                       \
  do {                                                       \
    ssize_t posted_;                                         \
    while ((posted_ = (call)) == -FI_EAGAIN) CHECK(step(b)); \
    CHECK(posted_);                                          \
  } while (0)

static inline int64_t now_ns(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec * INT64_C(1000000000) + t.tv_nsec;
}

#endif  // WARPRAIL_FABRIC_TIMED_H_
