// Posts, the NIC's work, and completions. Operations take effect in no particular order: on
// efa-direct whenever anyone polls, and on efa only when the target does.
#include "standin.h"

enum { kScribble = 0x5c };

static void push(struct queue* q, struct op* op) {
  op->next = NULL;
  *(q->count++ ? &q->tail->next : &q->head) = op;
  q->tail = op;
}

static struct op* pop(struct queue* q) {
  struct op* op = q->head;
  q->head = op->next;
  q->count--;
  return op;
}

static void retire(struct op* op) {
  if (op->posted) --*op->posted;
  if (op->region) op->region->users--;
  free(op);
}

void abandon(struct queue* q) {
  while (q->count) retire(pop(q));
}

static void finish(struct endpoint* e, struct op* op, int error) {
  REQUIRE(e->cq->done.count < e->cq->size, "nothing guards the completion queue against overrun");
  op->result.err = error;
  op->result.prov_errno = error ? 7 : 0;
  push(&e->cq->done, op);
}

static ssize_t check(struct endpoint* e, const struct op* op, const struct iovec* iov,
                     fi_addr_t peer) {
  const struct region* r = op->region;
  unsigned char* context = op->result.op_context;
  bool direct = e->domain->direct, rma = op->kind == kWrite || op->kind == kRead;
  REQUIRE(e->enabled, "an endpoint is enabled before use");
  REQUIRE(context && op->flags & FI_COMPLETION, "an operation without both goes untracked");
  REQUIRE(!direct || *context != kScribble, "a context is the provider's until it completes");
  REQUIRE(op->kind == kRecv || peer < e->av->count, "a peer is in the address vector");
  if (!r) return -FI_EINVAL;
  uintptr_t offset = (uintptr_t)iov->iov_base - r->address;
  REQUIRE(r->domain == e->domain && offset <= r->length && iov->iov_len <= r->length - offset,
          "the descriptor covers the buffer");
  REQUIRE(!r->on_gpu || !e->cuda_api, "a CUDA call can wait behind a kernel that waits for it");
  REQUIRE(!direct || iov->iov_len <= (rma                 ? kMaxRdma
                                      : op->kind == kSend ? kMtu
                                                          : UINT16_MAX),
          "the device's limit on length");
  if (op->flags & FI_INJECT) {
    if (iov->iov_len > inject_limit(e, rma)) return -FI_EINVAL;
    if (r->on_gpu) return -FI_ENOSYS;
  }
  if (!direct && op->flags & FI_DELIVERY_COMPLETE && !e->polled) {
    e->greeted = true;
    return -FI_EAGAIN;
  }
  REQUIRE(*op->posted < (op->kind == kRecv ? e->rx_size : e->tx_size),
          "a full queue also drops the posts that FI_MORE held back");
  return 0;
}

static ssize_t post(struct fid_ep* fid, struct op like, const struct iovec* iov, void** desc,
                    fi_addr_t peer) {
  struct endpoint* e = (struct endpoint*)fid;
  like.region = desc ? *desc : NULL;
  like.posted = like.kind == kRecv ? &e->rx_posted : &e->tx_posted;
  pthread_mutex_lock(&lock);
  ssize_t rc = check(e, &like, iov, peer);
  e->more = !rc && like.flags & FI_MORE;
  if (!rc) {
    struct op* op = malloc(sizeof *op + (like.flags & FI_INJECT ? iov->iov_len : 0));
    *op = like;
    op->length = iov->iov_len;
    op->bytes = op->region->bytes + ((uintptr_t)iov->iov_base - op->region->address);
    if (op->flags & FI_INJECT) op->bytes = memcpy(op->injected, iov->iov_base, op->length);
    if (op->kind != kRecv) op->peer = e->av->peers[peer];
    memset(op->result.op_context, kScribble, sizeof(struct fi_context2));
    op->region->users++;
    ++*op->posted;
    push(op->kind == kRecv ? &e->receives : &e->sends, op);
  }
  pthread_mutex_unlock(&lock);
  return rc;
}

static ssize_t message(struct fid_ep* e, enum kind kind, const struct fi_msg* m, uint64_t flags) {
  REQUIRE(m->iov_count == 1, "the stand-in takes one buffer");
  struct op op = {.kind = kind, .flags = flags, .result.op_context = m->context};
  op.result.flags = FI_MSG | (kind == kSend ? FI_SEND : FI_RECV);
  return post(e, op, m->msg_iov, m->desc, m->addr);
}

static ssize_t rma(struct fid_ep* e, enum kind kind, const struct fi_msg_rma* m, uint64_t flags) {
  REQUIRE(m->iov_count == 1 && m->rma_iov_count == 1, "RMA takes one buffer on each side");
  REQUIRE(m->data <= UINT32_MAX, "remote CQ data is 4 bytes");
  struct op op = {.kind = kind,
                  .flags = flags,
                  .address = m->rma_iov->addr,
                  .key = m->rma_iov->key,
                  .data = (uint32_t)m->data,
                  .result.op_context = m->context};
  op.result.flags = FI_RMA | (kind == kWrite ? FI_WRITE : FI_READ);
  return post(e, op, m->msg_iov, m->desc, m->addr);
}

