// The sweep's cases in device memory, on NCCL.
#include <nccl.h>

#include "device.cuh"

namespace {

void must_succeed(ncclResult_t status) {
  if (status == ncclSuccess) return;
  die(std::string("NCCL: ") + ncclGetErrorString(status) + ": " + ncclGetLastError(nullptr));
}

class Nccl : public DeviceLibrary {
 public:
  Nccl(const Job& job, ncclComm_t world)
      : DeviceLibrary(job), world_(world), token_(allocate_private<float>(1)) {}

 private:
  void post(const Trial& t, Operands o, unsigned) override {
    const size_t n = t.recipe.length();
    const int rank = t.recipe.rank;
    float *const to = o.target, *const from = o.source;
    switch (t.test) {
      case kBarrier:  // NCCL has none, and its users reduce one element
        return must_succeed(ncclAllReduce(token_, token_, 1, ncclFloat, ncclSum, world_, stream_));
      case kAllReduce:
        return must_succeed(ncclAllReduce(from, to, n, ncclFloat, ncclSum, world_, stream_));
      case kAllGather:
        return must_succeed(ncclAllGather(from, to, n, ncclFloat, world_, stream_));
      case kReduceScatter:
        return must_succeed(ncclReduceScatter(from, to, n, ncclFloat, ncclSum, world_, stream_));
      case kAllToAll:
        must_succeed(ncclGroupStart());
        for (unsigned r = 0; r < t.recipe.ranks; ++r) {
          send(from + r * n, n, r);
          receive(to + r * n, n, r);
        }
        return must_succeed(ncclGroupEnd());
      case kBroadcast:
        return must_succeed(ncclBroadcast(from, to, n, ncclFloat, 0, world_, stream_));
      case kRoundTrip:
        if (rank == 0) send(from, n, 1);
        if (rank < 2) receive(to, n, 1 - rank);
        if (rank == 1) send(from, n, 0);
        return;
      default:
        die("NCCL has no such call");
    }
  }

  void send(const float* source, size_t n, int peer) {
    must_succeed(ncclSend(source, n, ncclFloat, peer, world_, stream_));
  }

  void receive(float* target, size_t n, int peer) {
    must_succeed(ncclRecv(target, n, ncclFloat, peer, world_, stream_));
  }

  ncclComm_t world_;
  float* token_;
};

std::string nccl_name() {
  int version = 0;
  must_succeed(ncclGetVersion(&version));
  return "NCCL " + std::to_string(version / 10000) + "." + std::to_string(version / 100 % 100) +
         "." + std::to_string(version % 100);
}

}  // namespace

int main(int argc, char** argv) {
  Job job(argc, argv);
  // As hosts of their own, the ranks may share a GPU, and they reach each other by sockets.
  setenv("NCCL_HOSTID", ("rank" + std::to_string(job.rank)).c_str(), 1);
  choose_gpu(job);
  ncclUniqueId id{};
  if (job.rank == 0) must_succeed(ncclGetUniqueId(&id));
  job.broadcast(id);
  ncclComm_t world;
  must_succeed(ncclCommInitRank(&world, job.ranks, id, job.rank));
  {
    Nccl library(job, world);  // its graph must go before the communicator
    Sweep(job, library).run(nccl_name());
  }
  must_succeed(ncclCommDestroy(world));
}
