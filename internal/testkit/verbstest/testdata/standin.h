// A stand-in for libibverbs and libefa. It moves real bytes between the endpoints of one process,
// does what the fabrics may (delays, reorders SRD, drops and repeats datagrams), and aborts when a
// caller breaks a rule of the man pages or of the EFA provider.
//
// An address with bit 62 set is GPU memory: the CPU faults on it, and the NIC finds it without the
// bit, or in a dma-buf, which is any file that can be mapped.
#ifndef WARPRAIL_VERBSTEST_STANDIN_H_
#define WARPRAIL_VERBSTEST_STANDIN_H_

#include <errno.h>
#include <infiniband/verbs.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <random>
#include <vector>

#undef ibv_query_port
#undef ibv_reg_mr

#define RULE(holds) ((holds) ? void() : Broken(__func__, #holds))
#define LOCK std::lock_guard<std::mutex> lock(mutex)

namespace standin {

[[noreturn]] inline void Broken(const char* call, const char* rule) {
  fprintf(stderr, "verbs stand-in: %s requires %s\n", call, rule);
  abort();
}

constexpr uint64_t kGpu = 1ull << 62;
constexpr uint32_t kRead = 1, kRnrRetry = 2, kWrite = 8, kEfaSend = 8928;

struct Model {
  const char* name;
  ibv_port_state state;
  ibv_mtu mtu;
  int read_depth;
  uint32_t longest, max_inline;
  uint32_t efa;  // capabilities, or zero for InfiniBand
  bool gpudirect;
};

struct Device : ibv_device {
  const Model* model;
  int lid;
};
struct Context : ibv_context {
  const Model* model;
  int lid;
  std::atomic<int> objects;
  std::map<int, int> handles;  // by LID
};
struct Region : ibv_mr {
  char* bytes;
  size_t mapped;
};
struct Handle : ibv_ah {
  int lid;
};
struct Receive {
  uint64_t id;
  ibv_sge sge;
};
struct Receives {
  size_t depth;
  std::deque<Receive> posted;
};
struct Shared : ibv_srq, Receives {};
struct Request {
  ibv_send_wr wr;
  ibv_sge sge;
  std::vector<char> inlined;
  int lid;
  uint32_t qpn, qkey;
};
struct Pair : ibv_qp_ex {
  ibv_qp_cap cap;
  ibv_qp_attr attr;
  Receives own, *receives;
  std::deque<Request> sends;
  uint32_t occupied, unsignalled;  // of the send queue
  uint32_t asked_ece, ece;
  bool no_scatter_to_cqe;
};
struct Entry {
  ibv_wc wc;
  uint32_t frees;  // send queue entries
};
struct Queue : ibv_cq {
  std::deque<Entry> entries;
  bool armed;
};

inline std::mutex mutex;
inline std::minstd_rand chance;
inline std::map<uint32_t, Pair*> pairs;
inline uint32_t serial = 100;

inline Context* Of(ibv_context* c) { return static_cast<Context*>(c); }
inline Pair* Of(ibv_qp* qp) { return static_cast<Pair*>(reinterpret_cast<ibv_qp_ex*>(qp)); }
inline Pair* Of(ibv_qp_ex* qp) { return static_cast<Pair*>(qp); }
inline Context* Home(Pair* p) { return Of(p->qp_base.context); }

inline std::nullptr_t Refuse(int code) {
  errno = code;
  return nullptr;
}

template <class T>
T* Make(ibv_context* c) {
  T* object = new T();
  object->context = c;
  Of(c)->objects++;
  return object;
}

template <class T>
int Drop(T* object) {
  Of(object->context)->objects--;
  delete object;
  return 0;
}

// Returns where the NIC finds a range of a region, or null if the key does not cover it.
char* Find(ibv_pd* pd, uint32_t key, uint64_t address, uint64_t length);
// Is Find for a local buffer, which must be registered.
char* Local(Pair* p, const ibv_sge& sge);

// Adds a completion, which frees that many send queue entries once it is polled.
void Push(ibv_cq* cq, const ibv_wc& wc, uint32_t frees);
int PollCq(ibv_cq* cq, int most, ibv_wc* out);
int Arm(ibv_cq* cq, int solicited_only);

// The status of a request that stays queued.
constexpr int kLater = -1;

// RC and UD. Advance tries that many of a queue pair's requests.
Pair* NewPair(ibv_pd* pd, ibv_qp_type type, ibv_cq* cq, ibv_srq* srq, const ibv_qp_cap& cap);
void Advance(Pair* p, int tries);
int PostSend(ibv_qp* qp, ibv_send_wr* wr, ibv_send_wr** bad);
int PostRecv(ibv_qp* qp, ibv_recv_wr* wr, ibv_recv_wr** bad);
int PostSharedRecv(ibv_srq* srq, ibv_recv_wr* wr, ibv_recv_wr** bad);

constexpr int kPartitions = 3;  // entries of a port's table
void AgreeOnEce(Pair* p);
// Blocks for a while if it fails. The caller does not hold the lock.
bool Resolves(int lid);

// controls.go describes these.
struct Controls {
  std::atomic<uint32_t> unresolved_lid, failed_resolutions, doorbells, relaxed_regions;
};
extern "C" Controls standin_controls;

// EFA. EfaHostDevices returns null unless the process is to see a host that has only those.
ibv_device** EfaHostDevices(int* count);
void OpenEfa(Context* c);
void DescribeEfa(ibv_device_attr* attr);
bool EfaCanLock(size_t length);
// Frees the extension of a completion queue, if it has one, and returns the plain queue.
ibv_cq* DropExtension(ibv_cq* cq);

// SRD, whose queue pairs have the type IBV_QPT_DRIVER.
void AdvanceSrd(Pair* p, int tries);
int ModifySrd(Pair* p, const ibv_qp_attr* attr, int mask);
void DestroySrd(Pair* p);

}  // namespace standin

#endif
