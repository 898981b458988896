// The tests in which a kernel's threads or warps each make calls of their own, between two PEs.
// Every wait in them is the library's, which a timeout ends.
#ifndef WARPRAIL_SWEEP_GRID_CUH_
#define WARPRAIL_SWEEP_GRID_CUH_

#include "heap.cuh"
#include "words.h"

constexpr unsigned kWarpThreads = 32, kBlocks = kWarps * kWarpThreads / kThreads;
constexpr u64 kIdleNanoseconds = 50'000'000;

struct GridState {
  u64 signals[kWarps];
  u64 nanoseconds;  // of the round trip after idleness
};

__device__ inline unsigned thread_in_grid() { return blockIdx.x * kThreads + threadIdx.x; }

// Completes the calls of the block's pass.
__device__ inline void end_pass() {
  __syncthreads();
  if (threadIdx.x == 0) nvshmem_quiet();
  __syncthreads();
}

// A word is named by the same thread in every lap, and its calls have a quiet between them.
template <Test kTest>
__global__ void __launch_bounds__(kThreads, 1)
    word_passes(const Recipe r, Operands o, GridState*, unsigned count) {
  for (unsigned pass = 0; pass < count; ++pass) {
    for (unsigned i = thread_in_grid(); i < kPassCalls; i += kBlocks * kThreads) {
      call_on_word(kTest, r, o.target, Word(pass) * kPassCalls + i);
    }
    end_pass();
  }
}

template <Test kTest>
__global__ void __launch_bounds__(kThreads, 1)
    warp_passes(const Recipe r, Operands o, GridState* state, unsigned count) {
  const unsigned warp = thread_in_grid() / kWarpThreads, n = r.elements / kWarps;
  float *const to = o.target + warp * n, *const from = o.source + warp * n;
  for (unsigned pass = 0; pass < count; ++pass) {
    if constexpr (kTest == kWarpPut) nvshmemx_float_put_nbi_warp(to, from, n, kTarget);
    if constexpr (kTest == kWarpGet) nvshmemx_float_get_nbi_warp(to, from, n, kTarget);
    if constexpr (kTest == kWarpPutSignal) {
      nvshmemx_float_put_signal_nbi_warp(to, from, n, &state->signals[warp], 1, NVSHMEM_SIGNAL_ADD,
                                         kTarget);
    }
    end_pass();
  }
}

// The target's side of kWarpPutSignal. A warp's first signal must bring the end of its data.
static __global__ void __launch_bounds__(kThreads, 1)
    await_signals(const Recipe r, Operands o, GridState* state, unsigned count) {
  if (threadIdx.x % kWarpThreads != 0) return;
  const unsigned warp = thread_in_grid() / kWarpThreads,
                 last = (warp + 1) * (r.elements / kWarps) - 1;
  u64* const signal = &state->signals[warp];
  nvshmem_signal_wait_until(signal, NVSHMEM_CMP_GE, 1);
  const bool arrived = static_cast<volatile float*>(o.target)[last] == r.segment(0)[last];
  if (nvshmem_signal_wait_until(signal, NVSHMEM_CMP_GE, count) != count || !arrived) {
    spoil(r, o.target);
  }
}

// One warp's side of the round trip whose signal is `trip`.
__device__ inline void warp_round_trip(const Recipe& r, Operands o, u64* signal, u64 trip) {
  const auto wait = [&] {
    if (threadIdx.x == 0) nvshmem_signal_wait_until(signal, NVSHMEM_CMP_GE, trip);
    __syncwarp();
  };
  if (r.rank == kTarget) wait();
  nvshmemx_float_put_signal_warp(o.target, o.source, r.elements, signal, trip, NVSHMEM_SIGNAL_SET,
                                 1 - r.rank);
  if (r.rank == kOrigin) wait();
}

static __global__ void warp_round_trips(const Recipe r, Operands o, GridState* state,
                                        unsigned count) {
  for (unsigned trip = 1; trip <= count; ++trip) warp_round_trip(r, o, state->signals, trip);
}

__device__ inline u64 nanoseconds() {
  u64 time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time)::"memory");
  return time;
}

// The first round trip shows that both kernels run. The origin then stays busy, and times another.
static __global__ void round_trip_after_idle(const Recipe r, Operands o, GridState* state,
                                             unsigned) {
  for (unsigned trip = 1; trip <= 2; ++trip) {
    if (r.rank == kOrigin && trip == 2) {
      const u64 idle_from = nanoseconds();
      while (nanoseconds() - idle_from < kIdleNanoseconds) continue;
    }
    __syncwarp();
    const u64 start = nanoseconds();
    warp_round_trip(r, o, state->signals, trip);
    if (r.rank == kOrigin && threadIdx.x == 0) state->nanoseconds = nanoseconds() - start;
  }
}

class Grid {
 public:
  static bool has(Test test) { return test >= kWarpPut && test <= kG; }

  void prepare(cudaStream_t stream) {
    must(cudaMemsetAsync(state_.get(), 0, sizeof(GridState), stream));
  }

  void launch(const Trial& t, Operands o, cudaStream_t stream) {
    // By Test, from kWarpPut on.
    void (*const kernels[])(Recipe, Operands, GridState*, unsigned) = {
        warp_passes<kWarpPut>,    warp_passes<kWarpPutSignal>, warp_passes<kWarpGet>,
        warp_round_trips,         round_trip_after_idle,       word_passes<kAdjacentP>,
        word_passes<kScatteredP>, word_passes<kAdd>,           word_passes<kOwnAdd>,
        word_passes<kFetchAdd>,   word_passes<kCompareSwap>,   word_passes<kG>};
    if (t.recipe.ranks != 2) die("the test is for 2 PEs");
    const auto kernel = kernels[t.test - kWarpPut];
    if (t.test == kWarpRoundTrip || t.test == kAfterIdle) {
      kernel<<<1, kWarpThreads, 0, stream>>>(t.recipe, o, state_.get(), t.count);
    } else if (t.recipe.rank == kOrigin) {
      kernel<<<kBlocks, kThreads, 0, stream>>>(t.recipe, o, state_.get(), t.count);
    } else if (t.test == kWarpPutSignal) {
      await_signals<<<kBlocks, kThreads, 0, stream>>>(t.recipe, o, state_.get(), t.count);
    }
  }

  // It is 0 on the target.
  double seconds_after_idle() const {
    u64 elapsed = 0;
    must(cudaMemcpy(&elapsed, &state_.get()->nanoseconds, sizeof elapsed, cudaMemcpyDeviceToHost));
    return 1e-9 * elapsed;
  }

 private:
  Symmetric<GridState> state_{1};
};

#endif