static ssize_t send_op(struct fid_ep* e, const struct fi_msg* m, uint64_t f) {
  return message(e, kSend, m, f);
}
static ssize_t recv_op(struct fid_ep* e, const struct fi_msg* m, uint64_t f) {
  return message(e, kRecv, m, f);
}
static ssize_t write_op(struct fid_ep* e, const struct fi_msg_rma* m, uint64_t f) {
  return rma(e, kWrite, m, f);
}
static ssize_t read_op(struct fid_ep* e, const struct fi_msg_rma* m, uint64_t f) {
  return rma(e, kRead, m, f);
}

struct fi_ops_msg msg_ops = {.size = sizeof msg_ops, .sendmsg = send_op, .recvmsg = recv_op};
struct fi_ops_rma rma_ops = {.size = sizeof rma_ops, .writemsg = write_op, .readmsg = read_op};

static bool knows(const struct endpoint* e, uint32_t peer) {
  for (size_t i = 0; i < e->av->count; i++) {
    if (e->av->peers[i] == peer) return true;
  }
  return false;
}

// These two return the initiator's error, or FI_EAGAIN while the target has no receive for it.
static int deliver(struct endpoint* to, const struct op* op) {
  if (!to->receives.count) return FI_EAGAIN;
  struct op* receive = pop(&to->receives);
  int error = op->length > receive->length ? FI_EMSGSIZE : 0;
  if (!error) memmove(receive->bytes, op->bytes, receive->result.len = op->length);
  finish(to, receive, error);
  return error;
}

static int transfer(const struct endpoint* from, struct endpoint* to, const struct op* op) {
  bool direct = to->domain->direct, notice = op->flags & FI_REMOTE_CQ_DATA;
  if (direct && !knows(to, from->number)) return FI_ENOTCONN;
  bool consumes = direct && notice && !to->unsolicited;
  if (consumes && !to->receives.count) return FI_EAGAIN;
  const struct region* r = to->domain->regions;
  while (r && r->fid.key != op->key) r = r->next;
  uint64_t offset = r ? op->address - r->address : 0;
  if (!r || offset > r->length || op->length > r->length - offset) return FI_EINVAL;
  if (notice && !direct && !to->unsolicited && to->cq->done.count >= to->cq->size / 2)
    return FI_EAGAIN;
  if (op->kind == kWrite) {
    memmove(r->bytes + offset, op->bytes, op->length);
  } else {
    memmove(op->bytes, r->bytes + offset, op->length);
  }
  if (notice) {
    struct op* event = consumes ? pop(&to->receives) : calloc(1, sizeof *event);
    event->result.flags = FI_REMOTE_CQ_DATA | FI_RMA | FI_REMOTE_WRITE;
    event->result.data = op->data;
    event->result.len = op->length;
    finish(to, event, 0);
  }
  return 0;
}

static void progress(const struct endpoint* poller) {
  static unsigned seed;
  for (uint32_t i = 0; i < endpoint_count; i++) {
    struct endpoint* from = endpoints[i];
    for (size_t left = from ? from->sends.count : 0; left > 0; left--) {
      struct op* op = pop(&from->sends);
      struct endpoint* to = op->peer < endpoint_count ? endpoints[op->peer] : NULL;
      int error = to ? FI_EAGAIN : FI_ENOTCONN;
      if (to && (to->domain->direct || to == poller) && rand_r(&seed) % 2) {
        error = op->kind == kSend ? deliver(to, op) : transfer(from, to, op);
      }
      if (error == FI_EAGAIN) {
        push(&from->sends, op);
      } else {
        finish(from, op, error);
      }
    }
  }
}

static struct fi_cq_err_entry take(struct cq* cq) {
  struct op* op = pop(&cq->done);
  struct fi_cq_err_entry result = op->result;
  if (result.op_context) memset(result.op_context, 0, sizeof(struct fi_context2));
  retire(op);
  return result;
}

static ssize_t read_cq(struct fid_cq* fid, void* entries, size_t room) {
  struct cq* cq = (struct cq*)fid;
  pthread_mutex_lock(&lock);
  REQUIRE(!cq->endpoint->more, "a post must follow one with FI_MORE");
  cq->endpoint->polled = cq->endpoint->greeted;
  progress(cq->endpoint);
  size_t count = 0;
  while (count < room && cq->done.count && !cq->done.head->result.err) {
    struct fi_cq_err_entry r = take(cq);
    ((struct fi_cq_data_entry*)entries)[count++] =
        (struct fi_cq_data_entry){r.op_context, r.flags, r.len, NULL, r.data};
  }
  ssize_t none = cq->done.count && cq->done.head->result.err ? -FI_EAVAIL : -FI_EAGAIN;
  pthread_mutex_unlock(&lock);
  return count ? (ssize_t)count : none;
}

static ssize_t read_error(struct fid_cq* fid, struct fi_cq_err_entry* entry, uint64_t flags) {
  enum { kSizeIn117 = 80 };
  struct cq* cq = (struct cq*)fid;
  pthread_mutex_lock(&lock);
  struct fi_cq_err_entry result = take(cq);
  pthread_mutex_unlock(&lock);
  memcpy(entry, &result, kSizeIn117);
  if (cq->domain->api >= FI_VERSION(1, 20))
    memset((char*)entry + kSizeIn117, 0xff, sizeof(fi_addr_t));
  return 1;
}

static const char* describe(struct fid_cq* cq, int code, const void* data, char* text,
                            size_t room) {
  return "the device's own account";
}

struct fi_ops_cq cq_ops = {
    .size = sizeof cq_ops, .read = read_cq, .readerr = read_error, .strerror = describe};
