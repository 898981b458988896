// One reliable-datagram endpoint with its own domain, and the calls on its data path.
// Functions return libfabric's negated codes.
#ifndef WARPRAIL_FABRIC_ENDPOINT_H_
#define WARPRAIL_FABRIC_ENDPOINT_H_

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <stdbool.h>
#include <stdint.h>

#include "library.h"

enum { WR_BATCH = 256 };  // operations or completions in one call
enum { WR_PARTS = 4 };    // runs at one end of a write

enum wr_call { WR_WRITE, WR_READ, WR_SEND, WR_RECV };

struct wr_op {
  uint64_t flags;
  uintptr_t buffer;
  uint64_t length;
  uintptr_t descriptor;
  fi_addr_t peer;
  uint64_t address;
  uint64_t key;
  uint32_t data;
  uint16_t slot;  // which context it uses
  uint16_t call;
};

// Runs, at offsets from an operation's buffer or address.
struct wr_parts {
  size_t count;
  uint64_t offset[WR_PARTS], length[WR_PARTS];
};

// The longest operations, and the longest that may be injected.
struct wr_limits {
  size_t max_send, max_rma, inject_send, inject_rma;
};

// While active, the one operation that wr_post is given is a write of the runs from to the runs to.
struct wr_gather {
  bool active;
  struct wr_parts from, to;
};

// A completion that wr_probe has read from the queue, and that wr_poll is yet to report.
struct wr_peeked {
  bool valid;
  struct fi_cq_data_entry entry;
};

// What the caller of wr_open chooses.
struct wr_options {
  size_t slots;        // operations that may be in flight
  size_t completions;  // that the queue holds
  bool unsolicited;    // on EFA, a peer's immediate data need not use up a receive
  bool one_doorbell;   // the provider may hold back a batch until its last operation
};

// EFA's provider reports here what concerns no operation. Without an event queue it aborts the
// process.
struct wr_events {
  struct fid_eq* queue;     // null on other providers
  unsigned polls;           // of the completion queue; the events are read once in so many
  int code, provider_code;  // of the first failure, after which the endpoint is of no use
};

struct wr_endpoint {
  struct wr_options options;
  struct fid_fabric* fabric;
  struct fid_domain* domain;
  struct fid_av* av;
  struct fid_cq* cq;
  struct fid_cq* watch;  // bound to nothing; it is opened only for its descriptor
  struct fid_ep* ep;
  struct wr_events events;
  struct fi_context2* contexts;  // one for each operation that may be in flight
  struct wr_limits limits;
  int forbid_cuda;  // the outcome of forbidding the provider to call CUDA
  int result;       // of wr_post or wr_poll
  int post_error;   // why wr_post last stopped short
  struct wr_gather gather;
  struct wr_peeked peeked;
  struct wr_op ops[WR_BATCH];
  struct fi_cq_data_entry done[WR_BATCH];
};

struct wr_failure {
  uintptr_t context;
  int code, provider_code;
  char detail[256];
};

// Fills an endpoint that is zero but for its options. After a failure, *step names the call and
// wr_close cleans up.
int wr_open(struct wr_endpoint* e, struct fi_info* info, const char** step);
// Asks for the receive in a slot to end with a failure, unless a message has matched it.
void wr_cancel(struct wr_endpoint* e, int slot);
// Closes the endpoint proper, which abandons its operations.
int wr_stop(struct wr_endpoint* e);
// Closes everything. Regions must be closed first.
int wr_close(struct wr_endpoint* e);

int wr_name(struct wr_endpoint* e, void* name, size_t* length);
int wr_insert(struct wr_endpoint* e, const void* name, fi_addr_t* peer);

struct wr_region {
  struct fid_mr* mr;
  uintptr_t descriptor;
  uint64_t key;  // the one wanted, then the one given
};

struct wr_memory {
  uintptr_t address;
  size_t length;
  bool on_gpu;  // the rest is only for GPU memory
  int gpu, dmabuf;
  uint64_t offset;  // of address, in the dma-buf
};

int wr_register(struct wr_endpoint* e, struct wr_memory m, bool bind, struct wr_region* r);
int wr_deregister(struct fid_mr* mr);

// The data path takes its endpoint as an integer and leaves its result there, which spares each
// call cgo's pointer check and its two looks at the goroutine's stack.

// Starts ops[0..count). The result is how many were accepted.
void wr_post(uintptr_t endpoint, int count);
// Fills done[0..count). The result is how many, or a code.
void wr_poll(uintptr_t endpoint, int count);
// Takes the failure that wr_poll announced with -FI_EAVAIL.
int wr_read_failure(struct wr_endpoint* e, struct wr_failure* failure);

// Advances the fabric, and returns non-zero if wr_poll has something to report.
int wr_probe(void* endpoint);
// Returns a descriptor that is readable when one of the domain's sockets is, or -1. Call it once.
int wr_watch(struct wr_endpoint* e);
void wr_unwatch(struct wr_endpoint* e);

#endif
