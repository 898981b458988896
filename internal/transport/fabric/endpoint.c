// clang-format off
//go:build !nofabric
//  clang-format on

#include "endpoint.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>
#include <stdio.h>
#include <stdlib.h>

static size_t size_option(struct fid_ep* ep, int option, size_t otherwise) {
  size_t value, length = sizeof value;
  return fi_getopt(&ep->fid, FI_OPT_ENDPOINT, option, &value, &length) ? otherwise : value;
}

static int turn_off(struct fid_ep* ep, int option) {
  bool value = false;
  return fi_setopt(&ep->fid, FI_OPT_ENDPOINT, option, &value, sizeof value);
}

// Older libraries lack some options.
static int turn_off_if_known(struct fid_ep* ep, int option) {
  int rc = turn_off(ep, option);
  return rc == -FI_ENOPROTOOPT ? 0 : rc;
}

#define TRY(function, ...)          \
  do {                              \
    *step = #function;              \
    int rc = function(__VA_ARGS__); \
    if (rc) return rc;              \
  } while (0)

int wr_open(struct wr_endpoint* e, struct fi_info* info, const char** step) {
  *step = "calloc";
  e->contexts = calloc(e->options.slots, sizeof *e->contexts);
  if (!e->contexts) return -FI_ENOMEM;

  // Delivery was asked for to learn that it exists. As a default it would cost every send an ack.
  info->tx_attr->op_flags = 0;
  struct fi_av_attr av = {.type = FI_AV_TABLE};
  struct fi_cq_attr cq = {.size = e->options.completions, .format = FI_CQ_FORMAT_DATA, .wait_obj = FI_WAIT_NONE};
  TRY(wr_fabric, info->fabric_attr, &e->fabric);
  TRY(fi_domain, e->fabric, info, &e->domain, NULL);
  TRY(fi_av_open, e->domain, &av, &e->av, NULL);
  TRY(fi_cq_open, e->domain, &cq, &e->cq, NULL);
  TRY(fi_endpoint, e->domain, info, &e->ep, NULL);
  TRY(fi_ep_bind, e->ep, &e->av->fid, 0);
  TRY(fi_ep_bind, e->ep, &e->cq->fid, FI_TRANSMIT | FI_RECV);
  if (info->addr_format == FI_ADDR_EFA) {
    struct fi_eq_attr eq = {.wait_obj = FI_WAIT_NONE};
    TRY(fi_eq_open, e->fabric, &eq, &e->events.queue, NULL);
    TRY(fi_ep_bind, e->ep, &e->events.queue->fid, 0);
    TRY(turn_off_if_known, e->ep, kSharedMemoryPermitted);
    if (!e->options.unsolicited) TRY(turn_off_if_known, e->ep, kEfaUnsolicitedWriteRecv);
  }
  // A CUDA call made while polling could wait for the very kernel that waits for the poll.
  if (info->caps & FI_HMEM) e->forbid_cuda = turn_off(e->ep, kCudaApiPermitted);
  TRY(fi_enable, e->ep);

  e->limits.max_send = size_option(e->ep, kMaxMsgSize, info->ep_attr->max_msg_size);
  e->limits.max_rma = size_option(e->ep, kMaxRmaSize, info->ep_attr->max_msg_size);
  e->limits.inject_send = size_option(e->ep, kInjectMsgSize, info->tx_attr->inject_size);
  e->limits.inject_rma = size_option(e->ep, kInjectRmaSize, info->tx_attr->inject_size);
  return 0;
}

void wr_cancel(struct wr_endpoint* e, int slot) { fi_cancel(&e->ep->fid, &e->contexts[slot]); }

int wr_stop(struct wr_endpoint* e) {
  // efa-direct in libfabric 2.3 and 2.4 crashes here if a poll has stopped at a failure that is still unread.
  struct wr_cq_err_entry unread = {0};
  if (e->ep && e->events.queue) fi_cq_readerr(e->cq, &unread.known, 0);
  int rc = e->ep ? fi_close(&e->ep->fid) : 0;
  e->ep = NULL;
  return rc;
}

