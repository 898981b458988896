// The floor of a mapped all-reduce: one plain kernel a call, with no checks, on buffers that every
// PE has mapped. Each PE adds up its part of all sources, and stores the sums in all targets.
// It uses the library only to map the buffers.
#include "heap.cuh"

namespace {

constexpr int kMaxRanks = 48;
constexpr long long kMaxSpinCycles = 20'000'000'000;

// A block's flags: the sync round that the same block of each rank has reached.
struct Flags {
  u64 rounds[kMaxRanks];
};

struct Peers {
  float *targets[kMaxRanks], *sources[kMaxRanks];
  Flags* flags[kMaxRanks];
  int rank, ranks;
};

// Waits for the same block of every rank. With kRelease, those then see this block's stores.
template <bool kRelease>
__device__ void sync_blocks(const Peers& p, u64 round) {
  __syncthreads();
  if (threadIdx.x < p.ranks) {
    u64* theirs = &p.flags[threadIdx.x][blockIdx.x].rounds[p.rank];
    const u64* mine = &p.flags[p.rank][blockIdx.x].rounds[threadIdx.x];
    if (kRelease) __threadfence_system();
    asm volatile("st.relaxed.sys.u64 [%0], %1;" ::"l"(theirs), "l"(round) : "memory");
    const long long start = clock64();
    for (u64 seen = 0; seen < round;) {
      asm volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(seen) : "l"(mine) : "memory");
      if (clock64() - start > kMaxSpinCycles) __trap();
    }
  }
  __syncthreads();
}

// kRanks is 0 for a number of ranks that is known only at run time.
template <int kRanks>
__global__ void __launch_bounds__(kThreads, 1)
    all_reduce(const __grid_constant__ Peers p, unsigned elements) {
  const int ranks = kRanks != 0 ? kRanks : p.ranks;
  const u64 round = p.flags[p.rank][blockIdx.x].rounds[p.rank];  // in memory, for a graph's replays
  sync_blocks<false>(p, round + 1);
  const unsigned vectors = elements / 4, part = (vectors + ranks - 1) / ranks;
  const unsigned end = min(part * (p.rank + 1), vectors);
#pragma unroll 2
  for (unsigned i = part * p.rank + blockIdx.x * kThreads + threadIdx.x; i < end;
       i += gridDim.x * kThreads) {
    float4 sum{};
#pragma unroll
    for (int r = 0; r < ranks; ++r) {
      const float4 v = reinterpret_cast<const float4*>(p.sources[r])[i];
      sum = {sum.x + v.x, sum.y + v.y, sum.z + v.z, sum.w + v.w};
    }
#pragma unroll
    for (int r = 0; r < ranks; ++r) reinterpret_cast<float4*>(p.targets[r])[i] = sum;
  }
  const unsigned tail = 4 * vectors + threadIdx.x;
  if (blockIdx.x == 0 && tail < elements) {
    float sum = 0;
    for (int r = 0; r < ranks; ++r) sum += p.sources[r][tail];
    p.targets[p.rank][tail] = sum;
  }
  sync_blocks<true>(p, round + 2);
}

// A block for each SM of this rank's share, so that the blocks of all ranks run at once. The GPU
// reports only the SMs that MPS allows the process.
unsigned share_of_sms(int ranks_on_gpu) {
  int gpu = 0, sms = 0;
  must(cudaGetDevice(&gpu));
  must(cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, gpu));
  const int demand = number_in("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE") * ranks_on_gpu;
  return std::max(sms * 100 / std::max(demand, 100), 1);
}

template <class T>
T* mapped(const Symmetric<T>& memory, int rank) {
  void* address = nvshmem_ptr(memory.get(), rank);
  if (address == nullptr) die("the library has not mapped PE " + std::to_string(rank));
  return static_cast<T*>(address);
}

class Plain : public DeviceLibrary {
 public:
  Plain(const Job& job, unsigned max_blocks)
      : DeviceLibrary(job),
        max_blocks_(max_blocks),
        target_(job.capacity(true)),
        source_(job.capacity(true)),
        flags_(max_blocks) {
    if (job.ranks > kMaxRanks) die("the plain kernel takes up to " + std::to_string(kMaxRanks));
    heap_ = {target_.get(), source_.get()};
    peers_.rank = job.rank;
    peers_.ranks = job.ranks;
    for (int r = 0; r < job.ranks; ++r) {
      peers_.targets[r] = mapped(target_, r);
      peers_.sources[r] = mapped(source_, r);
      peers_.flags[r] = mapped(flags_, r);
    }
  }

 private:
  void post(const Trial& t, Operands, unsigned) override {
    if (t.test != kAllReduce || !t.symmetric) die("the plain kernel is an all-reduce in the heap");
    const int ranks = peers_.ranks;
    auto kernel = all_reduce<0>;
    if (ranks == 2) kernel = all_reduce<2>;
    if (ranks == 3) kernel = all_reduce<3>;
    if (ranks == 4) kernel = all_reduce<4>;
    if (ranks == 8) kernel = all_reduce<8>;
    const unsigned blocks = std::min((t.elements - 1) / (4 * kThreads * ranks) + 1, max_blocks_);
    kernel<<<blocks, kThreads, 0, stream_>>>(peers_, t.elements);
  }

  unsigned max_blocks_;
  Symmetric<float> target_, source_;
  Symmetric<Flags> flags_;
  Peers peers_{};
};

}  // namespace

int main(int argc, char** argv) {
  Job job(argc, argv);
  const int ranks_on_gpu = choose_gpu(job);
  join(job);
  {
    Plain library(job, -job.max(-double(share_of_sms(ranks_on_gpu))));  // the least of any rank
    Sweep(job, library).run("plain kernel");
  }
  nvshmem_finalize();
}
