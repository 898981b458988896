// The devices, their ports and their address handles.
#include "standin.h"

namespace standin {

const Model kModels[] = {
    {"down0", IBV_PORT_DOWN, IBV_MTU_4096, 16, 64 << 10, 64, 0, false},
    {"ib0", IBV_PORT_ACTIVE, IBV_MTU_4096, 16, 64 << 10, 64, 0, true},
    {"ib1", IBV_PORT_ACTIVE, IBV_MTU_1024, 4, 64 << 10, 0, 0, false},
    {"efa0", IBV_PORT_ACTIVE, IBV_MTU_4096, 0, 64 << 10, 32, kRead | kWrite | kRnrRetry, true},
    {"efa1", IBV_PORT_ACTIVE, IBV_MTU_4096, 0, 32 << 10, 32, kRead | kWrite, false},
    {"efa2", IBV_PORT_ACTIVE, IBV_MTU_4096, 0, 64 << 10, 32, kRead, false},
};
constexpr int kCount = sizeof kModels / sizeof *kModels;
Device devices[kCount];

extern "C" {

ibv_device** ibv_get_device_list(int* count) {
  LOCK;
  if (ibv_device** host = EfaHostDevices(count)) return host;
  auto list = new ibv_device*[kCount + 1]();
  for (int i = 0; i < kCount; i++) {
    list[i] = &devices[i];
    devices[i].model = &kModels[i];
    devices[i].lid = 1 + i;
    strcpy(devices[i].name, kModels[i].name);
    devices[i].transport_type = kModels[i].efa ? IBV_TRANSPORT_UNSPECIFIED : IBV_TRANSPORT_IB;
  }
  *count = kCount;
  return list;
}

void ibv_free_device_list(ibv_device** list) { delete[] list; }
const char* ibv_wc_status_str(ibv_wc_status) { return "failed"; }

ibv_context* ibv_open_device(ibv_device* device) {
  Context* c = new Context();
  c->async_fd = eventfd(0, EFD_CLOEXEC);
  c->device = device;
  c->model = static_cast<Device*>(device)->model;
  c->lid = static_cast<Device*>(device)->lid;
  c->ops.poll_cq = PollCq;
  c->ops.req_notify_cq = Arm;
  c->ops.post_send = PostSend;
  c->ops.post_recv = PostRecv;
  c->ops.post_srq_recv = PostSharedRecv;
  if (c->model->efa) OpenEfa(c);
  return c;
}

int ibv_close_device(ibv_context* c) {
  RULE(Of(c)->objects == 0);
  close(c->async_fd);
  delete Of(c);
  return 0;
}

int ibv_query_device(ibv_context* c, ibv_device_attr* attr) {
  const Model* model = Of(c)->model;
  *attr = {};
  attr->vendor_id = model->efa ? 0x1d0f : 0x2c9;
  attr->phys_port_cnt = 1;
  attr->max_qp_wr = 512;
  attr->max_cqe = 2048;
  attr->max_srq = attr->max_srq_wr = model->efa ? 0 : 512;
  attr->max_qp_rd_atom = attr->max_qp_init_rd_atom = model->read_depth;
  if (model->efa) DescribeEfa(attr);
  return 0;
}

int ibv_query_port(ibv_context* c, uint8_t port, _compat_ibv_port_attr* out) {
  RULE(port == 1);
  const Model* model = Of(c)->model;
  auto attr = reinterpret_cast<ibv_port_attr*>(out);
  attr->state = model->state;
  attr->active_mtu = model->mtu;
  attr->gid_tbl_len = 2;
  attr->pkey_tbl_len = kPartitions;
  attr->max_msg_sz = model->efa ? kEfaSend : model->longest;
  attr->lid = model->efa ? 0 : Of(c)->lid;
  attr->link_layer = model->efa ? IBV_LINK_LAYER_UNSPECIFIED : IBV_LINK_LAYER_INFINIBAND;
  return 0;
}

int _ibv_query_gid_ex(ibv_context* c, uint32_t, uint32_t index, ibv_gid_entry* entry, uint32_t,
                      size_t) {
  if (index > 0) return ENODATA;
  *entry = {};
  entry->gid.global.subnet_prefix = htobe64(0xfe80ull << 48);
  entry->gid.raw[15] = Of(c)->lid;
  return 0;
}

ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* attr) {
  if (attr->dlid && !Resolves(attr->dlid)) return Refuse(ETIMEDOUT);
  LOCK;
  const bool efa = Of(pd->context)->model->efa;
  RULE(attr->port_num == 1 && (attr->is_global || !efa));
  Handle* h = Make<Handle>(pd->context);
  Of(pd->context)->handles[h->lid = efa ? attr->grh.dgid.raw[15] : attr->dlid]++;
  return h;
}

int ibv_destroy_ah(ibv_ah* ah) {
  LOCK;
  return Drop(static_cast<Handle*>(ah));
}

}  // extern "C"
}  // namespace standin