int wr_close(struct wr_endpoint* e) {
  int first = wr_stop(e);
  struct fid* parts[] = {(fid_t)e->watch, (fid_t)e->cq, (fid_t)e->av, (fid_t)e->domain, (fid_t)e->events.queue,
                         (fid_t)e->fabric};
  for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
    int rc = parts[i] ? fi_close(parts[i]) : 0;
    if (!first) first = rc;
  }
  free(e->contexts);
  return first;
}

int wr_name(struct wr_endpoint* e, void* name, size_t* length) {
  return fi_getname(&e->ep->fid, name, length);
}

int wr_insert(struct wr_endpoint* e, const void* name, fi_addr_t* peer) {
  int inserted = fi_av_insert(e->av, name, 1, peer, 0, NULL);
  return inserted == 1 ? 0 : inserted < 0 ? inserted : -FI_EADDRNOTAVAIL;
}

int wr_register(struct wr_endpoint* e, struct wr_memory m, bool bind, struct wr_region* r) {
  struct iovec range = {(void*)m.address, m.length};
  struct wr_dmabuf dmabuf = {m.dmabuf, m.offset, m.length, (void*)(m.address - m.offset)};
  bool by_dmabuf = m.on_gpu && m.dmabuf >= 0;
  struct wr_mr_attr attr = {0};
  attr.known.mr_iov = by_dmabuf ? (const struct iovec*)&dmabuf : &range;
  attr.known.iov_count = 1;
  attr.known.access = FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
  attr.known.requested_key = r->key;
  attr.known.iface = m.on_gpu ? FI_HMEM_CUDA : FI_HMEM_SYSTEM;
  attr.known.device.cuda = m.gpu;
  int rc = fi_mr_regattr(e->domain, &attr.known, by_dmabuf ? WR_MR_DMABUF : 0, &r->mr);
  if (rc) return rc;
  if (bind && ((rc = fi_mr_bind(r->mr, &e->ep->fid, 0)) || (rc = fi_mr_enable(r->mr)))) {
    fi_close(&r->mr->fid);
    return rc;
  }
  r->descriptor = (uintptr_t)fi_mr_desc(r->mr);
  r->key = fi_mr_key(r->mr);
  return 0;
}

int wr_deregister(struct fid_mr* mr) { return fi_close(&mr->fid); }

static ssize_t write_parts(struct wr_endpoint* e, const struct wr_op* op, uint64_t flags) {
  const struct wr_parts *from = &e->gather.from, *to = &e->gather.to;
  struct iovec local[WR_PARTS];
  void* descriptors[WR_PARTS];
  struct fi_rma_iov remote[WR_PARTS];
  for (size_t i = 0; i < WR_PARTS; i++) {
    local[i] = (struct iovec){(void*)(op->buffer + from->offset[i]), from->length[i]};
    descriptors[i] = (void*)op->descriptor;
    remote[i] = (struct fi_rma_iov){op->address + to->offset[i], to->length[i], op->key};
  }
  struct fi_msg_rma msg = {
      local, descriptors, from->count, op->peer, remote, to->count, &e->contexts[op->slot], op->data};
  return fi_writemsg(e->ep, &msg, flags);
}

static ssize_t start(struct wr_endpoint* e, const struct wr_op* op, uint64_t flags) {
  if (e->gather.active) return write_parts(e, op, flags);
  struct iovec local = {(void*)op->buffer, op->length};
  void* descriptor = (void*)op->descriptor;
  void* context = &e->contexts[op->slot];
  if (op->call == WR_SEND || op->call == WR_RECV) {
    struct fi_msg msg = {&local, &descriptor, 1, op->peer, context, 0};
    return op->call == WR_SEND ? fi_sendmsg(e->ep, &msg, flags) : fi_recvmsg(e->ep, &msg, flags);
  }
  struct fi_rma_iov remote = {op->address, op->length, op->key};
  struct fi_msg_rma msg = {&local, &descriptor, 1, op->peer, &remote, 1, context, op->data};
  return op->call == WR_WRITE ? fi_writemsg(e->ep, &msg, flags) : fi_readmsg(e->ep, &msg, flags);
}

