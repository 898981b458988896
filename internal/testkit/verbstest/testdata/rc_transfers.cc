// Work requests on RC and UD queue pairs.
#include "standin.h"

namespace standin {

// Carries out a request, and returns its status or kLater.
int Execute(Pair* p, Request& r) {
  const ibv_qp_type type = p->qp_base.qp_type;
  const bool rc = type == IBV_QPT_RC, ud = type == IBV_QPT_UD;
  if (p->qp_base.state == IBV_QPS_ERR) return IBV_WC_WR_FLUSH_ERR;
  auto it = pairs.find(r.qpn);
  Pair* to = it == pairs.end() ? nullptr : it->second;
  if (!to || to->qp_base.state == IBV_QPS_ERR) {
    return ud ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR;
  }
  RULE(Home(to)->lid == r.lid && to->qp_base.qp_type == type && to->qp_base.state >= IBV_QPS_RTR);
  RULE(to->attr.pkey_index == p->attr.pkey_index);
  if (rc) {
    RULE(to->ece == p->ece);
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
  // mlx5 has the CPU copy a short message out of its completion.
  RULE(!(send && length > 0 && length <= 32 && buffer.sge.addr & kGpu) || to->no_scatter_to_cqe);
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

void Enqueue(Pair* p, Request r) {
  const Model* model = Home(p)->model;
  RULE(p->qp_base.state == IBV_QPS_RTS || p->qp_base.state == IBV_QPS_ERR);
  RULE(++p->occupied <= p->cap.max_send_wr);
  RULE(r.sge.length <= model->longest);
  if (r.wr.send_flags & IBV_SEND_INLINE) {
    RULE(r.sge.length <= p->cap.max_inline_data && !(r.sge.addr & kGpu));
    RULE(r.wr.opcode != IBV_WR_RDMA_READ);
    const char* source = reinterpret_cast<const char*>(r.sge.addr);
    r.inlined.assign(source, source + r.sge.length);
  }
  p->sends.push_back(r);
}

int PostSend(ibv_qp* qp, ibv_send_wr* wr, ibv_send_wr**) {
  LOCK;
  Pair* p = Of(qp);
  RULE(qp->qp_type != IBV_QPT_DRIVER);
  if (qp->qp_type == IBV_QPT_RC) standin_controls.doorbells++;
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

int PostReceives(Receives* to, ibv_recv_wr* wr) {
  LOCK;
  for (; wr; wr = wr->next) {
    RULE(to->posted.size() < to->depth);
    RULE(wr->num_sge == 0 || wr->sg_list->length > 0);
    to->posted.push_back({wr->wr_id, wr->num_sge ? *wr->sg_list : ibv_sge{}});
  }
  return 0;
}

int PostRecv(ibv_qp* qp, ibv_recv_wr* wr, ibv_recv_wr**) {
  RULE(qp->state != IBV_QPS_RESET && Of(qp)->receives == &Of(qp)->own);
  return PostReceives(&Of(qp)->own, wr);
}

int PostSharedRecv(ibv_srq* srq, ibv_recv_wr* wr, ibv_recv_wr**) {
  return PostReceives(static_cast<Shared*>(srq), wr);
}

}  // namespace standin
