// Calls into rdma-core. Each returns zero or a positive errno, unless it says otherwise.
#ifndef WARPRAIL_VERBS_SHIM_H_
#define WARPRAIL_VERBS_SHIM_H_

#include <infiniband/verbs.h>
#include <stdint.h>

enum { VB_BATCH = 64, VB_RECV = 255, VB_SHARED_RECV = 254 };

// efadv_device_attr and its capability bits. Older efadv.h headers lack some of them.
enum { VB_EFA_READ = 1 << 0, VB_EFA_RNR_RETRY = 1 << 1, VB_EFA_WRITE = 1 << 3 };
struct vb_efa_attr {
  uint64_t comp_mask;
  uint32_t max_sq_wr, max_rq_wr;
  uint16_t max_sq_sge, max_rq_sge, inline_buf_size, reserved;
  uint32_t device_caps, max_rdma_size;
};

// One work request.
struct vb_request {
  void* queue;        // an ibv_qp, ibv_qp_ex (SRD sends) or ibv_srq
  struct ibv_ah* ah;  // UD and SRD
  uint64_t id, local, remote;
  uint32_t length, lkey, rkey, imm, qpn, qkey;
  int error;       // set by vb_post
  uint8_t opcode;  // an ibv_wr_opcode, VB_RECV or VB_SHARED_RECV
  uint8_t flags;   // ibv_send_flags
};

struct vb_library;

struct vb_endpoint {
  struct vb_library* lib;
  struct ibv_context* context;
  struct ibv_pd* pd;
  struct ibv_comp_channel* channel;  // may be null
  struct ibv_cq* cq;
  int srd;
  int peeked;       // done[0] holds a completion that vb_probe took
  int64_t wake_at;  // vb_probe reports work from then on, in CLOCK_MONOTONIC ns; zero for never
  struct vb_request requests[VB_BATCH];
  struct ibv_wc done[VB_BATCH];
};

// These two return null, or a reason to be freed.
char* vb_load(const char* path, struct vb_library** lib);
char* vb_load_efa(const char* path, struct vb_library* lib);

int vb_list(struct vb_library* lib, struct ibv_device*** list, int* count);
void vb_free_list(struct vb_library* lib, struct ibv_device** list);
const char* vb_status(struct vb_library* lib, int status);

int vb_open(struct vb_endpoint* e, struct ibv_device* device, struct ibv_device_attr* attr);
int vb_query_port(struct vb_endpoint* e, int port, struct ibv_port_attr* attr);
int vb_query_gid(struct vb_endpoint* e, int port, int index, struct ibv_gid_entry* entry);
int vb_query_efa(struct vb_endpoint* e, struct vb_efa_attr* attr);
// Makes the protection domain and the completion queue, and names the call that failed.
int vb_start(struct vb_endpoint* e, int completions, const char** step);
// Undoes vb_start and vb_open, as far as they got.
int vb_close(struct vb_endpoint* e);

int vb_register(struct vb_endpoint* e, uint64_t address, uint64_t length, int dmabuf,
                uint64_t offset, struct ibv_mr** mr);
int vb_deregister(struct vb_endpoint* e, struct ibv_mr* mr);
int vb_create_srq(struct vb_endpoint* e, int depth, struct ibv_srq** srq);
int vb_destroy_srq(struct vb_endpoint* e, struct ibv_srq* srq);
int vb_create_ah(struct vb_endpoint* e, struct ibv_ah_attr* attr, struct ibv_ah** ah);
int vb_destroy_ah(struct vb_endpoint* e, struct ibv_ah* ah);
// IBV_QPT_DRIVER stands for SRD. sender is what a vb_request names as its queue.
int vb_create_qp(struct vb_endpoint* e, int type, struct ibv_srq* srq, struct ibv_qp_cap* cap,
                 struct ibv_qp** qp, void** sender);
int vb_modify_qp(struct vb_endpoint* e, struct ibv_qp* qp, struct ibv_qp_attr* attr, int mask);
int vb_destroy_qp(struct vb_endpoint* e, struct ibv_qp* qp);

// Posts the first count requests, chaining neighbours of one queue. Returns how many failed.
int vb_post(uintptr_t endpoint, int count);
// Fills done, and returns how many entries that made, or a negative number.
int vb_poll(uintptr_t endpoint);
// The Probe of transport.Idle.
int vb_probe(void* endpoint);
void vb_wake_in(struct vb_endpoint* e, int64_t ns);

#endif  // WARPRAIL_VERBS_SHIM_H_
