// Calls into rdma-core. Each returns zero or a positive errno, unless it says otherwise.
#ifndef WARPRAIL_VERBS_SHIM_H_
#define WARPRAIL_VERBS_SHIM_H_

#include <infiniband/verbs.h>
#include <stdint.h>

// The most completions of one vb_poll, and the most requests of one vb_post.
enum { VB_BATCH = 64, VB_REQUESTS = 1024 };
enum { VB_RECV = 255, VB_SHARED_RECV = 254 };

// efadv_device_attr and its capability bits. Older efadv.h headers lack some of them.
enum { VB_EFA_READ = 1 << 0, VB_EFA_RNR_RETRY = 1 << 1, VB_EFA_WRITE = 1 << 3 };
struct vb_efa_attr {
  uint64_t comp_mask;
  uint32_t max_sq_wr, max_rq_wr;
  uint16_t max_sq_sge, max_rq_sge, inline_buf_size, reserved;
  uint32_t device_caps, max_rdma_size;
};

// efadv_qp_init_attr as first published. All zeros ask for SRD.
struct vb_efa_qp_attr {
  uint64_t comp_mask;
  uint32_t driver_qp_type, reserved;
};

// mlx5dv_qp_init_attr, whose header not every architecture has, and two of its bits.
enum { VB_MLX5_HAS_CREATE_FLAGS = 1 << 0, VB_MLX5_DISABLE_SCATTER_TO_CQE = 1 << 3 };
struct vb_mlx5_qp_attr {
  uint64_t comp_mask;
  uint32_t create_flags, padding;
  uint64_t dc_init_attr[2], send_ops_flags;
};

