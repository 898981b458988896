// clang-format off
//go:build !nofabric
//  clang-format on

#include "loop.h"

#include <rdma/fi_rma.h>
#include <sched.h>

#include "timed.h"

static void start(struct wr_loop* l) {
  struct fi_context2* context = l->endpoint->contexts;
  while (l->rx.count < l->rx.size) l->rx.free[l->rx.count++] = context++;
  while (l->tx.count < l->tx.size) l->tx.free[l->tx.count++] = context++;
}

// Reads the completion queue once.
static int step(struct wr_loop* l) {
  struct fi_cq_data_entry* done = l->endpoint->done;
  ssize_t count = fi_cq_read(l->endpoint->cq, done, WR_BATCH);
  if (count == -FI_EAVAIL) {
    struct wr_failure failure;
    CHECK(wr_read_failure(l->endpoint, &failure));
    return failure.code ? -failure.code : -FI_EOTHER;
  }
  if (count != -FI_EAGAIN) CHECK(count);
  for (ssize_t i = 0; i < count; i++) {
    size_t slot = ((uintptr_t)done[i].op_context - (uintptr_t)l->endpoint->contexts) /
                  sizeof(struct fi_context2);
    if (slot < (size_t)l->rx.size) {
      l->rx.free[l->rx.count++] = done[i].op_context;
      l->arrived++;
    } else if (slot < (size_t)(l->rx.size + l->tx.size)) {
      l->tx.free[l->tx.count++] = done[i].op_context;
    } else if (done[i].flags & FI_REMOTE_CQ_DATA) {
      l->arrived++;
    }
  }
  if (count > 0) {
    l->empty_polls = 0;
  } else if (++l->empty_polls == l->patience) {
    l->empty_polls = 0;
    sched_yield();
  }
  return __atomic_load_n(&l->cancelled, __ATOMIC_RELAXED) ? -FI_EINTR : 0;
}

// Payloads count from 1. Any other number stands for an empty one, which marks a start or an end.
static struct iovec payload(struct wr_loop* l, uint64_t i) {
  if (i < 1 || i > l->count) return (struct iovec){0};
  return (struct iovec){(void*)((i - 1) * l->size), l->size};
}

// Sends or writes payload i. Unless flags asks for delivery, a write carries immediate data.
static int emit(struct wr_loop* l, uint64_t i, uint64_t flags) {
  while (l->tx.count == 0) CHECK(step(l));
  void* context = l->tx.free[--l->tx.count];
  struct iovec local = payload(l, i);
  struct fi_rma_iov remote = {l->remote_base + l->inbox + (uintptr_t)local.iov_base, local.iov_len,
                              l->remote_key};
  local.iov_base = (void*)(l->memory + (uintptr_t)local.iov_base);
  void* descriptor = (void*)l->descriptor;
  flags |= FI_COMPLETION;
  if (!(flags & FI_DELIVERY_COMPLETE)) {
    flags |= FI_INJECT_COMPLETE | (l->sends ? 0 : FI_REMOTE_CQ_DATA);
    if (l->inject && local.iov_len <= l->inject) flags |= FI_INJECT;
  }
  if (l->sends) {
    struct fi_msg msg = {&local, &descriptor, 1, l->peer, context, 0};
    RETRY(l, fi_sendmsg(l->endpoint->ep, &msg, flags));
  } else {
    struct fi_msg_rma msg = {&local, &descriptor, 1, l->peer, &remote, 1, context, 0};
    RETRY(l, fi_writemsg(l->endpoint->ep, &msg, flags));
  }
  return 0;
}

// Posts a receive for payload i, if its arrival needs one.
static int expect(struct wr_loop* l, uint64_t i, uint64_t flags) {
  if (!l->sends && !l->notices_use_receives) return 0;
  while (l->rx.count == 0) CHECK(step(l));
  struct iovec local = payload(l, i);
  local.iov_base = (void*)(l->memory + l->inbox + (uintptr_t)local.iov_base);
  void* descriptor = (void*)l->descriptor;
  struct fi_msg msg = {&local, &descriptor, 1, FI_ADDR_UNSPEC, l->rx.free[--l->rx.count], 0};
  RETRY(l, fi_recvmsg(l->endpoint->ep, &msg, flags | FI_COMPLETION));
  return 0;
}

static int await(struct wr_loop* l, uint64_t arrivals) {
  while (l->arrived < arrivals) CHECK(step(l));
  return 0;
}

static int drain(struct wr_loop* l) {
  while (l->tx.count < l->tx.size) CHECK(step(l));
  return 0;
}

int wr_loop_bounce(struct wr_loop* l) {
  start(l);
  if (!l->leads) CHECK(expect(l, 0, 0));
  for (uint64_t i = 0; i <= l->count + 1; i++) {
    if (i == 1) l->elapsed_ns = -now_ns();
    if (i == l->count + 1) l->elapsed_ns += now_ns();
    if (!l->leads) CHECK(await(l, i + 1));
    CHECK(emit(l, i, 0));
    if (l->leads || i <= l->count) CHECK(expect(l, l->leads ? i : i + 1, 0));
    if (l->leads) CHECK(await(l, i + 1));
  }
  return drain(l);
}

// FI_MORE, if another post follows this one at once.
static uint64_t more(const struct wr_pool* pool, uint64_t i, uint64_t last) {
  return pool->count > 1 && i < last ? FI_MORE : 0;
}

static int sink(struct wr_loop* l) {
  CHECK(expect(l, 0, 0));
  CHECK(await(l, 1));
  uint64_t i = 1;
  if (!l->sends) CHECK(expect(l, 0, 0));
  for (; l->sends && i <= l->count && l->rx.count > 0; i++) {
    CHECK(expect(l, i, more(&l->rx, i, l->count)));
  }
  CHECK(emit(l, 0, 0));
  for (; l->sends && i <= l->count; i++) CHECK(expect(l, i, more(&l->rx, i, l->count)));
  CHECK(await(l, l->sends ? 1 + l->count : 2));
  if (l->sends) CHECK(emit(l, 0, 0));
  return drain(l);
}

int wr_loop_stream(struct wr_loop* l) {
  start(l);
  if (!l->leads) return sink(l);
  CHECK(expect(l, 0, 0));
  CHECK(emit(l, 0, 0));
  CHECK(await(l, 1));
  if (l->sends) CHECK(expect(l, 0, 0));
  CHECK(drain(l));
  int64_t begin = now_ns();
  for (uint64_t i = 1; i <= l->count; i++) {
    while (l->tx.count == 0) CHECK(step(l));
    CHECK(emit(l, i, more(&l->tx, i, l->count) | (l->sends ? 0 : FI_DELIVERY_COMPLETE)));
  }
  CHECK(drain(l));
  if (l->sends) CHECK(await(l, 2));
  l->elapsed_ns = now_ns() - begin;
  if (!l->sends) CHECK(emit(l, 0, 0));
  return drain(l);
}
