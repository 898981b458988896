// clang-format off
//go:build !noverbs

// clang-format on
#define _GNU_SOURCE
#include "shim.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <time.h>

// The outcome of a call that returns null and sets errno.
static int made(const void* object) { return object ? 0 : errno ? errno : EIO; }

// The outcome of a call that returns an errno, or in some providers -1.
static int code(int rc) { return rc == -1 ? made(NULL) : abs(rc); }

int vb_list(struct vb_library* lib, struct ibv_device*** list, int* count) {
  return made(*list = lib->ibv_get_device_list(count));
}

void vb_free_list(struct vb_library* lib, struct ibv_device** list) {
  lib->ibv_free_device_list(list);
}

const char* vb_status(struct vb_library* lib, int status) { return lib->ibv_wc_status_str(status); }

int vb_open(struct vb_endpoint* e, struct ibv_device* device, struct ibv_device_attr* attr) {
  int rc = made(e->context = e->lib->ibv_open_device(device));
  return rc ? rc : code(e->lib->ibv_query_device(e->context, attr));
}

int vb_query_port(struct vb_endpoint* e, int port, struct ibv_port_attr* attr) {
  return code(e->lib->ibv_query_port(e->context, port, (struct _compat_ibv_port_attr*)attr));
}

int vb_query_gid(struct vb_endpoint* e, int port, int index, struct ibv_gid_entry* entry) {
  return code(e->lib->_ibv_query_gid_ex(e->context, port, index, entry, 0, sizeof *entry));
}

int vb_query_pkey(struct vb_endpoint* e, int port, int index, uint16_t* key) {
  int rc = code(e->lib->ibv_query_pkey(e->context, port, index, key));
  *key = be16toh(*key);
  return rc;
}

int vb_is_mlx5(struct vb_mlx5_library* lib, struct ibv_device* device) {
  return lib->mlx5dv_is_supported(device);
}

int vb_next_event(struct vb_endpoint* e, struct vb_event* event) {
  struct ibv_async_event got;
  errno = 0;
  if (e->lib->ibv_get_async_event(e->context, &got)) return made(NULL);
  *event =
      (struct vb_event){.name = e->lib->ibv_event_type_str(got.event_type), .kind = got.event_type};
  switch (got.event_type) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
      event->qp = got.element.qp->qp_num;
      break;
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_LID_CHANGE:
    case IBV_EVENT_PKEY_CHANGE:
      event->port = got.element.port_num;
      break;
    default:
      break;
  }
  e->lib->ibv_ack_async_event(&got);
  return 0;
}

int vb_query_efa(struct vb_endpoint* e, struct vb_efa_attr* attr) {
  return code(e->efa->efadv_query_device(e->context, attr, sizeof *attr));
}

int vb_start(struct vb_endpoint* e, int completions, const char** step) {
  *step = "ibv_alloc_pd";
  int rc = made(e->pd = e->lib->ibv_alloc_pd(e->context));
  if (rc) return rc;
  if (!e->srd) {  // not every EFA has completion interrupts
    *step = "ibv_create_comp_channel";
    if ((rc = made(e->channel = e->lib->ibv_create_comp_channel(e->context)))) return rc;
    if (fcntl(e->channel->fd, F_SETFL, O_NONBLOCK)) return errno;
  }
  *step = "ibv_create_cq";
  return made(e->cq = e->lib->ibv_create_cq(e->context, completions, NULL, e->channel, 0));
}

int vb_close(struct vb_endpoint* e) {
  int rc = 0;
  if (e->cq) rc = e->lib->ibv_destroy_cq(e->cq);
  if (e->channel && !rc) rc = e->lib->ibv_destroy_comp_channel(e->channel);
  if (e->pd && !rc) rc = e->lib->ibv_dealloc_pd(e->pd);
  rc = code(rc);
  if (e->context && e->lib->ibv_close_device(e->context) && !rc) rc = made(NULL);
  return rc;
}

int vb_register(struct vb_endpoint* e, uint64_t address, uint64_t length, int dmabuf,
                uint64_t offset, int access, struct ibv_mr** mr) {
  if (dmabuf <
      0) {  // unlike an old ibv_reg_mr, this drops the optional flags that the kernel lacks
    return made(*mr = e->lib->ibv_reg_mr_iova2(e->pd, (void*)address, length, address, access));
  }
  return made(*mr = e->lib->ibv_reg_dmabuf_mr(e->pd, offset, length, address, dmabuf, access));
}

int vb_deregister(struct vb_endpoint* e, struct ibv_mr* mr) {
  return code(e->lib->ibv_dereg_mr(mr));
}

