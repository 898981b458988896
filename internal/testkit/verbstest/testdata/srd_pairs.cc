// EFA's SRD queue pairs: their states, and the calls that post to them.
#include <algorithm>

#include "efa.h"

namespace standin {

struct EfaPairAttributes {
  uint64_t comp_mask;
  uint32_t type;
  uint16_t flags;
  uint8_t service_level, reserved;
};
constexpr uint16_t kWantsUnsolicitedWrites = 1;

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

// Its completions go with it.
void DestroySrd(Pair* p) {
  auto its = [p](const Entry& entry) { return entry.wc.qp_num == p->qp_base.qp_num; };
  for (ibv_cq* cq : {p->qp_base.send_cq, p->qp_base.recv_cq}) {
    auto& entries = static_cast<Queue*>(cq)->entries;
    entries.erase(std::remove_if(entries.begin(), entries.end(), its), entries.end());
  }
  delete Srd(p);
}

int PostSrdRecv(ibv_qp* qp, ibv_recv_wr* wr, ibv_recv_wr**) {
  LOCK;
  SrdPair* p = Srd(Of(qp));
  RULE(qp->state != IBV_QPS_RESET);
  for (; wr; wr = wr->next) {
    RULE(p->posted.size() < p->cap.max_recv_wr);
    RULE(wr->num_sge > 0 && uint32_t(wr->num_sge) <= p->cap.max_recv_sge);
    p->posted.push_back({wr->wr_id, {wr->sg_list, wr->sg_list + wr->num_sge}});
    for (const ibv_sge& part : p->posted.back().parts) RULE(part.length < 1 << 16);
  }
  return 0;
}

void StartBatch(ibv_qp_ex* qp) {
  RULE(!Srd(qp)->building);
  Srd(qp)->building = true;
}

void Begin(ibv_qp_ex* qp, ibv_wr_opcode opcode, uint32_t key, uint64_t address, __be32 immediate) {
  SrdPair* p = Srd(qp);
  RULE(p->building);
  RULE(qp->wr_flags == IBV_SEND_SIGNALED || (qp->wr_flags == 0 && p->signals_all));
  SrdRequest& r = p->batch.emplace_back();
  r.id = qp->wr_id;
  r.opcode = opcode;
  r.immediate = immediate;
  r.key = key;
  r.address = address;
}

// Returns the request that is being built, which takes its data once.
SrdRequest& TakeData(ibv_qp_ex* qp) {
  SrdRequest& r = Srd(qp)->batch.back();
  RULE(!r.has_data);
  r.has_data = true;
  return r;
}

void SetParts(ibv_qp_ex* qp, size_t count, const ibv_sge* parts) {
  SrdRequest& r = TakeData(qp);
  r.parts.assign(parts, parts + count);
  RULE(IsSend(r) ? count <= Srd(qp)->cap.max_send_sge : count == 1);
  RULE(Length(r.parts) <= (IsSend(r) ? kEfaSend : Home(Srd(qp))->model->longest));
}

void SetInline(ibv_qp_ex* qp, size_t count, const ibv_data_buf* parts) {
  SrdRequest& r = TakeData(qp);
  for (const ibv_data_buf* part = parts; part < parts + count; part++) {
    RULE(!(reinterpret_cast<uint64_t>(part->addr) & kGpu));
    const char* source = static_cast<const char*>(part->addr);
    r.inlined.insert(r.inlined.end(), source, source + part->length);
  }
  RULE(IsSend(r) && r.inlined.size() <= Srd(qp)->cap.max_inline_data);
}

void SetAddress(ibv_qp_ex* qp, ibv_ah* ah, uint32_t qpn, uint32_t qkey) {
  SrdRequest& r = Srd(qp)->batch.back();
  r.lid = static_cast<Handle*>(ah)->lid;
  r.qpn = qpn;
  r.qkey = qkey;
}

int RingDoorbell(ibv_qp_ex* qp) {
  LOCK;
  SrdPair* p = Srd(qp);
  RULE(p->building && (p->qp_base.state == IBV_QPS_RTS || p->qp_base.state == IBV_QPS_ERR));
  for (SrdRequest& r : p->batch) {
    RULE(r.lid && r.has_data);
    RULE(++p->occupied <= p->cap.max_send_wr);
    p->in_flight.push_back(std::move(r));
  }
  p->batch.clear();
  p->building = false;
  return 0;
}

// The older call takes only sends.
int PostSrdSend(ibv_qp* pair, ibv_send_wr* wr, ibv_send_wr**) {
  ibv_qp_ex* qp = Of(pair);
  StartBatch(qp);
  for (; wr; wr = wr->next) {
    RULE(wr->opcode == IBV_WR_SEND);
    qp->wr_id = wr->wr_id;
    qp->wr_flags = wr->send_flags & IBV_SEND_SIGNALED;
    Begin(qp, IBV_WR_SEND, 0, 0, 0);
    SetParts(qp, wr->num_sge, wr->sg_list);
    SetAddress(qp, wr->wr.ud.ah, wr->wr.ud.remote_qpn, wr->wr.ud.remote_qkey);
  }
  return RingDoorbell(qp);
}

// Gives a queue pair the calls for the operations that it was made for. The others stay null.
void SetCalls(SrdPair* p, uint64_t operations) {
  if (operations & IBV_QP_EX_WITH_SEND) {
    p->wr_send = [](ibv_qp_ex* qp) { Begin(qp, IBV_WR_SEND, 0, 0, 0); };
  }
  if (operations & IBV_QP_EX_WITH_SEND_WITH_IMM) {
    p->wr_send_imm = [](ibv_qp_ex* qp, __be32 imm) { Begin(qp, IBV_WR_SEND_WITH_IMM, 0, 0, imm); };
  }
  if (operations & IBV_QP_EX_WITH_RDMA_READ) {
    p->wr_rdma_read = [](ibv_qp_ex* qp, uint32_t key, uint64_t at) {
      Begin(qp, IBV_WR_RDMA_READ, key, at, 0);
    };
  }
  if (operations & IBV_QP_EX_WITH_RDMA_WRITE) {
    p->wr_rdma_write = [](ibv_qp_ex* qp, uint32_t key, uint64_t at) {
      Begin(qp, IBV_WR_RDMA_WRITE, key, at, 0);
    };
  }
  if (operations & IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM) {
    p->wr_rdma_write_imm = [](ibv_qp_ex* qp, uint32_t key, uint64_t at, __be32 imm) {
      Begin(qp, IBV_WR_RDMA_WRITE_WITH_IMM, key, at, imm);
    };
  }
  p->wr_set_sge_list = SetParts;
  p->wr_set_sge = [](ibv_qp_ex* qp, uint32_t key, uint64_t address, uint32_t length) {
    const ibv_sge part = {address, length, key};
    SetParts(qp, 1, &part);
  };
  p->wr_set_inline_data_list = SetInline;
  p->wr_set_inline_data = [](ibv_qp_ex* qp, void* address, size_t length) {
    const ibv_data_buf part = {address, length};
    SetInline(qp, 1, &part);
  };
  p->wr_set_ud_addr = SetAddress;
  p->wr_start = StartBatch;
  p->wr_complete = RingDoorbell;
}

extern "C" {

ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* qp) { return Of(qp); }

ibv_qp* efadv_create_qp_ex(ibv_context* c, ibv_qp_init_attr_ex* attr, const EfaPairAttributes* efa,
                           uint32_t size) {
  const Model* model = Of(c)->model;
  const ibv_qp_cap& cap = attr->cap;
  RULE(size >= sizeof *efa && efa->comp_mask == 0 && efa->type == 0);
  RULE(efa->flags == 0 ||
       (efa->flags == kWantsUnsolicitedWrites && model->efa & kUnsolicitedWrites));
  RULE(attr->qp_type == IBV_QPT_DRIVER && !attr->srq && attr->send_cq && attr->recv_cq);
  RULE(attr->comp_mask == (IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS));
  RULE(model->efa & kWrite || !(attr->send_ops_flags & IBV_QP_EX_WITH_RDMA_WRITE));
  RULE(cap.max_send_wr <= kSrdSends && cap.max_recv_wr <= kSrdReceives);
  RULE(cap.max_send_sge <= kSrdSendParts && cap.max_recv_sge <= kSrdReceiveParts);
  if (cap.max_inline_data > model->max_inline) return Refuse(EINVAL);
  LOCK;
  SrdPair* p = new SrdPair();
  Of(c)->objects++;
  p->qp_base.context = c;
  p->qp_base.pd = attr->pd;
  p->qp_base.qp_type = IBV_QPT_DRIVER;
  p->qp_base.send_cq = PlainQueue(attr->send_cq);
  p->qp_base.recv_cq = PlainQueue(attr->recv_cq);
  static uint16_t number;                                    // EFA's addresses have 16 bits for it
  while (number < 1 << 15 || pairs.count(number)) number++;  // above those of RC and UD
  p->qp_base.qp_num = number++;
  p->cap = cap;
  p->attr.rnr_retry = 7;
  p->unsolicited = efa->flags & kWantsUnsolicitedWrites;
  p->signals_all = attr->sq_sig_all;
  SetCalls(p, attr->send_ops_flags);
  pairs[p->qp_base.qp_num] = p;
  return &p->qp_base;
}

}  // extern "C"
}  // namespace standin