// An asynchronous event.
struct vb_event {
  const char* name;
  int kind, port;  // an ibv_event_type; zero unless it concerns a port
  uint32_t qp;     // the number of a queue pair that has failed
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

// The header wraps this in a macro that would link against the library.
#undef ibv_query_port

#define VB_SYMBOLS(X)         \
  X(ibv_get_device_list)      \
  X(ibv_free_device_list)     \
  X(ibv_wc_status_str)        \
  X(ibv_open_device)          \
  X(ibv_close_device)         \
  X(ibv_query_device)         \
  X(ibv_query_port)           \
  X(_ibv_query_gid_ex)        \
  X(ibv_query_pkey)           \
  X(ibv_get_async_event)      \
  X(ibv_ack_async_event)      \
  X(ibv_event_type_str)       \
  X(ibv_alloc_pd)             \
  X(ibv_dealloc_pd)           \
  X(ibv_create_comp_channel)  \
  X(ibv_destroy_comp_channel) \
  X(ibv_get_cq_event)         \
  X(ibv_ack_cq_events)        \
  X(ibv_create_cq)            \
  X(ibv_destroy_cq)           \
  X(ibv_reg_mr_iova2)         \
  X(ibv_reg_dmabuf_mr)        \
  X(ibv_dereg_mr)             \
  X(ibv_create_srq)           \
  X(ibv_destroy_srq)          \
  X(ibv_create_ah)            \
  X(ibv_destroy_ah)           \
  X(ibv_create_qp)            \
  X(ibv_qp_to_qp_ex)          \
  X(ibv_modify_qp)            \
  X(ibv_query_qp)             \
  X(ibv_query_ece)            \
  X(ibv_set_ece)              \
  X(ibv_destroy_qp)

#define VB_POINTER(name) __typeof__(name)* name;
#define VB_NAME(name) #name " "
#define VB_NAMES VB_SYMBOLS(VB_NAME)
struct vb_library {
  VB_SYMBOLS(VB_POINTER)
};

#define VB_EFA_NAMES "efadv_query_device efadv_create_qp_ex"
struct vb_efa_library {
  int (*efadv_query_device)(struct ibv_context*, struct vb_efa_attr*, uint32_t);
  struct ibv_qp* (*efadv_create_qp_ex)(struct ibv_context*, struct ibv_qp_init_attr_ex*,
                                       struct vb_efa_qp_attr*, uint32_t);
};

#define VB_MLX5_NAMES "mlx5dv_is_supported mlx5dv_create_qp"
struct vb_mlx5_library {
  _Bool (*mlx5dv_is_supported)(struct ibv_device*);
  struct ibv_qp* (*mlx5dv_create_qp)(struct ibv_context*, struct ibv_qp_init_attr_ex*,
                                     struct vb_mlx5_qp_attr*);
};

struct vb_endpoint {
  struct vb_library* lib;
  struct vb_efa_library* efa;    // null on other NICs
  struct vb_mlx5_library* mlx5;  // null on other NICs
  struct ibv_context* context;
  struct ibv_pd* pd;
  struct ibv_comp_channel* channel;  // may be null
  struct ibv_cq* cq;
  int srd;
  int peeked;       // done[0] holds a completion that vb_probe took
  int64_t wake_at;  // vb_probe reports work from then on, in CLOCK_MONOTONIC ns; zero for never
  uint32_t mail;    // not zero while Go's mailbox has something
  struct ibv_wc done[VB_BATCH];
  struct vb_request requests[VB_REQUESTS];
  // Where vb_post builds one queue's chain, which is too long for a caller's stack.
  struct ibv_sge sges[VB_REQUESTS];
  struct ibv_send_wr sends[VB_REQUESTS];
  struct ibv_recv_wr receives[VB_REQUESTS];
};

int vb_list(struct vb_library* lib, struct ibv_device*** list, int* count);
void vb_free_list(struct vb_library* lib, struct ibv_device** list);
const char* vb_status(struct vb_library* lib, int status);

int vb_open(struct vb_endpoint* e, struct ibv_device* device, struct ibv_device_attr* attr);
int vb_query_port(struct vb_endpoint* e, int port, struct ibv_port_attr* attr);
int vb_query_gid(struct vb_endpoint* e, int port, int index, struct ibv_gid_entry* entry);
int vb_query_pkey(struct vb_endpoint* e, int port, int index, uint16_t* key);
// Returns a truth value.
int vb_is_mlx5(struct vb_mlx5_library* lib, struct ibv_device* device);
// Takes and acknowledges an event. It gives EAGAIN if there is none.
int vb_next_event(struct vb_endpoint* e, struct vb_event* event);
int vb_query_efa(struct vb_endpoint* e, struct vb_efa_attr* attr);
// Makes the protection domain and the completion queue, and names the call that failed.
int vb_start(struct vb_endpoint* e, int completions, const char** step);
// Undoes vb_start and vb_open, as far as they got.
int vb_close(struct vb_endpoint* e);

int vb_register(struct vb_endpoint* e, uint64_t address, uint64_t length, int dmabuf,
                uint64_t offset, int access, struct ibv_mr** mr);
int vb_deregister(struct vb_endpoint* e, struct ibv_mr* mr);
int vb_create_srq(struct vb_endpoint* e, int depth, struct ibv_srq** srq);
int vb_destroy_srq(struct vb_endpoint* e, struct ibv_srq* srq);
int vb_create_ah(struct vb_endpoint* e, struct ibv_ah_attr* attr, struct ibv_ah** ah);
int vb_destroy_ah(struct vb_endpoint* e, struct ibv_ah* ah);
// IBV_QPT_DRIVER stands for SRD. sender is what a vb_request names as its queue.
int vb_create_qp(struct vb_endpoint* e, int type, struct ibv_srq* srq, struct ibv_qp_cap* cap,
                 struct ibv_qp** qp, void** sender);
int vb_modify_qp(struct vb_endpoint* e, struct ibv_qp* qp, struct ibv_qp_attr* attr, int mask);
int vb_query_qp(struct vb_endpoint* e, struct ibv_qp* qp, struct ibv_qp_attr* attr);
int vb_query_ece(struct vb_endpoint* e, struct ibv_qp* qp, struct ibv_ece* ece);
int vb_set_ece(struct vb_endpoint* e, struct ibv_qp* qp, struct ibv_ece* ece);
int vb_destroy_qp(struct vb_endpoint* e, struct ibv_qp* qp);

// Posts the first count requests, chaining neighbours of one queue. Returns how many failed.
int vb_post(uintptr_t endpoint, int count);
// Fills done, and returns how many entries that made, or a negative number.
int vb_poll(uintptr_t endpoint);
// The Probe of idle.Fabric.
int vb_probe(void* endpoint);
// Makes vb_probe report work from that many nanoseconds from now on.
void vb_wake_in(struct vb_endpoint* e, int64_t ns);

#endif  // WARPRAIL_VERBS_SHIM_H_
