// A stand-in for libibverbs and libefa. It moves real bytes between the endpoints of one process,
// does what the fabrics may (delays, reorders SRD, drops and repeats datagrams), and aborts when a
// caller breaks a rule of the man pages or of the EFA provider.
//
// An address with bit 62 set is GPU memory: the CPU faults on it, and the NIC finds it without the
// bit, or in a dma-buf, which is any file that can be mapped.
#include <errno.h>
#include <infiniband/verbs.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <random>
#include <vector>

#undef ibv_query_port
#undef ibv_reg_mr

#define RULE(holds) ((holds) ? void() : Broken(__func__, #holds))
#define LOCK std::lock_guard<std::mutex> lock(mutex)

namespace {

[[noreturn]] void Broken(const char* call, const char* rule) {
  fprintf(stderr, "verbs stand-in: %s requires %s\n", call, rule);
  abort();
}

constexpr uint64_t kGpu = 1ull << 62;
constexpr uint32_t kRead = 1, kRnrRetry = 2, kWrite = 8, kEfaSend = 8928;

struct Model {
  const char* name;
  ibv_port_state state;
  ibv_mtu mtu;
  int read_depth;
  uint32_t longest, max_inline;
  uint32_t efa;  // capabilities, or zero for InfiniBand
  bool gpudirect;
};
const Model kModels[] = {
    {"down0", IBV_PORT_DOWN, IBV_MTU_4096, 16, 64 << 10, 64, 0, false},
    {"ib0", IBV_PORT_ACTIVE, IBV_MTU_4096, 16, 64 << 10, 64, 0, true},
    {"ib1", IBV_PORT_ACTIVE, IBV_MTU_1024, 4, 64 << 10, 0, 0, false},
    {"efa0", IBV_PORT_ACTIVE, IBV_MTU_4096, 0, 64 << 10, 32, kRead | kWrite | kRnrRetry, true},
    {"efa1", IBV_PORT_ACTIVE, IBV_MTU_4096, 0, 32 << 10, 32, kRead | kWrite, false},
    {"efa2", IBV_PORT_ACTIVE, IBV_MTU_4096, 0, 64 << 10, 32, kRead, false},
};
constexpr int kCount = sizeof kModels / sizeof *kModels;
ibv_device devices[kCount];

struct Context : ibv_context {
  const Model* model;
  int lid, objects;
  std::map<int, int> handles;  // by LID
};
struct Region : ibv_mr {
  char* bytes;
  size_t mapped;
};
struct Handle : ibv_ah {
  int lid;
};
struct Receive {
  uint64_t id;
  ibv_sge sge;
};
struct Receives {
  size_t depth;
  std::deque<Receive> posted;
};
struct Shared : ibv_srq, Receives {};
struct Request {
  ibv_send_wr wr;
  ibv_sge sge;
  std::vector<char> inlined;
  int lid;
  uint32_t qpn, qkey;
};
struct Pair : ibv_qp_ex {
  ibv_qp_cap cap;
  ibv_qp_attr attr;
  Receives own, *receives;
  std::deque<Request> sends, session;
  uint32_t occupied, unsignalled;  // of the send queue
};
struct Entry {
  ibv_wc wc;
  uint32_t frees;  // send queue entries
};
struct Queue : ibv_cq {
  std::deque<Entry> entries;
  bool armed;
};

std::mutex mutex;
std::minstd_rand chance;
std::map<uint32_t, Pair*> pairs;
std::map<uint32_t, Region*> regions;
uint32_t serial = 100;

Context* Of(ibv_context* c) { return static_cast<Context*>(c); }
Pair* Of(ibv_qp* qp) { return static_cast<Pair*>(reinterpret_cast<ibv_qp_ex*>(qp)); }
Pair* Of(ibv_qp_ex* qp) { return static_cast<Pair*>(qp); }
Context* Home(Pair* p) { return Of(p->qp_base.context); }

std::nullptr_t Refuse(int code) {
  errno = code;
  return nullptr;
}

template <class T>
T* Make(ibv_context* c) {
  T* object = new T();
  object->context = c;
  Of(c)->objects++;
  return object;
}

template <class T>
int Drop(T* object) {
  Of(object->context)->objects--;
  delete object;
  return 0;
}

char* Find(ibv_pd* pd, uint32_t key, uint64_t address, uint64_t length) {
  auto it = regions.find(key);
  if (it == regions.end() || it->second->pd != pd) return nullptr;
  Region* r = it->second;
  uint64_t offset = address - reinterpret_cast<uint64_t>(r->addr);
  return offset <= r->length && length <= r->length - offset ? r->bytes + offset : nullptr;
}

char* Local(Pair* p, const ibv_sge& sge) {
  char* registered = Find(p->qp_base.pd, sge.lkey, sge.addr, sge.length);
  RULE(registered || (sge.length == 0 && !Home(p)->model->efa));
  return registered;
}

void Push(ibv_cq* cq, const ibv_wc& wc, uint32_t frees) {
  Queue* q = static_cast<Queue*>(cq);
  RULE(q->entries.size() < size_t(q->cqe));
  q->entries.push_back({wc, frees});
  if (q->armed) eventfd_write(q->channel->fd, 1);
  q->armed = false;
}

constexpr int kLater = -1;

// Carries out a request, and returns its status or kLater.
int Execute(Pair* p, Request& r) {
  const ibv_qp_type type = p->qp_base.qp_type;
  const bool rc = type == IBV_QPT_RC, ud = type == IBV_QPT_UD;
  if (p->qp_base.state == IBV_QPS_ERR) return IBV_WC_WR_FLUSH_ERR;
  auto it = pairs.find(r.qpn);
  Pair* to = it == pairs.end() ? nullptr : it->second;
  if (!to || to->qp_base.state == IBV_QPS_ERR) {
    return ud ? IBV_WC_SUCCESS : rc ? IBV_WC_RETRY_EXC_ERR : IBV_WC_REM_INV_RD_REQ_ERR;
  }
  RULE(Home(to)->lid == r.lid && to->qp_base.qp_type == type && to->qp_base.state >= IBV_QPS_RTR);
  if (rc) {
    RULE(to->attr.dest_qp_num == p->qp_base.qp_num && to->attr.rq_psn == p->attr.sq_psn);
    RULE(to->attr.path_mtu == p->attr.path_mtu);
    RULE(to->attr.max_dest_rd_atomic >= p->attr.max_rd_atomic);
  } else {
    RULE(to->attr.qkey == r.qkey);
  }
  const bool send = r.wr.opcode == IBV_WR_SEND;
  const bool receives = send || r.wr.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
  if (ud && (to->receives->posted.empty() || chance() % 4 == 0)) return IBV_WC_SUCCESS;
  if (receives && to->receives->posted.empty()) {
    return p->attr.rnr_retry == 7 ? kLater : IBV_WC_RNR_RETRY_EXC_ERR;
  }
  const uint32_t length = r.sge.length;
  char* local = r.wr.send_flags & IBV_SEND_INLINE ? r.inlined.data() : Local(p, r.sge);
  if (!send) {
    if (!rc && !Home(to)->handles[Home(p)->lid]) return IBV_WC_REM_OP_ERR;
    RULE(length <= Home(to)->model->longest);
    char* remote = Find(to->qp_base.pd, r.wr.wr.rdma.rkey, r.wr.wr.rdma.remote_addr, length);
    if (!remote) return IBV_WC_REM_ACCESS_ERR;
    const bool read = r.wr.opcode == IBV_WR_RDMA_READ;
    if (length) memmove(read ? local : remote, read ? remote : local, length);
  }
  if (!receives) return IBV_WC_SUCCESS;
  const Receive buffer = to->receives->posted.front();
  to->receives->posted.pop_front();
  const uint32_t header = ud ? sizeof(ibv_grh) : 0;
  ibv_wc wc = {};
  wc.wr_id = buffer.id;
  if (send && header + length > buffer.sge.length) {
    wc.status = IBV_WC_LOC_LEN_ERR;
    Push(to->qp_base.recv_cq, wc, 0);
    return IBV_WC_REM_INV_REQ_ERR;
  }
  if (send && length) memmove(Local(to, buffer.sge) + header, local, length);
  wc.byte_len = header + length;
  wc.imm_data = r.wr.imm_data;
  Push(to->qp_base.recv_cq, wc, 0);
  return ud && chance() % 4 == 0 ? kLater : IBV_WC_SUCCESS;  // it will arrive again
}

void Advance(Pair* p, int tries) {
  const bool rc = p->qp_base.qp_type == IBV_QPT_RC;
  for (; tries > 0 && !p->sends.empty(); tries--) {
    auto r = p->sends.begin() + (rc ? 0 : chance() % p->sends.size());
    const int status = Execute(p, *r);
    if (status == kLater) continue;
    if (status && rc) p->qp_base.state = IBV_QPS_ERR;
    p->unsignalled++;
    if (status || r->wr.send_flags & IBV_SEND_SIGNALED) {
      ibv_wc wc = {};
      wc.wr_id = r->wr.wr_id;
      wc.status = ibv_wc_status(status);
      wc.qp_num = p->qp_base.qp_num;
      Push(p->qp_base.send_cq, wc, p->unsignalled);
      p->unsignalled = 0;
    }
    p->sends.erase(r);
  }
}

int PollCq(ibv_cq* cq, int most, ibv_wc* out) {
  LOCK;
  for (auto& [number, p] : pairs) Advance(p, chance() % 24);
  auto& entries = static_cast<Queue*>(cq)->entries;
  int n = 0;
  for (; n < most && !entries.empty(); entries.pop_front()) {
    out[n++] = entries.front().wc;
    if (entries.front().frees)
      pairs.at(entries.front().wc.qp_num)->occupied -= entries.front().frees;
  }
  if (n == 0 && static_cast<Queue*>(cq)->armed) {  // the caller may sleep now, and a NIC works on
    for (auto& [number, p] : pairs) Advance(p, p->sends.size());
  }
  return n;
}

int Arm(ibv_cq* cq, int) {
  LOCK;
  RULE(cq->channel);
  static_cast<Queue*>(cq)->armed = true;
  return 0;
}

void Enqueue(Pair* p, Request r) {
  const Model* model = Home(p)->model;
  RULE(p->qp_base.state == IBV_QPS_RTS || p->qp_base.state == IBV_QPS_ERR);
  RULE(++p->occupied <= p->cap.max_send_wr);
  RULE(r.sge.length <= (model->efa && r.wr.opcode == IBV_WR_SEND ? kEfaSend : model->longest));
  if (r.wr.send_flags & IBV_SEND_INLINE) {
    RULE(r.sge.length <= p->cap.max_inline_data && !(r.sge.addr & kGpu));
    RULE(model->efa ? r.wr.opcode == IBV_WR_SEND : r.wr.opcode != IBV_WR_RDMA_READ);
    const char* source = reinterpret_cast<const char*>(r.sge.addr);
    r.inlined.assign(source, source + r.sge.length);
  }
  p->sends.push_back(r);
}

int PostSend(ibv_qp* qp, ibv_send_wr* wr, ibv_send_wr**) {
  LOCK;
  Pair* p = Of(qp);
  RULE(qp->qp_type != IBV_QPT_DRIVER);
  for (; wr; wr = wr->next) {
    RULE(wr->num_sge == 0 || (wr->num_sge == 1 && wr->sg_list->length > 0));
    Request r = {
        *wr, wr->num_sge ? *wr->sg_list : ibv_sge{}, {}, p->attr.ah_attr.dlid, p->attr.dest_qp_num,
        0};
    if (qp->qp_type == IBV_QPT_UD) {
      r.lid = static_cast<Handle*>(wr->wr.ud.ah)->lid;
      r.qpn = wr->wr.ud.remote_qpn;
      r.qkey = wr->wr.ud.remote_qkey;
    }
    Enqueue(p, r);
  }
  return 0;
}

int PostReceives(Receives* to, ibv_recv_wr* wr, bool efa) {
  LOCK;
  for (; wr; wr = wr->next) {
    RULE(to->posted.size() < to->depth);
    RULE(!efa || (wr->num_sge == 1 && wr->sg_list->length < 1 << 16));
    RULE(efa || wr->num_sge == 0 || wr->sg_list->length > 0);
    to->posted.push_back({wr->wr_id, wr->num_sge ? *wr->sg_list : ibv_sge{}});
  }
  return 0;
}

void Begin(ibv_qp_ex* qp, ibv_wr_opcode opcode, uint32_t key, uint64_t address, __be32 imm) {
  RULE(qp->wr_flags == IBV_SEND_SIGNALED);
  Request r = {};
  r.wr.wr_id = qp->wr_id;
  r.wr.send_flags = qp->wr_flags;
  r.wr.opcode = opcode;
  r.wr.imm_data = imm;
  r.wr.wr.rdma.rkey = key;
  r.wr.wr.rdma.remote_addr = address;
  Of(qp)->session.push_back(r);
}

void SetData(ibv_qp_ex* qp, uint32_t key, uint64_t address, uint32_t length) {
  Of(qp)->session.back().sge = {address, length, key};
  Of(qp)->session.back().wr.num_sge++;
}

Pair* NewPair(ibv_pd* pd, ibv_qp_type type, ibv_cq* cq, ibv_srq* srq, const ibv_qp_cap& cap) {
  LOCK;
  RULE(cap.max_send_wr <= 512 && cap.max_recv_wr <= 512);
  if (cap.max_inline_data > Of(pd->context)->model->max_inline) return Refuse(EINVAL);
  Pair* p = new Pair();
  Of(p->qp_base.context = pd->context)->objects++;
  p->qp_base.pd = pd;
  p->qp_base.qp_type = type;
  p->qp_base.send_cq = p->qp_base.recv_cq = cq;
  p->cap = cap;
  p->attr.rnr_retry = type == IBV_QPT_DRIVER ? 7 : 0;
  p->own.depth = cap.max_recv_wr;
  p->receives = srq ? static_cast<Shared*>(srq) : &p->own;
  return pairs[p->qp_base.qp_num = ++serial] = p;
}

Region* NewRegion(ibv_pd* pd, uint64_t address, size_t length, int access, char* bytes) {
  LOCK;
  RULE(access == (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ));
  Region* r = Make<Region>(pd->context);
  r->pd = pd;
  r->addr = reinterpret_cast<void*>(address);
  r->length = length;
  r->bytes = bytes;
  return regions[r->lkey = r->rkey = ++serial << 16] = r;
}

}  // namespace

