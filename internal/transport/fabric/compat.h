// What libfabric has gained since 1.17, whose headers are the oldest that we build with. The
// library that is loaded may be newer than the headers, so these do not depend on them.
#ifndef WARPRAIL_FABRIC_COMPAT_H_
#define WARPRAIL_FABRIC_COMPAT_H_

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>

// The API version that we ask for, or the library's if that is older. From 1.18 EFA uses its
// hardware for RDMA without being told to, and 1.20 has dma-bufs.
#define WR_API FI_VERSION(1, 20)

#define WR_MR_DMABUF (UINT64_C(1) << 40)

// Endpoint options.
enum {
  kCudaApiPermitted = 10,
  kSharedMemoryPermitted = 11,
  kMaxMsgSize = 12,
  kMaxRmaSize = 14,
  kInjectMsgSize = 16,
  kInjectRmaSize = 18,
  kEfaUnsolicitedWriteRecv = -(0xefa << 16) + 8,
};

// The EFA provider's own code for a peer's write or read that it has refused for its key or range.
enum { kEfaBadRemoteAccess = 4111 };

// Takes the place of the iovec in a registration with WR_MR_DMABUF.
struct wr_dmabuf {
  int fd;
  uint64_t offset;
  size_t length;
  void* base;
};

// Providers read and write fields that later versions append to these.
struct wr_mr_attr {
  struct fi_mr_attr known;
  uint64_t later[16];
};

struct wr_eq_err_entry {
  struct fi_eq_err_entry known;
  uint64_t later[16];
};

struct wr_cq_err_entry {
  struct fi_cq_err_entry known;
  uint64_t later[16];
};

#endif
