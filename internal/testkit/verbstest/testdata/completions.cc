// Completion queues and their channels. The fabric advances whenever any queue is polled.
#include "standin.h"

namespace standin {

void Push(ibv_cq* cq, const ibv_wc& wc, uint32_t frees) {
  Queue* q = static_cast<Queue*>(cq);
  RULE(q->entries.size() < size_t(q->cqe));
  q->entries.push_back({wc, frees});
  if (q->armed) eventfd_write(q->channel->fd, 1);
  q->armed = false;
}

void AdvanceAny(Pair* p, int tries) {
  (p->qp_base.qp_type == IBV_QPT_DRIVER ? AdvanceSrd : Advance)(p, tries);
}

int PollCq(ibv_cq* cq, int most, ibv_wc* out) {
  LOCK;
  for (auto& [number, p] : pairs) AdvanceAny(p, chance() % 24);
  auto& entries = static_cast<Queue*>(cq)->entries;
  int n = 0;
  for (; n < most && !entries.empty(); entries.pop_front()) {
    out[n++] = entries.front().wc;
    if (entries.front().frees)
      pairs.at(entries.front().wc.qp_num)->occupied -= entries.front().frees;
  }
  if (n == 0 && static_cast<Queue*>(cq)->armed) {  // the caller may sleep now, and a NIC works on
    for (auto& [number, p] : pairs) AdvanceAny(p, p->sends.size());
  }
  return n;
}

int Arm(ibv_cq* cq, int) {
  LOCK;
  RULE(cq->channel);
  static_cast<Queue*>(cq)->armed = true;
  return 0;
}

extern "C" {

ibv_comp_channel* ibv_create_comp_channel(ibv_context* c) {
  auto channel = Make<ibv_comp_channel>(c);
  channel->fd = eventfd(0, EFD_CLOEXEC);
  return channel;
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  return close(channel->fd) | Drop(channel);
}

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq**, void**) {
  eventfd_t events;
  return eventfd_read(channel->fd, &events);
}

void ibv_ack_cq_events(ibv_cq*, unsigned) {}

ibv_cq* ibv_create_cq(ibv_context* c, int size, void*, ibv_comp_channel* channel, int) {
  RULE(Of(c)->model->efa ? !channel : size <= 2048);
  Queue* q = Make<Queue>(c);
  q->cqe = size;
  q->channel = channel;
  return q;
}

int ibv_destroy_cq(ibv_cq* cq) { return Drop(static_cast<Queue*>(DropExtension(cq))); }

}  // extern "C"
}  // namespace standin