extern "C" {

ibv_device** ibv_get_device_list(int* count) {
  LOCK;
  auto list = new ibv_device*[kCount + 1]();
  for (int i = 0; i < kCount; i++) {
    list[i] = &devices[i];
    strcpy(devices[i].name, kModels[i].name);
    devices[i].transport_type = kModels[i].efa ? IBV_TRANSPORT_UNSPECIFIED : IBV_TRANSPORT_IB;
  }
  *count = kCount;
  return list;
}

void ibv_free_device_list(ibv_device** list) { delete[] list; }
const char* ibv_wc_status_str(ibv_wc_status) { return "failed"; }

ibv_context* ibv_open_device(ibv_device* device) {
  Context* c = new Context();
  c->model = &kModels[device - devices];
  c->lid = 1 + (device - devices);
  c->ops.poll_cq = PollCq;
  c->ops.req_notify_cq = Arm;
  c->ops.post_send = PostSend;
  c->ops.post_recv = [](ibv_qp* qp, ibv_recv_wr* wr, ibv_recv_wr**) {
    RULE(qp->state != IBV_QPS_RESET && Of(qp)->receives == &Of(qp)->own);
    return PostReceives(&Of(qp)->own, wr, qp->qp_type == IBV_QPT_DRIVER);
  };
  c->ops.post_srq_recv = [](ibv_srq* srq, ibv_recv_wr* wr, ibv_recv_wr**) {
    return PostReceives(static_cast<Shared*>(srq), wr, false);
  };
  return c;
}

int ibv_close_device(ibv_context* c) {
  RULE(Of(c)->objects == 0);
  delete Of(c);
  return 0;
}

int ibv_query_device(ibv_context* c, ibv_device_attr* attr) {
  const Model* model = Of(c)->model;
  *attr = {};
  attr->vendor_id = model->efa ? 0x1d0f : 0x2c9;
  attr->phys_port_cnt = 1;
  attr->max_qp_wr = 512;
  attr->max_cqe = 2048;
  attr->max_srq = attr->max_srq_wr = model->efa ? 0 : 512;
  attr->max_qp_rd_atom = attr->max_qp_init_rd_atom = model->read_depth;
  return 0;
}

int ibv_query_port(ibv_context* c, uint8_t port, _compat_ibv_port_attr* out) {
  RULE(port == 1);
  const Model* model = Of(c)->model;
  auto attr = reinterpret_cast<ibv_port_attr*>(out);
  attr->state = model->state;
  attr->active_mtu = model->mtu;
  attr->gid_tbl_len = 2;
  attr->max_msg_sz = model->efa ? kEfaSend : model->longest;
  attr->lid = model->efa ? 0 : Of(c)->lid;
  attr->link_layer = model->efa ? IBV_LINK_LAYER_UNSPECIFIED : IBV_LINK_LAYER_INFINIBAND;
  return 0;
}

int _ibv_query_gid_ex(ibv_context* c, uint32_t, uint32_t index, ibv_gid_entry* entry, uint32_t,
                      size_t) {
  if (index > 0) return ENODATA;
  *entry = {};
  entry->gid.global.subnet_prefix = htobe64(0xfe80ull << 48);
  entry->gid.raw[15] = Of(c)->lid;
  return 0;
}

ibv_pd* ibv_alloc_pd(ibv_context* c) { return Make<ibv_pd>(c); }
int ibv_dealloc_pd(ibv_pd* pd) { return Drop(pd); }

ibv_comp_channel* ibv_create_comp_channel(ibv_context* c) {
  auto channel = Make<ibv_comp_channel>(c);
  channel->fd = eventfd(0, EFD_CLOEXEC);
  return channel;
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  return close(channel->fd) | Drop(channel);
}

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq**, void**) {
  eventfd_t events;
  return eventfd_read(channel->fd, &events);
}

