// clang-format off
//go:build !nofabric
//  clang-format on

#include "baseline.h"

#include <rdma/fi_rma.h>
#include <sched.h>
#include <string.h>

#include "timed.h"

static int expired(struct wr_bench* b) {
  if (__atomic_load_n(&b->cancelled, __ATOMIC_RELAXED)) return -FI_EINTR;
  return now_ns() > b->deadline_ns ? -FI_ETIMEDOUT : 0;
}

// Reads the completion queue once.
static int step(struct wr_bench* b) {
  struct fi_cq_data_entry* done = b->endpoint->done;
  ssize_t count = fi_cq_read(b->endpoint->cq, done, WR_BATCH);
  if (count == -FI_EAVAIL) {
    struct wr_failure failure;
    CHECK(wr_read_failure(b->endpoint, &failure));
    return failure.code ? -failure.code : -FI_EOTHER;
  }
  if (count != -FI_EAGAIN) CHECK(count);
  for (ssize_t i = 0; i < count; i++) {
    if ((uintptr_t)done[i].op_context - (uintptr_t)b->contexts < sizeof b->contexts) {
      b->free[b->free_count++] = done[i].op_context;
    } else if (done[i].flags & FI_REMOTE_CQ_DATA) {
      b->noticed++;
    } else if (done[i].flags & FI_RECV) {
      b->latest = (struct fi_context2*)done[i].op_context - b->receives;
      b->spent |= 1u << b->latest;
      b->received++;
    }
  }
  if (count <= 0 && b->yield) sched_yield();
  return ++b->steps % 256 ? 0 : expired(b);
}

static unsigned char* receive_buffer(struct wr_bench* b, int i) {
  return b->memory + b->inbox + i * b->stride;
}

static int repost(struct wr_bench* b) {
  while (b->spent) {
    int i = __builtin_ctz(b->spent);
    b->spent &= b->spent - 1;
    RETRY(b, fi_recv(b->endpoint->ep, receive_buffer(b, i), b->message_size, b->descriptor,
                     FI_ADDR_UNSPEC, &b->receives[i]));
  }
  return 0;
}

static int take_context(struct wr_bench* b, void** context) {
  while (b->free_count == 0) CHECK(step(b));
  *context = b->free[--b->free_count];
  return 0;
}

static int send_message(struct wr_bench* b, uint64_t size) {
  struct wr_endpoint* e = b->endpoint;
  if (size <= e->inject_send) {
    RETRY(b, fi_inject(e->ep, b->memory, size, b->peer));
    return 0;
  }
  struct iovec local = {b->memory, size};
  struct fi_msg msg = {&local, &b->descriptor, 1, b->peer, NULL, 0};
  CHECK(take_context(b, &msg.context));
  RETRY(b, fi_sendmsg(e->ep, &msg, FI_COMPLETION | FI_INJECT_COMPLETE));
  return 0;
}

// Writes one buffer. flags may hold FI_DELIVERY_COMPLETE or FI_REMOTE_CQ_DATA.
static int write_buffer(struct wr_bench* b, uint64_t from, uint64_t to, uint64_t flags) {
  struct wr_endpoint* e = b->endpoint;
  struct iovec local = {b->memory + from * b->stride, b->size};
  struct fi_rma_iov remote = {b->remote_base + to * b->stride, b->size, b->remote_key};
  if (b->size <= e->inject_rma && !(flags & FI_DELIVERY_COMPLETE)) {
    void* src = local.iov_base;
    RETRY(b, flags ? fi_inject_writedata(e->ep, src, b->size, 0, b->peer, remote.addr, remote.key)
                   : fi_inject_write(e->ep, src, b->size, b->peer, remote.addr, remote.key));
    // An injected write holds no context, so nothing else would advance the queue or see the clock.
    return ++b->injected % b->window || flags ? 0 : step(b);
  }
  if (!(flags & FI_DELIVERY_COMPLETE)) flags |= FI_INJECT_COMPLETE;
  struct fi_msg_rma msg = {&local, &b->descriptor, 1, b->peer, &remote, 1, NULL, 0};
  CHECK(take_context(b, &msg.context));
  RETRY(b, fi_writemsg(e->ep, &msg, flags | FI_COMPLETION));
  return 0;
}

static int await(struct wr_bench* b, uint64_t* arrivals) {
  while (*arrivals == 0) CHECK(step(b));
  --*arrivals;
  return 0;
}

static int drain(struct wr_bench* b) {
  while (b->free_count < b->window) CHECK(step(b));
  return 0;
}

int wr_bench_start(struct wr_bench* b) {
  for (b->free_count = 0; b->free_count < b->window; b->free_count++) {
    b->free[b->free_count] = &b->contexts[b->free_count];
  }
  b->spent = (1u << WR_RECEIVES) - 1;
  return repost(b);
}

int wr_bench_meet(struct wr_bench* b, int first) {
  if (first) CHECK(send_message(b, 1));
  CHECK(await(b, &b->received));
  CHECK(repost(b));
  if (!first) CHECK(send_message(b, 1));
  return drain(b);
}

int wr_bench_write(struct wr_bench* b, uint64_t count, uint64_t buffers, int ordered) {
  int64_t start = now_ns();
  for (uint64_t i = 1, buffer = 0; i <= count; i++) {
    CHECK(write_buffer(b, buffer, buffer, ordered && i < count ? 0 : FI_DELIVERY_COMPLETE));
    if (++buffer == buffers) buffer = 0;
  }
  CHECK(drain(b));
  b->elapsed_ns = now_ns() - start;
  return 0;
}

static int serve(struct wr_bench* b, uint64_t round, int by_write) {
  CHECK(drain(b));  // the buffer is ours again
  memcpy(b->memory, &round, b->size < 8 ? b->size : 8);
  CHECK(by_write ? write_buffer(b, 0, 1, FI_REMOTE_CQ_DATA) : send_message(b, b->size));
  return repost(b);  // while the peer is busy
}

int wr_bench_bounce(struct wr_bench* b, uint64_t count, int first, int by_write) {
  int64_t start = now_ns();
  for (uint64_t round = 1; round <= count; round++) {
    if (first) CHECK(serve(b, round, by_write));
    CHECK(await(b, by_write ? &b->noticed : &b->received));
    b->arrived = by_write ? b->stride : (uint64_t)(receive_buffer(b, b->latest) - b->memory);
    if (memcmp(b->memory + b->arrived, &round, b->size < 8 ? b->size : 8)) return WR_CORRUPT;
    if (!first) CHECK(serve(b, round, by_write));
  }
  b->elapsed_ns = now_ns() - start;
  CHECK(repost(b));
  return drain(b);
}
