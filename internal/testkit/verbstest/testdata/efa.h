// What the EFA files share. The structures of efadv.h are declared here, since the installed header
// may be older than the library that calls the stand-in.
#ifndef WARPRAIL_VERBSTEST_EFA_H_
#define WARPRAIL_VERBSTEST_EFA_H_

#include "standin.h"

namespace standin {

constexpr uint32_t kUnsolicitedWrites = 16;  // a capability, like kRead
constexpr uint32_t kSrdSends = 512, kSrdReceives = 32768, kSrdCompletions = 32768;
constexpr uint16_t kSrdSendParts = 2, kSrdReceiveParts = 3;

// In wc_flags: the completion is of a write with immediate data that used up no receive.
constexpr unsigned kUnsolicited = 1u << 30;

using ScatterList = std::vector<ibv_sge>;

struct SrdRequest {
  uint64_t id;
  ibv_wr_opcode opcode;
  __be32 immediate;
  uint32_t key;
  uint64_t address;
  bool has_data;
  ScatterList parts;
  std::vector<char> inlined;
  int lid, retries;
  uint32_t qpn, qkey;
};

struct SrdReceive {
  uint64_t id;
  ScatterList parts;
};

struct SrdPair : Pair {
  bool unsolicited, signals_all;
  bool building;                  // from ibv_wr_start to ibv_wr_complete
  std::vector<SrdRequest> batch;  // built meanwhile
  std::vector<SrdRequest> in_flight;
  std::deque<SrdReceive> posted;
};

inline SrdPair* Srd(Pair* p) { return static_cast<SrdPair*>(p); }
inline SrdPair* Srd(ibv_qp_ex* qp) { return Srd(Of(qp)); }

inline uint64_t Length(const ScatterList& parts) {
  uint64_t length = 0;
  for (const ibv_sge& part : parts) length += part.length;
  return length;
}

inline bool IsSend(const SrdRequest& r) {
  return r.opcode == IBV_WR_SEND || r.opcode == IBV_WR_SEND_WITH_IMM;
}

int PostSrdSend(ibv_qp* qp, ibv_send_wr* wr, ibv_send_wr** bad);
int PostSrdRecv(ibv_qp* qp, ibv_recv_wr* wr, ibv_recv_wr** bad);

// Returns the queue that holds the completions of cq, which is cq itself unless that is extended.
ibv_cq* PlainQueue(ibv_cq* cq);

}  // namespace standin

#endif