void ibv_ack_cq_events(ibv_cq*, unsigned) {}

ibv_cq* ibv_create_cq(ibv_context* c, int size, void*, ibv_comp_channel* channel, int) {
  RULE(size <= 2048 && !(channel && Of(c)->model->efa));
  Queue* q = Make<Queue>(c);
  q->cqe = size;
  q->channel = channel;
  return q;
}

int ibv_destroy_cq(ibv_cq* cq) { return Drop(static_cast<Queue*>(cq)); }

ibv_mr* ibv_reg_mr(ibv_pd* pd, void* start, size_t length, int access) {
  const uint64_t address = reinterpret_cast<uint64_t>(start);
  if (address & kGpu && !Of(pd->context)->model->gpudirect) return Refuse(EFAULT);
  return NewRegion(pd, address, length, access, reinterpret_cast<char*>(address & ~kGpu));
}

ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* pd, uint64_t offset, size_t length, uint64_t iova, int fd,
                          int access) {
  if (!Of(pd->context)->model->gpudirect) return Refuse(EOPNOTSUPP);
  RULE((iova - offset) % getpagesize() == 0);
  void* all = mmap(nullptr, offset + length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (all == MAP_FAILED) return nullptr;
  Region* r = NewRegion(pd, iova, length, access, static_cast<char*>(all) + offset);
  r->mapped = offset + length;
  return r;
}

int ibv_dereg_mr(ibv_mr* mr) {
  LOCK;
  Region* r = static_cast<Region*>(mr);
  if (r->mapped) munmap(r->bytes + r->length - r->mapped, r->mapped);
  regions.erase(r->lkey);
  return Drop(r);
}

ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* attr) {
  RULE(!Of(pd->context)->model->efa);
  Shared* s = Make<Shared>(pd->context);
  s->depth = attr->attr.max_wr;
  return s;
}

