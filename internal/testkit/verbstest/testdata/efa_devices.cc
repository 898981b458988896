// What EFA devices say of themselves, and the host that libfabric's EFA provider is shown.
#include <sys/resource.h>

#include "efa.h"

namespace standin {

struct EfaDeviceAttributes {
  uint64_t comp_mask;
  uint32_t max_sends, max_receives;
  uint16_t max_send_parts, max_receive_parts, max_inline, reserved;
  uint32_t capabilities, max_rdma;
};

struct EfaHandleAttributes {
  uint64_t comp_mask;
  uint16_t number;
};

// The provider takes the first device's capabilities for those of all, so a host's devices are
// alike. VERBS_STANDIN_EFA lists the capabilities, and SYSFS_PATH has a folder for each device.
ibv_device** EfaHostDevices(int* count) {
  const char* features = getenv("VERBS_STANDIN_EFA");
  if (!features) return nullptr;
  uint32_t capabilities = kRnrRetry;
  if (strstr(features, "read")) capabilities |= kRead;
  if (strstr(features, "write")) capabilities |= kWrite;
  if (strstr(features, "unsolicited")) capabilities |= kUnsolicitedWrites;

  constexpr int kNics = 2;
  static const char* const names[kNics] = {"rdmap16s27", "rdmap32s27"};
  static Model models[kNics];
  static Device nics[kNics];
  auto list = new ibv_device*[kNics + 1]();
  for (int i = 0; i < kNics; i++) {
    Model& model = models[i];
    model.name = names[i];
    model.state = IBV_PORT_ACTIVE;
    model.mtu = IBV_MTU_4096;
    model.longest = 1 << 30;
    model.max_inline = 32;
    model.efa = capabilities;
    model.gpudirect = true;
    nics[i].model = &model;
    nics[i].lid = 1 + i;
    nics[i].transport_type = IBV_TRANSPORT_UNSPECIFIED;
    strcpy(nics[i].name, names[i]);
    snprintf(nics[i].ibdev_path, sizeof nics[i].ibdev_path, "%s/class/infiniband/%s",
             getenv("SYSFS_PATH"), names[i]);
    list[i] = &nics[i];
  }
  if (count) *count = kNics;
  return list;
}

void OpenEfa(Context* c) {
  c->ops.post_send = PostSrdSend;
  c->ops.post_recv = PostSrdRecv;
}

void DescribeEfa(ibv_device_attr* attr) {
  attr->vendor_part_id = 0xefa2;
  attr->max_qp = attr->max_cq = attr->max_pd = 1 << 16;
  attr->max_mr = 1 << 18;
  attr->max_mr_size = 1ull << 40;
  attr->max_qp_wr = kSrdSends;
  attr->max_cqe = kSrdCompletions;
  attr->max_sge = kSrdSendParts;
  attr->max_sge_rd = 1;
}

// With the feature "memlock", a region must fit the limit on locked memory, as without privilege.
bool EfaCanLock(size_t length) {
  const char* features = getenv("VERBS_STANDIN_EFA");
  rlimit limit;
  return !features || !strstr(features, "memlock") || getrlimit(RLIMIT_MEMLOCK, &limit) ||
         length <= limit.rlim_cur;
}

extern "C" {

int efadv_query_device(ibv_context* c, EfaDeviceAttributes* attr, uint32_t size) {
  const Model* model = Of(c)->model;
  RULE(model->efa && size >= sizeof *attr);
  memset(attr, 0, size);
  attr->max_sends = kSrdSends;
  attr->max_receives = kSrdReceives;
  attr->max_send_parts = kSrdSendParts;
  attr->max_receive_parts = kSrdReceiveParts;
  attr->max_inline = model->max_inline;
  attr->capabilities = model->efa;
  attr->max_rdma = model->longest;
  return 0;
}

int efadv_query_ah(ibv_ah* ah, EfaHandleAttributes* attr, uint32_t) {
  *attr = {0, uint16_t(static_cast<Handle*>(ah)->lid)};
  return 0;
}

// No queue is in memory that a caller could use, so the provider takes the verbs for its data path.
int efadv_query_cq(ibv_cq*, void*, uint32_t) { return EOPNOTSUPP; }
int efadv_query_mr(ibv_mr*, void*, uint32_t) { return EOPNOTSUPP; }

// As before Linux 5.13, where the provider aborts if the process forks.
ibv_fork_status ibv_is_fork_initialized() { return IBV_FORK_DISABLED; }

int ibv_query_gid(ibv_context* c, uint8_t port, int index, ibv_gid* gid) {
  ibv_gid_entry entry;
  if (ibv_query_gid_ex(c, port, index, &entry, 0)) return -1;
  *gid = entry.gid;
  return 0;
}

}  // extern "C"
}  // namespace standin
