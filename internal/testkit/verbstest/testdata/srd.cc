// EFA's SRD queue pairs.
#include "standin.h"

namespace standin {

int ExecuteSrd(Pair* p, Request& r) {
  if (p->qp_base.state == IBV_QPS_ERR) return IBV_WC_WR_FLUSH_ERR;
  auto it = pairs.find(r.qpn);
  Pair* to = it == pairs.end() ? nullptr : it->second;
  if (!to || to->qp_base.state == IBV_QPS_ERR) return IBV_WC_REM_INV_RD_REQ_ERR;
  RULE(Home(to)->lid == r.lid && to->qp_base.qp_type == IBV_QPT_DRIVER);
  RULE(to->qp_base.state >= IBV_QPS_RTR && to->attr.qkey == r.qkey);
  const bool send = r.wr.opcode == IBV_WR_SEND;
  const bool receives = send || r.wr.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
  if (receives && to->receives->posted.empty()) {
    return p->attr.rnr_retry == 7 ? kLater : IBV_WC_RNR_RETRY_EXC_ERR;
  }
  const uint32_t length = r.sge.length;
  char* local = r.wr.send_flags & IBV_SEND_INLINE ? r.inlined.data() : Local(p, r.sge);
  if (!send) {
    if (!Home(to)->handles[Home(p)->lid]) return IBV_WC_REM_OP_ERR;
    RULE(length <= Home(to)->model->longest);
    char* remote = Find(to->qp_base.pd, r.wr.wr.rdma.rkey, r.wr.wr.rdma.remote_addr, length);
    if (!remote) return IBV_WC_REM_ACCESS_ERR;
    const bool read = r.wr.opcode == IBV_WR_RDMA_READ;
    if (length) memmove(read ? local : remote, read ? remote : local, length);
  }
  if (!receives) return IBV_WC_SUCCESS;
  const Receive buffer = to->receives->posted.front();
  to->receives->posted.pop_front();
  ibv_wc wc = {};
  wc.wr_id = buffer.id;
  if (send && length > buffer.sge.length) {
    wc.status = IBV_WC_LOC_LEN_ERR;
    Push(to->qp_base.recv_cq, wc, 0);
    return IBV_WC_REM_INV_REQ_ERR;
  }
  if (send && length) memmove(Local(to, buffer.sge), local, length);
  wc.byte_len = length;
  wc.imm_data = r.wr.imm_data;
  Push(to->qp_base.recv_cq, wc, 0);
  return IBV_WC_SUCCESS;
}

void AdvanceSrd(Pair* p, int tries) {
  for (; tries > 0 && !p->sends.empty(); tries--) {
    auto r = p->sends.begin() + chance() % p->sends.size();
    const int status = ExecuteSrd(p, *r);
    if (status == kLater) continue;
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

void EnqueueSrd(Pair* p, Request r) {
  const Model* model = Home(p)->model;
  RULE(p->qp_base.state == IBV_QPS_RTS || p->qp_base.state == IBV_QPS_ERR);
  RULE(++p->occupied <= p->cap.max_send_wr);
  RULE(r.sge.length <= (r.wr.opcode == IBV_WR_SEND ? kEfaSend : model->longest));
  if (r.wr.send_flags & IBV_SEND_INLINE) {
    RULE(r.sge.length <= p->cap.max_inline_data && !(r.sge.addr & kGpu));
    RULE(r.wr.opcode == IBV_WR_SEND);
    const char* source = reinterpret_cast<const char*>(r.sge.addr);
    r.inlined.assign(source, source + r.sge.length);
  }
  p->sends.push_back(r);
}

void OpenEfa(Context* c) {
  c->ops.post_recv = [](ibv_qp* qp, ibv_recv_wr* wr, ibv_recv_wr**) {
    LOCK;
    RULE(qp->state != IBV_QPS_RESET);
    for (Receives& to = Of(qp)->own; wr; wr = wr->next) {
      RULE(to.posted.size() < to.depth && wr->num_sge == 1 && wr->sg_list->length < 1 << 16);
      to.posted.push_back({wr->wr_id, *wr->sg_list});
    }
    return 0;
  };
}

int ModifySrd(Pair* p, const ibv_qp_attr* attr, int mask) {
  RULE(attr->qp_state == IBV_QPS_ERR || attr->qp_state == p->qp_base.state + 1);
  int want = IBV_QP_STATE;
  if (attr->qp_state == IBV_QPS_INIT) {
    want |= IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY;
    RULE(attr->qkey < 1u << 31);
    p->attr.qkey = attr->qkey;
  } else if (attr->qp_state == IBV_QPS_RTS) {
    want |= IBV_QP_SQ_PSN;
    if (Home(p)->model->efa & kRnrRetry) want |= mask & IBV_QP_RNR_RETRY;
    if (mask & IBV_QP_RNR_RETRY) p->attr.rnr_retry = attr->rnr_retry;
  }
  RULE(mask == want);
  p->qp_base.state = attr->qp_state;
  return 0;
}

void DestroySrd(Pair* p) { delete p; }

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

extern "C" {

ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* qp) { return Of(qp); }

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
  p->attr.rnr_retry = 7;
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
      EnqueueSrd(Of(qp), r);
    }
    Of(qp)->session.clear();
    mutex.unlock();
    return 0;
  };
  return &p->qp_base;
}

}  // extern "C"
}  // namespace standin