static int post(struct wr_endpoint* e, int count) {
  for (int i = 0; i < count; i++) {
    const struct wr_op* op = &e->ops[i];
    // Receives have a doorbell of their own, and all else shares one, whatever the peer.
    bool more = e->options.one_doorbell && i + 1 < count && (op[1].call == WR_RECV) == (op->call == WR_RECV);
    e->post_error = (int)start(e, op, op->flags | (more ? FI_MORE : 0));
    if (e->post_error) return i;
  }
  return count;
}

void wr_post(uintptr_t endpoint, int count) {
  struct wr_endpoint* e = (struct wr_endpoint*)endpoint;
  e->result = post(e, count);
}

// The provider has refused a peer's request, or its reply has found the peer gone.
static bool concerns_one_peer(const struct fi_eq_err_entry* event) {
  const int code = abs(event->err);
  return event->prov_errno == kEfaBadRemoteAccess || code == FI_ENOTCONN || code == FI_ECONNABORTED || code == FI_EHOSTUNREACH;
}

// Reports whether the provider has failed.
static bool has_failed(struct wr_events* events) {
  enum { kPollsForEachRead = 64 };
  if (!events->queue || events->code || events->polls++ % kPollsForEachRead) return events->code;
  struct wr_eq_err_entry event = {0};
  for (; fi_eq_readerr(events->queue, &event.known, 0) > 0; event = (struct wr_eq_err_entry){0}) {
    if (concerns_one_peer(&event.known)) continue;
    events->code = event.known.err ? abs(event.known.err) : FI_EOTHER;
    events->provider_code = event.known.prov_errno;
    break;
  }
  return events->code;
}

static int take(struct wr_endpoint* e, int count) {
  if (has_failed(&e->events)) return -e->events.code;
  if (!e->peeked.valid) return (int)fi_cq_read(e->cq, e->done, count);
  if (count == 0) return 0;
  e->peeked.valid = false;
  e->done[0] = e->peeked.entry;
  ssize_t more = fi_cq_read(e->cq, e->done + 1, count - 1);
  return more > 0 ? 1 + (int)more : 1;  // a failure stays queued for the next call
}

void wr_poll(uintptr_t endpoint, int count) {
  struct wr_endpoint* e = (struct wr_endpoint*)endpoint;
  e->result = take(e, count);
}

int wr_probe(void* endpoint) {
  struct wr_endpoint* e = endpoint;
  if (e->peeked.valid || has_failed(&e->events)) return 1;
  ssize_t rc = fi_cq_read(e->cq, &e->peeked.entry, 1);
  e->peeked.valid = rc > 0;
  return rc != -FI_EAGAIN;
}

// A wait object on the real queue would cost each completion a system call. The TCP provider
// attaches its domain's sockets to the wait object of every queue, so an unused one serves.
int wr_watch(struct wr_endpoint* e) {
  struct fi_cq_attr attr = {.size = 1, .format = FI_CQ_FORMAT_CONTEXT, .wait_obj = FI_WAIT_FD};
  int fd;
  if (!e->watch && fi_cq_open(e->domain, &attr, &e->watch, NULL)) return -1;
  return fi_control(&e->watch->fid, FI_GETWAIT, &fd) ? -1 : fd;
}

void wr_unwatch(struct wr_endpoint* e) {
  if (e->watch && fi_close(&e->watch->fid) == 0) e->watch = NULL;
}

int wr_read_failure(struct wr_endpoint* e, struct wr_failure* failure) {
  struct wr_cq_err_entry padded = {0};
  ssize_t rc = fi_cq_readerr(e->cq, &padded.known, 0);
  if (rc < 0) return (int)rc;
  const struct fi_cq_err_entry entry = padded.known;
  failure->provider_code = entry.prov_errno;
  failure->context = (uintptr_t)entry.op_context;
  failure->code = abs(entry.err);  // shm negates some
  failure->detail[0] = '\0';
  if (entry.prov_errno && abs(entry.prov_errno) != failure->code && failure->code != FI_ECANCELED) {
    char buffer[sizeof failure->detail] = "";
    const char* text =
        fi_cq_strerror(e->cq, entry.prov_errno, entry.err_data, buffer, sizeof buffer);
    snprintf(failure->detail, sizeof failure->detail, "%s", text ? text : buffer);
  }
  return 0;
}
