// Times the same kernels through <nvshmem.h> and with the context as an argument, in turns. Run it
// as 2 PEs, and under MPS if they share a GPU. Every trial's data is checked.
#include <nvshmem.h>

#include "cases.h"

namespace {

using Counter = unsigned long long;
using warprail::Context;

struct Outcome {
  Counter not_start, stop, blocks_done, wrong;
};

__device__ Outcome out;

#define CALL static __device__ __forceinline__

struct Passed {
  CALL void p(const Context& ctx, u64* at, u64 value, int pe) {
    shmem_uint64_p(ctx, at, value, pe);
  }
  CALL void quiet(const Context& ctx) { shmem_quiet(ctx); }
  CALL void put(const Context& ctx, char* at, u64 bytes, int pe) {
    shmem_putmem_nbi_block(ctx, at, at, bytes, pe);
  }
  CALL void send(const Context& ctx, u64* at, u64 value, u64* flag, u64 signal, int pe) {
    shmem_uint64_put_signal(ctx, at, &value, 1, flag, signal, SHMEM_SIGNAL_SET, pe);
  }
  CALL void await(const Context& ctx, u64* flag, u64 value) {
    shmem_signal_wait_until(ctx, flag, SHMEM_CMP_GT, value);
  }
};

struct Hidden {
  CALL void p(const Context&, u64* at, u64 value, int pe) { nvshmem_uint64_p(at, value, pe); }
  CALL void quiet(const Context&) { nvshmem_quiet(); }
  CALL void put(const Context&, char* at, u64 bytes, int pe) {
    nvshmemx_putmem_nbi_block(at, at, bytes, pe);
  }
  CALL void send(const Context&, u64* at, u64 value, u64* flag, u64 signal, int pe) {
    nvshmem_uint64_put_signal(at, &value, 1, flag, signal, NVSHMEM_SIGNAL_SET, pe);
  }
  CALL void await(const Context&, u64* flag, u64 value) {
    nvshmem_signal_wait_until(flag, NVSHMEM_CMP_GT, value);
  }
};

struct Work {
  u64 *data, *flag;
  u64 words, my_seed, peer_seed;
  int me;
};

CALL u64 now_ns() { return warprail::detail::now_ns(); }

CALL void start() {
  if (threadIdx.x == 0) atomicMax(&out.not_start, ~now_ns());
  __syncthreads();
}

// The last block to finish completes the puts of all.
template <class Calls>
CALL void stop(const Context& ctx) {
  __syncthreads();
  if (threadIdx.x != 0) return;
  __threadfence_system();
  if (atomicAdd(&out.blocks_done, 1) + 1 != gridDim.x) return;
  Calls::quiet(ctx);
  out.stop = now_ns();
}

template <class Calls>
__global__ void p_rate(Context ctx, Work w) {
  start();
  for (u64 i = blockIdx.x * blockDim.x + threadIdx.x; i < w.words; i += gridDim.x * blockDim.x) {
    Calls::p(ctx, w.data + i, word(w.my_seed, i), 1 - w.me);
  }
  stop<Calls>(ctx);
}

template <class Calls>
__global__ void p_quiet(Context ctx, Work w) {
  out.not_start = ~now_ns();
  for (u64 i = 0; i < w.words; ++i) {
    Calls::p(ctx, w.data + i, word(w.my_seed, i), 1 - w.me);
    Calls::quiet(ctx);
  }
  out.stop = now_ns();
}

constexpr u64 kPiece = 64 << 10;

template <class Calls>
__global__ void block_put(Context ctx, Work w) {
  start();
  for (u64 at = blockIdx.x * kPiece; at < 8 * w.words; at += gridDim.x * kPiece) {
    Calls::put(ctx, reinterpret_cast<char*>(w.data) + at, kPiece, 1 - w.me);
  }
  stop<Calls>(ctx);
}

// Round 0 waits for the other kernel, and is not timed.
template <class Calls>
__global__ void round_trip(Context ctx, Work w) {
  u64 began = 0, wrong = 0;
  for (u64 i = 0; i < w.words; ++i) {
    if (i == 1) began = now_ns();
    if (w.me == 0) Calls::send(ctx, w.data + i, word(w.my_seed, i), w.flag, i + 1, 1);
    Calls::await(ctx, w.flag, i);
    if (w.me == 1) Calls::send(ctx, w.data + i, word(w.my_seed, i), w.flag, i + 1, 0);
    wrong += w.data[i] != word(w.peer_seed, i);
  }
  out = {~began, now_ns(), 0, wrong};
  Calls::quiet(ctx);
}

__global__ void fill(Work w) {
  for (u64 i = blockIdx.x * blockDim.x + threadIdx.x; i < w.words; i += gridDim.x * blockDim.x) {
    w.data[i] = word(w.my_seed, i);
  }
}

__global__ void check(Work w) {
  for (u64 i = blockIdx.x * blockDim.x + threadIdx.x; i < w.words; i += gridDim.x * blockDim.x) {
    if (w.data[i] != word(w.peer_seed, i)) atomicAdd(&out.wrong, 1);
  }
}

using Kernel = void (*)(Context, Work);

struct Test {
  const char* name;
  Kernel forms[2];
  unsigned blocks, threads;
  u64 words;
  bool both;  // whether PE 1 runs the kernel too
};

void must(cudaError_t status) {
  if (status != cudaSuccess) die(std::string("CUDA: ") + cudaGetErrorString(status));
}

void sync_pes() {
  must(cudaGetLastError());
  must(cudaDeviceSynchronize());
  nvshmem_barrier_all();
}

// Gives PE 0 the microseconds.
double trial(const Test& test, Kernel kernel, const Context& ctx, u64* data, u64* flag) {
  static u64 number;
  const int me = nvshmem_my_pe();
  ++number;
  const Work w = {data, flag, test.words, seed_of(number, me), seed_of(number, 1 - me), me};
  Outcome result{};
  must(cudaMemcpyToSymbol(out, &result, sizeof result));
  must(cudaMemset(flag, 0, sizeof *flag));
  fill<<<256, 1024>>>(w);
  sync_pes();
  if (me == 0 || test.both) kernel<<<test.blocks, test.threads>>>(ctx, w);
  sync_pes();
  if (me == 1 || test.both) check<<<256, 1024>>>(w);
  must(cudaMemcpyFromSymbol(&result, out, sizeof result));
  if (result.wrong != 0) die(std::to_string(result.wrong) + " words were wrong in " + test.name);
  sync_pes();
  return 1e-3 * static_cast<double>(result.stop - ~result.not_start);
}

}  // namespace

