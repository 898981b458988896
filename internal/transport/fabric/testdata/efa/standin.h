// A libfabric with two EFA NICs, for endpoints in one process. It follows fi_efa(7) and the
// provider's source. Where they give an error it does too, and where they leave the outcome
// undefined it aborts. Constants that are newer than libfabric 1.17 are written out here, apart
// from the binding's, so that the two check each other.
//
// EFA_STANDIN holds the version, such as 2.5, and then any of these words:
//   unsolicited  the NIC can give a notice without using a receive
//   cuda         the library was built with CUDA
//   p2p          the NIC can reach the GPU
//   dmabuf       the kernel registers GPU memory by dma-buf
//   peermem      the kernel registers GPU memory by address
//   memlock      registrations count against RLIMIT_MEMLOCK
#ifndef WARPRAIL_EFA_STANDIN_H_
#define WARPRAIL_EFA_STANDIN_H_

// libfabric fixes the signatures of a provider's functions.
#pragma GCC diagnostic ignored "-Wunused-parameter"

#include <pthread.h>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition, rule)                        \
  do {                                                  \
    if (!(condition)) {                                 \
      fprintf(stderr, "EFA's rule broken: %s\n", rule); \
      abort();                                          \
    }                                                   \
  } while (0)

enum { kMtu = 8928, kMaxRdma = 1 << 30, kInline = 32, kAddressSize = 32, kMaxEndpoints = 4096 };

struct fabric {
  struct fid_fabric fid;
  uint32_t api;
};

struct domain {
  struct fid_domain fid;
  uint32_t api;
  bool direct, hmem;
  int children;
  struct region* regions;
};

struct region {
  struct fid_mr fid;
  struct domain* domain;
  uintptr_t address;
  size_t length;
  char* bytes;  // where the NIC finds them
  bool on_gpu;
  void* mapping;  // of a dma-buf
  size_t mapped;
  int users;
  struct region* next;
};

struct av {
  struct fid_av fid;
  struct domain* domain;
  size_t count;
  uint32_t peers[kMaxEndpoints];
};

enum kind { kSend, kRecv, kWrite, kRead };

// An operation, from its post until its completion has been read.
struct op {
  enum kind kind;
  uint64_t flags, address, key;
  uint32_t peer, data;
  struct region* region;
  char* bytes;
  size_t length;
  size_t* posted;  // the count that it is in
  struct fi_cq_err_entry result;
  struct op* next;
  char injected[];
};

struct queue {
  struct op *head, *tail;
  size_t count;
};

struct cq {
  struct fid_cq fid;
  struct domain* domain;
  struct endpoint* endpoint;
  size_t size;
  struct queue done;
};

struct endpoint {
  struct fid_ep fid;
  struct domain* domain;
  struct av* av;
  struct cq* cq;
  uint32_t number;
  bool enabled, rx_cq_data, unsolicited, shm, cuda_api;
  bool more;             // the last post had FI_MORE
  bool greeted, polled;  // a handshake has begun, and has had the chance to end
  size_t tx_size, rx_size, tx_posted, rx_posted;
  struct queue sends, receives;
};

extern pthread_mutex_t lock;
extern struct endpoint* endpoints[kMaxEndpoints];
extern uint32_t endpoint_count;
extern struct fi_ops_msg msg_ops;
extern struct fi_ops_rma rma_ops;
extern struct fi_ops_cq cq_ops;

bool has(const char* word);
size_t inject_limit(const struct endpoint* e, bool rma);
// Drops every operation in a queue.
void abandon(struct queue* q);

#endif
