// clang-format off
//go:build !nofabric
//  clang-format on

#include "loop.h"

#include <sched.h>

static void start(struct raw_loop* l) {
  struct fi_context2* context = l->contexts;
  while (l->rx.count < l->rx.size) l->rx.free[l->rx.count++] = context++;
  while (l->tx.count < l->tx.size) l->tx.free[l->tx.count++] = context++;
}

// Reads the completion queue once.
static int step(struct raw_loop* l) {
  const struct fi_cq_data_entry* done = l->link.done;
  int count = read_completions(&l->link);
  CHECK(count);
  for (int i = 0; i < count; i++) {
    size_t slot = ((uintptr_t)done[i].op_context - (uintptr_t)l->contexts) /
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
  } else if (++l->empty_polls == l->yield_after) {
    l->empty_polls = 0;
    sched_yield();
  }
  return 0;
}

// Payloads count from 1. Any other number stands for an empty one, which marks a start or an end.
static struct iovec payload(struct raw_loop* l, uint64_t i) {
  if (i < 1 || i > l->count) return (struct iovec){0};
  return (struct iovec){(void*)((i - 1) * l->size), l->size};
}

// Sends or writes payload i. Unless flags asks for delivery, a write carries immediate data.
static int emit(struct raw_loop* l, uint64_t i, uint64_t flags) {
  while (l->tx.count == 0) CHECK(step(l));
  void* context = l->tx.free[--l->tx.count];
  struct iovec local = payload(l, i);
  struct fi_rma_iov remote = {l->link.remote_base + l->recv_offset + (uintptr_t)local.iov_base, local.iov_len,
                              l->link.remote_key};
  local.iov_base = (void*)(l->link.memory + (uintptr_t)local.iov_base);
  void* descriptor = (void*)l->link.descriptor;
  flags |= FI_COMPLETION;
  if (!(flags & FI_DELIVERY_COMPLETE)) {
    flags |= FI_INJECT_COMPLETE | (l->sends ? 0 : FI_REMOTE_CQ_DATA);
    uint64_t inject = l->sends ? l->link.inject_send : l->link.inject_rma;
    if (inject && local.iov_len <= inject) flags |= FI_INJECT;
  }
  if (l->sends) {
    struct fi_msg msg = {&local, &descriptor, 1, l->link.peer, context, 0};
    RETRY(l, fi_sendmsg(l->link.ep, &msg, flags));
  } else {
    struct fi_msg_rma msg = {&local, &descriptor, 1, l->link.peer, &remote, 1, context, 0};
    RETRY(l, fi_writemsg(l->link.ep, &msg, flags));
  }
  return 0;
}

// Posts a receive for payload i, if its arrival needs one.
static int expect(struct raw_loop* l, uint64_t i, uint64_t flags) {
  if (!l->sends && !l->immediate_uses_receive) return 0;
  while (l->rx.count == 0) CHECK(step(l));
  struct iovec local = payload(l, i);
  local.iov_base = (void*)(l->link.memory + l->recv_offset + (uintptr_t)local.iov_base);
  void* descriptor = (void*)l->link.descriptor;
  struct fi_msg msg = {&local, &descriptor, 1, FI_ADDR_UNSPEC, l->rx.free[--l->rx.count], 0};
  RETRY(l, fi_recvmsg(l->link.ep, &msg, flags | FI_COMPLETION));
  return 0;
}

static int await(struct raw_loop* l, uint64_t arrivals) {
  while (l->arrived < arrivals) CHECK(step(l));
  return 0;
}

static int drain(struct raw_loop* l) {
  while (l->tx.count < l->tx.size) CHECK(step(l));
  return 0;
}

int raw_loop_bounce(struct raw_loop* l) {
  start(l);
  if (!l->leads) CHECK(expect(l, 0, 0));
  for (uint64_t i = 0; i <= l->count + 1; i++) {
    if (i == 1) l->link.elapsed_ns = -now_ns();
    if (i == l->count + 1) l->link.elapsed_ns += now_ns();
    if (!l->leads) CHECK(await(l, i + 1));
    CHECK(emit(l, i, 0));
    if (l->leads || i <= l->count) CHECK(expect(l, l->leads ? i : i + 1, 0));
    if (l->leads) CHECK(await(l, i + 1));
  }
  return drain(l);
}

// FI_MORE, if another post follows this one at once.
static uint64_t more(const struct raw_pool* pool, uint64_t i, uint64_t last) {
  return pool->count > 1 && i < last ? FI_MORE : 0;
}

static int sink(struct raw_loop* l) {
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

int raw_loop_stream(struct raw_loop* l) {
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
  l->link.elapsed_ns = now_ns() - begin;
  if (!l->sends) CHECK(emit(l, 0, 0));
  return drain(l);
}