int main() {
  constexpr int kWarmUps = 2, kTrials = 11;
  constexpr u64 kMostWords = 16 << 20;
  nvshmem_init();
  if (nvshmem_n_pes() != 2) die("run this as 2 PEs");
  int gpus = 0;
  must(cudaGetDeviceCount(&gpus));
  must(cudaSetDevice(nvshmem_team_my_pe(NVSHMEMX_TEAM_NODE) % gpus));
  u64* data = static_cast<u64*>(nvshmem_malloc(8 * kMostWords));
  u64* flag = static_cast<u64*>(nvshmem_malloc(8));
  if (!data || !flag) die("an allocation has failed");
  Context ctx;
  warprail_kernel_context(__func__, &ctx);
  const u64 less = nvshmem_ptr(data, 1 - nvshmem_my_pe()) ? 1 : 16;  // a network is slower

  const Test tests[] = {
      {"p rate, 1x256", {p_rate<Passed>, p_rate<Hidden>}, 1, 256, kMostWords / 8 / less, false},
      {"p rate, 128x512", {p_rate<Passed>, p_rate<Hidden>}, 128, 512, kMostWords / less, false},
      {"p + quiet", {p_quiet<Passed>, p_quiet<Hidden>}, 1, 1, 4096 / less, false},
      {"block put, 1x512",
       {block_put<Passed>, block_put<Hidden>},
       1,
       512,
       kMostWords / less,
       false},
      {"block put, 128x512",
       {block_put<Passed>, block_put<Hidden>},
       128,
       512,
       kMostWords / less,
       false},
      {"round trip", {round_trip<Passed>, round_trip<Hidden>}, 1, 1, 2048 / less, true}};
  if (nvshmem_my_pe() == 0) {
    std::printf("%-20s %10s %12s %12s %7s\n", "median, verified", "words", "context, us",
                "nvshmem, us", "ratio");
  }
  for (const Test& test : tests) {
    std::vector<double> times[2];
    for (int i = 0; i < 2 * (kWarmUps + kTrials); ++i) {
      const double time = trial(test, test.forms[i % 2], ctx, data, flag);
      if (i >= 2 * kWarmUps) times[i % 2].push_back(time);
    }
    if (nvshmem_my_pe() != 0) continue;
    for (std::vector<double>& each : times) std::sort(each.begin(), each.end());
    const double passed = times[0][kTrials / 2], hidden = times[1][kTrials / 2];
    std::printf("%-20s %10lu %12.1f %12.1f %7.3f\n", test.name, test.words, passed, hidden,
                hidden / passed);
    std::fflush(stdout);
  }
  nvshmem_free(flag);
  nvshmem_free(data);
  nvshmem_finalize();
}
