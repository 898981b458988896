// clang-format off
//go:build !nofabric
//  clang-format on

#include "side.h"

#include <sched.h>
#include <string.h>

// Reads the completion queue once.
static int step(struct raw_side* s) {
  const struct fi_cq_data_entry* done = s->link.done;
  int count = read_completions(&s->link);
  CHECK(count);
  for (int i = 0; i < count; i++) {
    if ((uintptr_t)done[i].op_context - (uintptr_t)s->contexts < sizeof s->contexts) {
      s->tx.free[s->tx.count++] = done[i].op_context;
    } else if (done[i].flags & FI_REMOTE_CQ_DATA) {
      s->noticed++;
    } else if (done[i].flags & FI_RECV) {
      s->latest = (struct fi_context2*)done[i].op_context - s->receives;
      s->spent |= 1u << s->latest;
      s->received++;
    }
  }
  if (count == 0 && s->yield) sched_yield();
  return 0;
}

static unsigned char* memory(struct raw_side* s) { return (unsigned char*)s->link.memory; }

static unsigned char* receive_buffer(struct raw_side* s, int i) {
  return memory(s) + s->recv_offset + i * s->stride;
}

static int repost(struct raw_side* s) {
  while (s->spent) {
    int i = __builtin_ctz(s->spent);
    s->spent &= s->spent - 1;
    RETRY(s, fi_recv(s->link.ep, receive_buffer(s, i), s->message_size, (void*)s->link.descriptor,
                     FI_ADDR_UNSPEC, &s->receives[i]));
  }
  return 0;
}

static int take_context(struct raw_side* s, void** context) {
  while (s->tx.count == 0) CHECK(step(s));
  *context = s->tx.free[--s->tx.count];
  return 0;
}

static int send_message(struct raw_side* s, uint64_t size) {
  struct raw_link* link = &s->link;
  if (size <= link->inject_send) {
    RETRY(s, fi_inject(link->ep, memory(s), size, link->peer));
    return 0;
  }
  struct iovec local = {memory(s), size};
  void* descriptor = (void*)link->descriptor;
  struct fi_msg msg = {&local, &descriptor, 1, link->peer, NULL, 0};
  CHECK(take_context(s, &msg.context));
  RETRY(s, fi_sendmsg(link->ep, &msg, FI_COMPLETION | FI_INJECT_COMPLETE));
  return 0;
}

// Writes one buffer. flags may hold FI_DELIVERY_COMPLETE or FI_REMOTE_CQ_DATA.
static int write_buffer(struct raw_side* s, uint64_t from, uint64_t to, uint64_t flags) {
  struct raw_link* link = &s->link;
  struct iovec local = {memory(s) + from * s->stride, s->size};
  struct fi_rma_iov remote = {link->remote_base + to * s->stride, s->size, link->remote_key};
  if (s->size <= link->inject_rma && !(flags & FI_DELIVERY_COMPLETE)) {
    void* src = local.iov_base;
    RETRY(s, flags ? fi_inject_writedata(link->ep, src, s->size, 0, link->peer, remote.addr, remote.key)
                   : fi_inject_write(link->ep, src, s->size, link->peer, remote.addr, remote.key));
    // An injected write holds no context, so nothing else would read the completion queue.
    return ++s->injected % s->tx.size || flags ? 0 : step(s);
  }
  if (!(flags & FI_DELIVERY_COMPLETE)) flags |= FI_INJECT_COMPLETE;
  void* descriptor = (void*)link->descriptor;
  struct fi_msg_rma msg = {&local, &descriptor, 1, link->peer, &remote, 1, NULL, 0};
  CHECK(take_context(s, &msg.context));
  RETRY(s, fi_writemsg(link->ep, &msg, flags | FI_COMPLETION));
  return 0;
}

static int await(struct raw_side* s, uint64_t* arrivals) {
  while (*arrivals == 0) CHECK(step(s));
  --*arrivals;
  return 0;
}

static int drain(struct raw_side* s) {
  while (s->tx.count < s->tx.size) CHECK(step(s));
  return 0;
}

int raw_side_start(struct raw_side* s) {
  for (s->tx.count = 0; s->tx.count < s->tx.size; s->tx.count++) {
    s->tx.free[s->tx.count] = &s->contexts[s->tx.count];
  }
  s->spent = (1u << RAW_RECEIVES) - 1;
  return repost(s);
}

int raw_side_barrier(struct raw_side* s, bool first) {
  if (first) CHECK(send_message(s, 1));
  CHECK(await(s, &s->received));
  CHECK(repost(s));
  if (!first) CHECK(send_message(s, 1));
  return drain(s);
}

int raw_side_write(struct raw_side* s, uint64_t count, uint64_t buffers, bool ordered) {
  int64_t start = now_ns();
  for (uint64_t i = 1, buffer = 0; i <= count; i++) {
    CHECK(write_buffer(s, buffer, buffer, ordered && i < count ? 0 : FI_DELIVERY_COMPLETE));
    if (++buffer == buffers) buffer = 0;
  }
  CHECK(drain(s));
  s->link.elapsed_ns = now_ns() - start;
  return 0;
}

static int send_round(struct raw_side* s, uint64_t round, bool by_write) {
  CHECK(drain(s));  // the buffer is ours again
  memcpy(memory(s), &round, s->size < 8 ? s->size : 8);
  CHECK(by_write ? write_buffer(s, 0, 1, FI_REMOTE_CQ_DATA) : send_message(s, s->size));
  return repost(s);  // while the peer is busy
}

int raw_side_bounce(struct raw_side* s, uint64_t count, bool first, bool by_write) {
  int64_t start = now_ns();
  for (uint64_t round = 1; round <= count; round++) {
    if (first) CHECK(send_round(s, round, by_write));
    CHECK(await(s, by_write ? &s->noticed : &s->received));
    s->arrived = by_write ? s->stride : (uint64_t)(receive_buffer(s, s->latest) - memory(s));
    if (memcmp(memory(s) + s->arrived, &round, s->size < 8 ? s->size : 8)) return RAW_CORRUPT;
    if (!first) CHECK(send_round(s, round, by_write));
  }
  s->link.elapsed_ns = now_ns() - start;
  CHECK(repost(s));
  return drain(s);
}
