// What EFA does with the requests of an SRD queue pair: it carries them out in any order.
#include <algorithm>

#include "efa.h"

namespace standin {

// The device's own statuses, which a completion has in vendor_err.
enum SrdStatus {
  kSrdLater = kLater,
  kSrdOk = 0,
  kSrdFlushed = 1,
  kSrdLocalLength = 6,
  kSrdRemoteAddress = 7,
  kSrdNoSuchPair = 9,
  kSrdNotReady = 10,
  kSrdRemoteLength = 11,
  kSrdUnknownPeer = 14,
};

ibv_wc_status VerbsStatus(SrdStatus status) {
  switch (status) {
    case kSrdOk:
      return IBV_WC_SUCCESS;
    case kSrdFlushed:
      return IBV_WC_WR_FLUSH_ERR;
    case kSrdLocalLength:
      return IBV_WC_LOC_LEN_ERR;
    case kSrdRemoteAddress:
      return IBV_WC_REM_ACCESS_ERR;
    case kSrdNoSuchPair:
      return IBV_WC_REM_INV_RD_REQ_ERR;
    case kSrdNotReady:
      return IBV_WC_RNR_RETRY_EXC_ERR;
    case kSrdRemoteLength:
      return IBV_WC_REM_INV_REQ_ERR;
    default:
      return IBV_WC_REM_OP_ERR;
  }
}

ibv_wc SrdCompletion(SrdPair* p, uint64_t id, ibv_wc_opcode opcode, SrdStatus status) {
  ibv_wc wc = {};
  wc.wr_id = id;
  wc.opcode = opcode;
  wc.status = VerbsStatus(status);
  wc.vendor_err = status;
  wc.qp_num = p->qp_base.qp_num;
  return wc;
}

bool Knows(SrdPair* p, SrdPair* other) { return Home(p)->handles[Home(other)->lid] > 0; }

// Completes the oldest receive of to, or none for an unsolicited write.
void Announce(SrdPair* from, SrdPair* to, const SrdRequest& r, uint32_t length, SrdStatus status) {
  const bool write = r.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
  ibv_wc wc = SrdCompletion(to, 0, write ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV, status);
  if (write && to->unsolicited) {
    wc.wc_flags |= kUnsolicited;
  } else {
    wc.wr_id = to->posted.front().id;
    to->posted.pop_front();
  }
  if (r.opcode != IBV_WR_SEND) wc.wc_flags |= IBV_WC_WITH_IMM;
  wc.imm_data = r.immediate;
  wc.byte_len = length;
  wc.src_qp = from->qp_base.qp_num;
  wc.slid = Knows(to, from) ? Home(from)->lid : 0xffff;
  Push(to->qp_base.recv_cq, wc, 0);
}

SrdStatus DeliverSend(SrdPair* from, SrdPair* to, const SrdRequest& r) {
  std::vector<char> bytes = r.inlined;
  for (const ibv_sge& part : r.parts) {
    const char* source = Local(from, part);
    bytes.insert(bytes.end(), source, source + part.length);
  }
  const ScatterList& buffer = to->posted.front().parts;
  if (bytes.size() > Length(buffer)) {
    Announce(from, to, r, 0, kSrdLocalLength);
    return kSrdRemoteLength;
  }
  size_t done = 0;
  for (const ibv_sge& part : buffer) {
    const size_t length = std::min<size_t>(part.length, bytes.size() - done);
    if (length) memcpy(Local(to, part), bytes.data() + done, length);
    done += length;
  }
  Announce(from, to, r, done, kSrdOk);
  return kSrdOk;
}

SrdStatus DeliverRdma(SrdPair* from, SrdPair* to, const SrdRequest& r) {
  if (!Knows(to, from)) return kSrdUnknownPeer;
  const uint32_t length = r.parts[0].length;
  RULE(length <= Home(to)->model->longest);
  char* local = Local(from, r.parts[0]);
  char* remote = Find(to->qp_base.pd, r.key, r.address, length);
  if (!remote) return kSrdRemoteAddress;
  const bool read = r.opcode == IBV_WR_RDMA_READ;
  memmove(read ? local : remote, read ? remote : local, length);
  if (r.opcode == IBV_WR_RDMA_WRITE_WITH_IMM) Announce(from, to, r, length, kSrdOk);
  return kSrdOk;
}

SrdStatus Deliver(SrdPair* from, SrdRequest& r) {
  if (from->qp_base.state == IBV_QPS_ERR) return kSrdFlushed;
  auto it = pairs.find(r.qpn);
  if (it == pairs.end() || it->second->qp_base.state == IBV_QPS_ERR) return kSrdNoSuchPair;
  RULE(it->second->qp_base.qp_type == IBV_QPT_DRIVER);
  SrdPair* to = Srd(it->second);
  RULE(Home(to)->lid == r.lid && to->qp_base.state >= IBV_QPS_RTR && to->attr.qkey == r.qkey);
  const bool notifies = r.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
  RULE(!notifies || from->unsolicited == to->unsolicited);
  if ((IsSend(r) || (notifies && !to->unsolicited)) && to->posted.empty()) {
    const bool endless = from->attr.rnr_retry == 7;
    return endless || r.retries++ < from->attr.rnr_retry ? kSrdLater : kSrdNotReady;
  }
  return IsSend(r) ? DeliverSend(from, to, r) : DeliverRdma(from, to, r);
}

void AdvanceSrd(Pair* pair, int tries) {
  SrdPair* p = Srd(pair);
  for (; tries > 0 && !p->in_flight.empty(); tries--) {
    SrdRequest& r = p->in_flight[chance() % p->in_flight.size()];
    const SrdStatus status = Deliver(p, r);
    if (status == kSrdLater) continue;
    ibv_wc_opcode opcode = r.opcode == IBV_WR_RDMA_READ ? IBV_WC_RDMA_READ : IBV_WC_RDMA_WRITE;
    if (IsSend(r)) opcode = IBV_WC_SEND;
    Push(p->qp_base.send_cq, SrdCompletion(p, r.id, opcode, status), 1);
    std::swap(r, p->in_flight.back());
    p->in_flight.pop_back();
  }
}

}  // namespace standin
