// The sweep's cases in device memory, on any library that has <nvshmem.h>: warprail, or NVSHMEM.
#include "grid.cuh"
#include "heap.cuh"

namespace {

// What a trial's kernels and graphs find in the heap.
struct State {
  u64 signal;
  unsigned seed;
};

__global__ void reset(State* state, unsigned seed) { *state = {0, seed}; }

template <Test kTest>
__global__ void __launch_bounds__(kThreads, 1) collectives(Operands o, size_t n, unsigned count) {
  const nvshmem_team_t world = NVSHMEM_TEAM_WORLD;
  for (unsigned i = 0; i < count; ++i) {
    if constexpr (kTest == kBarrier) nvshmemx_barrier_all_block();
    if constexpr (kTest == kAllReduce)
      nvshmemx_float_sum_reduce_block(world, o.target, o.source, n);
    if constexpr (kTest == kAllGather) nvshmemx_float_fcollect_block(world, o.target, o.source, n);
    if constexpr (kTest == kAllToAll) nvshmemx_float_alltoall_block(world, o.target, o.source, n);
    if constexpr (kTest == kBroadcast)
      nvshmemx_float_broadcast_block(world, o.target, o.source, n, 0);
    if constexpr (kTest == kReduceScatter) {
      nvshmemx_float_sum_reducescatter_block(world, o.target, o.source, n);
    }
  }
}

__global__ void __launch_bounds__(kThreads, 1)
    round_trips(Operands o, size_t n, unsigned count, u64* signal, int rank) {
  const auto wait = [&](unsigned i) {
    if (threadIdx.x == 0) nvshmem_signal_wait_until(signal, NVSHMEM_CMP_EQ, signal_of(i));
    __syncthreads();
  };
  for (unsigned i = 0; i < count; ++i) {
    if (rank == 1) wait(i);
    nvshmemx_float_put_signal_block(o.target, o.source, n, signal, signal_of(i), NVSHMEM_SIGNAL_SET,
                                    1 - rank);
    if (rank == 0) wait(i);
  }
}

// Adjacent threads store adjacent floats on the next PE. They compute the values, so that no load
// hides the cost of a call.
__global__ void __launch_bounds__(kThreads, 1)
    adjacent_p(float* target, Recipe recipe, const State* state, unsigned count) {
  recipe.seed = state->seed;  // a graph's arguments are those of an earlier trial
  const Segment mine = recipe.source();
  const int next = (recipe.rank + 1) % recipe.ranks;
  for (unsigned pass = 0; pass < count; ++pass) {
    for (unsigned i = blockIdx.x * kThreads + threadIdx.x; i < recipe.elements;
         i += kBlocks * kThreads) {
      nvshmem_float_p(target + i, mine[i], next);
    }
    asm volatile("" ::: "memory");  // each pass stores again
  }
}

void must_succeed(int status) {
  if (status != 0) die("a collective failed with status " + std::to_string(status));
}

class Nvshmem : public DeviceLibrary {
 public:
  explicit Nvshmem(const Job& job)
      : DeviceLibrary(job), target_(job.capacity(true)), source_(job.capacity(true)), state_(1) {
    heap_ = {target_.get(), source_.get()};
  }

  void prepare(const Trial& t) override {
    reset<<<1, 1, 0, stream_>>>(state_.get(), t.recipe.seed);
    if (Grid::has(t.test)) grid_.prepare(stream_);
    DeviceLibrary::prepare(t);
  }

  double seconds(const Trial& t, double whole) override {
    return t.test == kAfterIdle ? grid_.seconds_after_idle() : whole;
  }

 private:
  static constexpr nvshmem_team_t kWorld = NVSHMEM_TEAM_WORLD;

  void call(const Trial& t, Operands o, unsigned i) override {
    const size_t n = t.recipe.length();
    switch (t.test) {
      case kBarrier:
        return nvshmem_barrier_all();
      case kAllReduce:
        return must_succeed(nvshmem_float_sum_reduce(kWorld, o.target, o.source, n));
      case kAllGather:
        return must_succeed(nvshmem_float_fcollect(kWorld, o.target, o.source, n));
      case kReduceScatter:
        return must_succeed(nvshmem_float_sum_reducescatter(kWorld, o.target, o.source, n));
      case kAllToAll:
        return must_succeed(nvshmem_float_alltoall(kWorld, o.target, o.source, n));
      case kBroadcast:
        return must_succeed(nvshmem_float_broadcast(kWorld, o.target, o.source, n, 0));
      case kRoundTrip:
        return round_trip_from_host(t, o, i);
      default:
        die("the test needs a kernel");
    }
  }

