// RC and UD queue pairs, their states, and shared receive queues.
#include "standin.h"

namespace standin {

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
  p->own.depth = cap.max_recv_wr;
  p->receives = srq ? static_cast<Shared*>(srq) : &p->own;
  return pairs[p->qp_base.qp_num = ++serial] = p;
}

extern "C" {

ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* attr) {
  RULE(!Of(pd->context)->model->efa);
  Shared* s = Make<Shared>(pd->context);
  s->depth = attr->attr.max_wr;
  return s;
}

int ibv_destroy_srq(ibv_srq* srq) { return Drop(static_cast<Shared*>(srq)); }

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* attr) {
  RULE(!Of(pd->context)->model->efa);
  return reinterpret_cast<ibv_qp*>(NewPair(pd, attr->qp_type, attr->send_cq, attr->srq, attr->cap));
}

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int mask) {
  if (mask & IBV_QP_AV && !Resolves(attr->ah_attr.dlid)) return ETIMEDOUT;
  LOCK;
  Pair* p = Of(qp);
  if (qp->qp_type == IBV_QPT_DRIVER) return ModifySrd(p, attr, mask);
  const Model* model = Home(p)->model;
  const bool rc = qp->qp_type == IBV_QPT_RC;
  RULE(attr->qp_state == IBV_QPS_ERR || attr->qp_state == qp->state + 1);
  int want = IBV_QP_STATE;
  if (attr->qp_state == IBV_QPS_INIT) {
    want |= IBV_QP_PKEY_INDEX | IBV_QP_PORT | (rc ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY);
    RULE(attr->qkey < 1u << 31);
    p->attr.qkey = attr->qkey;
    p->attr.pkey_index = attr->pkey_index;
  } else if (attr->qp_state == IBV_QPS_RTR && rc) {
    want |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
            IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    RULE(attr->path_mtu <= model->mtu && attr->max_dest_rd_atomic <= model->read_depth);
    const uint16_t partition = p->attr.pkey_index;
    p->attr = *attr;
    p->attr.pkey_index = partition;
    AgreeOnEce(p);
  } else if (attr->qp_state == IBV_QPS_RTS) {
    want |= IBV_QP_SQ_PSN;
    if (rc) want |= IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT;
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
  if (qp->qp_type == IBV_QPT_DRIVER) {
    DestroySrd(Of(qp));
  } else {
    delete Of(qp);
  }
  return 0;
}

}  // extern "C"
}  // namespace standin