int vb_create_srq(struct vb_endpoint* e, int depth, struct ibv_srq** srq) {
  struct ibv_srq_init_attr attr = {.attr = {.max_wr = depth, .max_sge = 1}};
  return made(*srq = e->lib->ibv_create_srq(e->pd, &attr));
}

int vb_destroy_srq(struct vb_endpoint* e, struct ibv_srq* srq) {
  return code(e->lib->ibv_destroy_srq(srq));
}

int vb_create_ah(struct vb_endpoint* e, struct ibv_ah_attr* attr, struct ibv_ah** ah) {
  return made(*ah = e->lib->ibv_create_ah(e->pd, attr));
}

int vb_destroy_ah(struct vb_endpoint* e, struct ibv_ah* ah) {
  return code(e->lib->ibv_destroy_ah(ah));
}

int vb_create_qp(struct vb_endpoint* e, int type, struct ibv_srq* srq, struct ibv_qp_cap* cap,
                 struct ibv_qp** qp, void** sender) {
  if (type == IBV_QPT_RC && e->mlx5) {
    struct vb_mlx5_qp_attr mlx5 = {.comp_mask = VB_MLX5_HAS_CREATE_FLAGS,
                                   .create_flags = VB_MLX5_DISABLE_SCATTER_TO_CQE};
    struct ibv_qp_init_attr_ex attr = {.send_cq = e->cq,
                                       .recv_cq = e->cq,
                                       .srq = srq,
                                       .cap = *cap,
                                       .qp_type = type,
                                       .comp_mask = IBV_QP_INIT_ATTR_PD,
                                       .pd = e->pd};
    return made(*sender = *qp = e->mlx5->mlx5dv_create_qp(e->context, &attr, &mlx5));
  }
  if (type != IBV_QPT_DRIVER) {
    struct ibv_qp_init_attr attr = {
        .send_cq = e->cq, .recv_cq = e->cq, .srq = srq, .cap = *cap, .qp_type = type};
    return made(*sender = *qp = e->lib->ibv_create_qp(e->pd, &attr));
  }
  struct vb_efa_qp_attr efa = {0};
  struct ibv_qp_init_attr_ex attr = {
      .send_cq = e->cq,
      .recv_cq = e->cq,
      .cap = *cap,
      .qp_type = IBV_QPT_DRIVER,
      .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
      .pd = e->pd,
      .send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_RDMA_WRITE |
                        IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM};
  int rc = made(*qp = e->efa->efadv_create_qp_ex(e->context, &attr, &efa, sizeof efa));
  if (!rc) *sender = e->lib->ibv_qp_to_qp_ex(*qp);
  return rc;
}

int vb_modify_qp(struct vb_endpoint* e, struct ibv_qp* qp, struct ibv_qp_attr* attr, int mask) {
  return code(e->lib->ibv_modify_qp(qp, attr, mask));
}

int vb_query_qp(struct vb_endpoint* e, struct ibv_qp* qp, struct ibv_qp_attr* attr) {
  struct ibv_qp_init_attr unused;
  const int mask = IBV_QP_AV | IBV_QP_PKEY_INDEX | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT;
  return code(e->lib->ibv_query_qp(qp, attr, mask, &unused));
}

int vb_query_ece(struct vb_endpoint* e, struct ibv_qp* qp, struct ibv_ece* ece) {
  return code(e->lib->ibv_query_ece(qp, ece));
}

int vb_set_ece(struct vb_endpoint* e, struct ibv_qp* qp, struct ibv_ece* ece) {
  return code(e->lib->ibv_set_ece(qp, ece));
}

int vb_destroy_qp(struct vb_endpoint* e, struct ibv_qp* qp) {
  return code(e->lib->ibv_destroy_qp(qp));
}

// The three below post a run of requests for one queue. On failure they set *accepted.

static int post_sends(struct vb_endpoint* e, struct vb_request* r, int count, int* accepted) {
  struct ibv_send_wr *wr = e->sends, *bad = wr;
  struct ibv_sge* sge = e->sges;
  for (int i = 0; i < count; i++) {
    sge[i] = (struct ibv_sge){r[i].local, r[i].length, r[i].lkey};
    // An entry of length zero means 2 GiB to some NICs, so an empty request has none.
    wr[i] = (struct ibv_send_wr){.wr_id = r[i].id,
                                 .next = i + 1 < count ? &wr[i + 1] : NULL,
                                 .sg_list = &sge[i],
                                 .num_sge = r[i].length > 0,
                                 .opcode = r[i].opcode,
                                 .send_flags = r[i].flags,
                                 .imm_data = htobe32(r[i].imm)};
    if (r[i].ah) {
      wr[i].wr.ud.ah = r[i].ah;
      wr[i].wr.ud.remote_qpn = r[i].qpn;
      wr[i].wr.ud.remote_qkey = r[i].qkey;
    } else {
      wr[i].wr.rdma.remote_addr = r[i].remote;
      wr[i].wr.rdma.rkey = r[i].rkey;
    }
  }
  int rc = code(ibv_post_send(r->queue, wr, &bad));
  *accepted = bad ? bad - wr : 0;
  return rc;
}