int ibv_destroy_srq(ibv_srq* srq) { return Drop(static_cast<Shared*>(srq)); }

ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* attr) {
  LOCK;
  const bool efa = Of(pd->context)->model->efa;
  RULE(attr->port_num == 1 && (attr->is_global || !efa));
  Handle* h = Make<Handle>(pd->context);
  Of(pd->context)->handles[h->lid = efa ? attr->grh.dgid.raw[15] : attr->dlid]++;
  return h;
}

int ibv_destroy_ah(ibv_ah* ah) { return Drop(static_cast<Handle*>(ah)); }

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* attr) {
  RULE(!Of(pd->context)->model->efa);
  return reinterpret_cast<ibv_qp*>(NewPair(pd, attr->qp_type, attr->send_cq, attr->srq, attr->cap));
}

ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* qp) { return Of(qp); }

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int mask) {
  LOCK;
  Pair* p = Of(qp);
  const Model* model = Home(p)->model;
  const bool rc = qp->qp_type == IBV_QPT_RC;
  RULE(attr->qp_state == IBV_QPS_ERR || attr->qp_state == qp->state + 1);
  int want = IBV_QP_STATE;
  if (attr->qp_state == IBV_QPS_INIT) {
    want |= IBV_QP_PKEY_INDEX | IBV_QP_PORT | (rc ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY);
    RULE(attr->qkey < 1u << 31);
    p->attr.qkey = attr->qkey;
  } else if (attr->qp_state == IBV_QPS_RTR && rc) {
    want |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
            IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    RULE(attr->path_mtu <= model->mtu && attr->max_dest_rd_atomic <= model->read_depth);
    p->attr = *attr;
  } else if (attr->qp_state == IBV_QPS_RTS) {
    want |= IBV_QP_SQ_PSN;
    if (rc) want |= IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT;
    if (model->efa & kRnrRetry) want |= mask & IBV_QP_RNR_RETRY;
    RULE(attr->max_rd_atomic <= model->read_depth);
    p->attr.sq_psn = attr->sq_psn;
    p->attr.max_rd_atomic = attr->max_rd_atomic;
    if (mask & IBV_QP_RNR_RETRY) p->attr.rnr_retry = attr->rnr_retry;
  }
  RULE(mask == want);
  qp->state = attr->qp_state;
  return 0;
}

