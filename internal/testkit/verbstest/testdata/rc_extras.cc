// What ConnectX adds to plain RC: partitions, ECE, mlx5's own queue pairs and asynchronous events.
// Also the address resolution that tests can make fail.
#include "standin.h"

namespace standin {

constexpr uint32_t kMellanox = 0x15b3;

thread_local ibv_context* event_context;  // of the event that awaits its acknowledgement

// The ECE options of a device. They overlap in one bit.
uint32_t OwnOptions(Pair* p) { return 0x10000000 | 3 << (Home(p)->lid % 2); }

void AgreeOnEce(Pair* p) {
  p->ece = p->asked_ece & OwnOptions(p);
  p->asked_ece = 0;
}

bool Resolves(int lid) {
  if (int(standin_controls.unresolved_lid) != lid) return true;
  standin_controls.failed_resolutions++;
  usleep(50000);  // the kernel takes a second
  return false;
}

extern "C" {

Controls standin_controls;

int ibv_query_pkey(ibv_context*, uint8_t, int index, __be16* key) {
  const uint16_t table[kPartitions] = {0xffff, 0, 0x8002};
  RULE(index < kPartitions);
  *key = htobe16(table[index]);
  return 0;
}

int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attr, int, ibv_qp_init_attr*) {
  LOCK;
  *attr = Of(qp)->attr;
  return 0;
}

int ibv_query_ece(ibv_qp* qp, ibv_ece* ece) {
  LOCK;
  *ece = {kMellanox, qp->state < IBV_QPS_RTR ? OwnOptions(Of(qp)) : Of(qp)->ece, 0};
  return 0;
}

int ibv_set_ece(ibv_qp* qp, ibv_ece* ece) {
  LOCK;
  RULE(qp->state < IBV_QPS_RTR && ece->vendor_id == kMellanox && ece->comp_mask == 0);
  Of(qp)->asked_ece = ece->options;
  return 0;
}

bool mlx5dv_is_supported(ibv_device*) { return true; }

// The last argument is the structure of mlx5dv.h, as 32-bit words.
ibv_qp* mlx5dv_create_qp(ibv_context*, ibv_qp_init_attr_ex* attr, const uint32_t* mlx5) {
  RULE(attr->comp_mask == IBV_QP_INIT_ATTR_PD && mlx5[0] == 1 && mlx5[1] == 0);
  Pair* p = NewPair(attr->pd, attr->qp_type, attr->send_cq, attr->srq, attr->cap);
  if (p) p->no_scatter_to_cqe = mlx5[2] & 1 << 3;
  return reinterpret_cast<ibv_qp*>(p);
}

// A test raises an event on port 1 by adding its type, plus one, to the context's eventfd.
int ibv_get_async_event(ibv_context* c, ibv_async_event* event) {
  eventfd_t value;
  if (eventfd_read(c->async_fd, &value)) return -1;
  event->event_type = ibv_event_type(value - 1);
  event->element.port_num = 1;
  LOCK;
  Of(c)->objects++;  // until it is acknowledged
  event_context = c;
  return 0;
}

void ibv_ack_async_event(ibv_async_event*) {
  LOCK;
  Of(event_context)->objects--;
}

const char* ibv_event_type_str(ibv_event_type) { return "an event"; }

}  // extern "C"
}  // namespace standin