static int post_srd(struct vb_request* r, int count, int* accepted) {
  struct ibv_qp_ex* qp = r->queue;
  ibv_wr_start(qp);
  for (struct vb_request* end = r + count; r < end; r++) {
    qp->wr_id = r->id;
    qp->wr_flags = IBV_SEND_SIGNALED;
    if (r->opcode == IBV_WR_SEND) {
      ibv_wr_send(qp);
    } else if (r->opcode == IBV_WR_RDMA_READ) {
      ibv_wr_rdma_read(qp, r->rkey, r->remote);
    } else if (r->opcode == IBV_WR_RDMA_WRITE) {
      ibv_wr_rdma_write(qp, r->rkey, r->remote);
    } else {
      ibv_wr_rdma_write_imm(qp, r->rkey, r->remote, htobe32(r->imm));
    }
    if (r->flags & IBV_SEND_INLINE) {
      ibv_wr_set_inline_data(qp, (void*)r->local, r->length);
    } else {
      ibv_wr_set_sge(qp, r->lkey, r->local, r->length);
    }
    ibv_wr_set_ud_addr(qp, r->ah, r->qpn, r->qkey);
  }
  *accepted = 0;  // it is all or nothing
  return code(ibv_wr_complete(qp));
}

static int post_receives(struct vb_endpoint* e, struct vb_request* r, int count, int* accepted) {
  struct ibv_recv_wr *wr = e->receives, *bad = wr;
  struct ibv_sge* sge = e->sges;
  for (int i = 0; i < count; i++) {
    sge[i] = (struct ibv_sge){r[i].local, r[i].length, r[i].lkey};
    // EFA writes a descriptor for each entry, so there a receive needs one.
    wr[i] = (struct ibv_recv_wr){r[i].id, i + 1 < count ? &wr[i + 1] : NULL, &sge[i],
                                 e->srd || r[i].length > 0};
  }
  int rc = code(r->opcode == VB_RECV ? ibv_post_recv(r->queue, wr, &bad)
                                     : ibv_post_srq_recv(r->queue, wr, &bad));
  *accepted = bad ? bad - wr : 0;
  return rc;
}

static int receives(const struct vb_request* r) { return r->opcode >= VB_SHARED_RECV; }

int vb_post(uintptr_t endpoint, int count) {
  struct vb_endpoint* e = (struct vb_endpoint*)endpoint;
  int failed = 0;
  for (int first = 0, n; first < count; first += n) {
    struct vb_request* r = &e->requests[first];
    n = 1;
    while (first + n < count && r[n].queue == r->queue && receives(&r[n]) == receives(r)) n++;
    int accepted;
    int rc = receives(r) ? post_receives(e, r, n, &accepted)
             : e->srd    ? post_srd(r, n, &accepted)
                         : post_sends(e, r, n, &accepted);
    for (int i = accepted; rc && i < n; i++, failed++) r[i].error = rc;
  }
  return failed;
}

int vb_poll(uintptr_t endpoint) {
  struct vb_endpoint* e = (struct vb_endpoint*)endpoint;
  if (!e->peeked) return ibv_poll_cq(e->cq, VB_BATCH, e->done);
  int count = e->peeked;
  e->peeked = 0;
  return count;
}

static int64_t now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec * INT64_C(1000000000) + t.tv_nsec;
}

void vb_wake_in(struct vb_endpoint* e, int64_t ns) { e->wake_at = now() + ns; }

// The queue is armed only here, so a busy endpoint raises no interrupts. It is armed before it is
// polled, or a completion in between would wake nobody.
int vb_probe(void* endpoint) {
  struct vb_endpoint* e = endpoint;
  if (__atomic_load_n(&e->mail, __ATOMIC_RELAXED)) return 1;
  if (e->peeked || (e->wake_at && now() >= e->wake_at)) return 1;
  if (e->channel) {
    struct ibv_cq* cq;
    void* context;
    while (!e->lib->ibv_get_cq_event(e->channel, &cq, &context)) e->lib->ibv_ack_cq_events(cq, 1);
    if (ibv_req_notify_cq(e->cq, 0)) return 1;
  }
  e->peeked = ibv_poll_cq(e->cq, 1, e->done);
  return e->peeked != 0;
}
