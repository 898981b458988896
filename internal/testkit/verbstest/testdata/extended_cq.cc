// EFA's extended completion queues, which are read one field at a time.
#include "efa.h"

namespace standin {

struct EfaQueueCalls {
  uint64_t comp_mask;
  int (*read_sgid)(EfaQueueCalls*, ibv_gid*);
  bool (*is_unsolicited)(EfaQueueCalls*);
};

struct ExtendedQueue : ibv_cq_ex, EfaQueueCalls {
  Queue* plain;
  ibv_wc current;
  bool polling;  // from a successful ibv_start_poll to ibv_end_poll
};

std::map<ibv_cq*, ExtendedQueue*> extended_queues;

ExtendedQueue* Extended(ibv_cq_ex* cq) { return static_cast<ExtendedQueue*>(cq); }

const ibv_wc& Current(ibv_cq_ex* cq) {
  RULE(Extended(cq)->polling);
  return Extended(cq)->current;
}

ibv_cq* PlainQueue(ibv_cq* cq) {
  auto it = extended_queues.find(cq);
  return it == extended_queues.end() ? cq : it->second->plain;
}

ibv_cq* DropExtension(ibv_cq* cq) {
  LOCK;
  ibv_cq* plain = PlainQueue(cq);
  if (plain != cq) delete extended_queues.extract(cq).mapped();
  return plain;
}

int NextPoll(ibv_cq_ex* cq) {
  ExtendedQueue* q = Extended(cq);
  if (PollCq(q->plain, 1, &q->current) == 0) return ENOENT;
  q->status = q->current.status;
  q->wr_id = q->current.wr_id;
  return 0;
}

// A caller that polls in the middle of a batch waits for requests whose doorbell it has not rung.
void RequireDoorbellsRung(const ibv_cq* cq) {
  LOCK;
  for (auto& [number, p] : pairs) RULE(p->qp_base.send_cq != cq || !Srd(p)->building);
}

int StartPoll(ibv_cq_ex* cq, ibv_poll_cq_attr*) {
  ExtendedQueue* q = Extended(cq);
  RULE(!q->polling);
  RequireDoorbellsRung(q->plain);
  const int code = NextPoll(cq);
  q->polling = code == 0;
  return code;
}

void EndPoll(ibv_cq_ex* cq) {
  RULE(Extended(cq)->polling);
  Extended(cq)->polling = false;
}

extern "C" {

ibv_cq_ex* efadv_create_cq(ibv_context* c, ibv_cq_init_attr_ex* attr, const void*, uint32_t) {
  RULE(Of(c)->model->efa && !attr->channel);
  if (attr->cqe > kSrdCompletions) return Refuse(EINVAL);
  LOCK;
  ExtendedQueue* q = new ExtendedQueue();
  q->plain = Make<Queue>(c);
  q->context = c;
  q->cqe = q->plain->cqe = attr->cqe;
  q->start_poll = StartPoll;
  q->next_poll = NextPoll;
  q->end_poll = EndPoll;
  q->read_opcode = [](ibv_cq_ex* cq) { return Current(cq).opcode; };
  q->read_vendor_err = [](ibv_cq_ex* cq) { return Current(cq).vendor_err; };
  q->read_byte_len = [](ibv_cq_ex* cq) { return Current(cq).byte_len; };
  q->read_imm_data = [](ibv_cq_ex* cq) { return Current(cq).imm_data; };
  q->read_qp_num = [](ibv_cq_ex* cq) { return Current(cq).qp_num; };
  q->read_src_qp = [](ibv_cq_ex* cq) { return Current(cq).src_qp; };
  q->read_wc_flags = [](ibv_cq_ex* cq) { return Current(cq).wc_flags & ~kUnsolicited; };
  q->read_slid = [](ibv_cq_ex* cq) { return uint32_t(Current(cq).slid); };
  q->read_sgid = [](EfaQueueCalls*, ibv_gid*) { return -ENOENT; };
  q->is_unsolicited = [](EfaQueueCalls* calls) {
    return (Current(static_cast<ExtendedQueue*>(calls)).wc_flags & kUnsolicited) != 0;
  };
  return extended_queues[ibv_cq_ex_to_cq(q)] = q;
}

EfaQueueCalls* efadv_cq_from_ibv_cq_ex(ibv_cq_ex* cq) { return Extended(cq); }

}  // extern "C"
}  // namespace standin