int ibv_destroy_qp(ibv_qp* qp) {
  LOCK;
  pairs.erase(qp->qp_num);
  Of(qp->context)->objects--;
  delete Of(qp);
  return 0;
}

// The structure of efadv.h, as 32-bit words.
int efadv_query_device(ibv_context* c, uint32_t* attr, uint32_t size) {
  const Model* model = Of(c)->model;
  RULE(model->efa && size == 32);
  const uint32_t words[] = {
      0, 0, 512, 512, 2 << 16 | 2, model->max_inline, model->efa, model->longest};
  memcpy(attr, words, size);
  return 0;
}

ibv_qp* efadv_create_qp_ex(ibv_context* c, ibv_qp_init_attr_ex* attr, const uint64_t* efa,
                           uint32_t size) {
  RULE(size == 16 && efa[0] == 0 && efa[1] == 0);
  RULE(attr->qp_type == IBV_QPT_DRIVER && !attr->srq && attr->send_cq && attr->recv_cq);
  RULE(attr->comp_mask == (IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS));
  RULE(Of(c)->model->efa & kWrite || !(attr->send_ops_flags & IBV_QP_EX_WITH_RDMA_WRITE));
  Pair* p = NewPair(attr->pd, IBV_QPT_DRIVER, attr->send_cq, nullptr, attr->cap);
  if (!p) return nullptr;
  const uint64_t ops = attr->send_ops_flags;
  if (ops & IBV_QP_EX_WITH_SEND)
    p->wr_send = [](ibv_qp_ex* qp) { Begin(qp, IBV_WR_SEND, 0, 0, 0); };
  if (ops & IBV_QP_EX_WITH_RDMA_READ) {
    p->wr_rdma_read = [](ibv_qp_ex* qp, uint32_t key, uint64_t at) {
      Begin(qp, IBV_WR_RDMA_READ, key, at, 0);
    };
  }
  if (ops & IBV_QP_EX_WITH_RDMA_WRITE) {
    p->wr_rdma_write = [](ibv_qp_ex* qp, uint32_t key, uint64_t at) {
      Begin(qp, IBV_WR_RDMA_WRITE, key, at, 0);
    };
  }
  if (ops & IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM) {
    p->wr_rdma_write_imm = [](ibv_qp_ex* qp, uint32_t key, uint64_t at, __be32 imm) {
      Begin(qp, IBV_WR_RDMA_WRITE_WITH_IMM, key, at, imm);
    };
  }
  p->wr_set_sge = SetData;
  p->wr_set_inline_data = [](ibv_qp_ex* qp, void* address, size_t length) {
    SetData(qp, 0, reinterpret_cast<uint64_t>(address), length);
    Of(qp)->session.back().wr.send_flags |= IBV_SEND_INLINE;
  };
  p->wr_set_ud_addr = [](ibv_qp_ex* qp, ibv_ah* ah, uint32_t qpn, uint32_t qkey) {
    Request& r = Of(qp)->session.back();
    r.lid = static_cast<Handle*>(ah)->lid;
    r.qpn = qpn;
    r.qkey = qkey;
  };
  p->wr_start = [](ibv_qp_ex*) { mutex.lock(); };
  p->wr_complete = [](ibv_qp_ex* qp) {
    for (const Request& r : Of(qp)->session) {
      RULE(r.lid && r.wr.num_sge == 1);
      Enqueue(Of(qp), r);
    }
    Of(qp)->session.clear();
    mutex.unlock();
    return 0;
  };
  return &p->qp_base;
}

}  // extern "C"