  void post(const Trial& t, Operands o, unsigned i) override {
    const size_t n = t.recipe.length();
    const int rank = t.recipe.rank;
    float *const to = o.target, *const from = o.source;
    switch (t.test) {
      case kBarrier:
        return nvshmemx_barrier_all_on_stream(stream_);
      case kAllReduce:
        return must_succeed(nvshmemx_float_sum_reduce_on_stream(kWorld, to, from, n, stream_));
      case kAllGather:
        return must_succeed(nvshmemx_float_fcollect_on_stream(kWorld, to, from, n, stream_));
      case kReduceScatter:
        return must_succeed(
            nvshmemx_float_sum_reducescatter_on_stream(kWorld, to, from, n, stream_));
      case kAllToAll:
        return must_succeed(nvshmemx_float_alltoall_on_stream(kWorld, to, from, n, stream_));
      case kBroadcast:
        return must_succeed(nvshmemx_float_broadcast_on_stream(kWorld, to, from, n, 0, stream_));
      case kRoundTrip:
        if (rank > 1) return;
        if (rank == 1) wait_on_stream(i);
        nvshmemx_float_put_signal_on_stream(to, from, n, signal(), signal_of(i), NVSHMEM_SIGNAL_SET,
                                            1 - rank, stream_);
        if (rank == 0) wait_on_stream(i);
        return;
      case kP:
        adjacent_p<<<kBlocks, kThreads, 0, stream_>>>(to, t.recipe, state_.get(), 1);
        return;
      default:
        die("the test needs a kernel");
    }
  }

  void launch(const Trial& t, Operands o) override {
    // By Test, of which the collectives come first.
    void (*const kernels[])(Operands, size_t, unsigned) = {
        collectives<kBarrier>,       collectives<kAllReduce>, collectives<kAllGather>,
        collectives<kReduceScatter>, collectives<kAllToAll>,  collectives<kBroadcast>};
    const size_t n = t.recipe.length();
    if (Grid::has(t.test)) {
      grid_.launch(t, o, stream_);
    } else if (t.test == kP) {
      adjacent_p<<<kBlocks, kThreads, 0, stream_>>>(o.target, t.recipe, state_.get(), t.count);
    } else if (t.test != kRoundTrip) {
      kernels[t.test]<<<1, kThreads, 0, stream_>>>(o, n, t.count);
    } else if (t.recipe.rank < 2) {
      round_trips<<<1, kThreads, 0, stream_>>>(o, n, t.count, signal(), t.recipe.rank);
    }
  }

  void complete(const Trial& t) override {
    if (t.test == kP) nvshmemx_quiet_on_stream(stream_);
  }

  u64* signal() const { return &state_.get()->signal; }

  void wait_on_stream(unsigned i) {
    nvshmemx_signal_wait_until_on_stream(signal(), NVSHMEM_CMP_EQ, signal_of(i), stream_);
  }

  void round_trip_from_host(const Trial& t, Operands o, unsigned i) {
    const int rank = t.recipe.rank;
    if (rank > 1) return;
#ifdef WARPRAIL_NVSHMEM_H
    if (rank == 1) nvshmem_signal_wait_until(signal(), NVSHMEM_CMP_EQ, signal_of(i));
    nvshmem_float_put_signal(o.target, o.source, t.elements, signal(), signal_of(i),
                             NVSHMEM_SIGNAL_SET, 1 - rank);
    if (rank == 0) nvshmem_signal_wait_until(signal(), NVSHMEM_CMP_EQ, signal_of(i));
#else  // NVSHMEM has these calls only for kernels and streams
    DeviceLibrary::call(t, o, i);
#endif
  }

  Symmetric<float> target_, source_;
  Symmetric<State> state_;
  Grid grid_;
};

}  // namespace

int main(int argc, char** argv) {
  Job job(argc, argv);
  choose_gpu(job);
  join(job);
  {
    Nvshmem library(job);
    Sweep(job, library).run(nvshmem_name());
  }
  nvshmem_finalize();
}
