// The kernels' tests of `warprail bench ipc` and `barrier`, on NVSHMEM. It starts its second
// process itself.
#include <nvshmem.h>
#include <nvshmemx.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cases.h"

namespace {

using Counter = unsigned long long;

struct Outcome {
  Counter not_start, stop, blocks_done, wrong;
};

__device__ Outcome out;

__device__ u64 now_ns() {
  u64 ns;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
  return ns;
}

__global__ void fill(u64* data, u64 words, u64 seed, u64 flip) {
  for (u64 i = blockIdx.x * blockDim.x + threadIdx.x; i < words; i += gridDim.x * blockDim.x) {
    data[i] = word(seed, i) ^ flip;
  }
}

__global__ void check(const u64* data, u64 words, u64 seed) {
  for (u64 i = blockIdx.x * blockDim.x + threadIdx.x; i < words; i += gridDim.x * blockDim.x) {
    if (data[i] != word(seed, i)) atomicAdd(&out.wrong, 1);
  }
}

// Each block moves its share of every transfer, and the last to finish completes them all.
template <bool kGet>
__global__ void __launch_bounds__(1024, 1) shares(char* data, u64 size, u64 count) {
  const u64 share = ((size + gridDim.x - 1) / gridDim.x + 255) & ~u64{255};
  const u64 from = min(share * blockIdx.x, size), bytes = min(share, size - from);
  if (threadIdx.x == 0) atomicMax(&out.not_start, ~now_ns());
  __syncthreads();
  for (u64 i = 0; i < count && bytes != 0; ++i) {
    char* at = data + i * size + from;
    if (kGet) nvshmemx_getmem_nbi_block(at, at, bytes, 1);
    if (!kGet) nvshmemx_putmem_nbi_block(at, at, bytes, 1);
  }
  __syncthreads();
  if (threadIdx.x != 0) return;
  __threadfence_system();
  if (atomicAdd(&out.blocks_done, 1) + 1 != gridDim.x) return;
  __threadfence_system();
  nvshmem_quiet();
  out.stop = now_ns();
}

__global__ void put_quiet(u64* data, u64 count, u64 seed) {
  out.not_start = ~now_ns();
  for (u64 i = 0; i < count; ++i) {
    nvshmem_uint64_p(data + i, word(seed, i), 1);
    nvshmem_quiet();
  }
  out.stop = now_ns();
}

// Round 0 is not timed. A payload is checked while the answer travels.
__global__ void pingpong(u64* recvbuf, u64* flag, u64 count, u64 my_seed, u64 peer_seed, int me) {
  const auto send = [&](u64 i) {
    const u64 value = word(my_seed, i);
    nvshmem_uint64_put_signal(recvbuf + i, &value, 1, flag, i + 1, NVSHMEM_SIGNAL_SET, 1 - me);
  };
  u64 began = 0, wrong = 0;
  for (u64 i = 0; i <= count; ++i) {
    if (i == 1) began = now_ns();
    if (me == 0) send(i);
    if (me == 0 && i > 0) wrong += recvbuf[i - 1] != word(peer_seed, i - 1);
    nvshmem_signal_wait_until(flag, NVSHMEM_CMP_GT, i);
    if (me == 1) send(i);
    if (me == 1) wrong += recvbuf[i] != word(peer_seed, i);
  }
  out = {~began, now_ns(), 0, wrong};
  nvshmem_quiet();
}

constexpr u64 kCheckedBarriers = 8;

// The first barrier waits for the other kernel, and each of the last few must deliver a put.
__global__ void __launch_bounds__(1024, 1)
    barriers(u64* stamps, u64 count, u64 my_seed, u64 peer_seed, int me) {
  const auto run = [&](auto sync_pes) {
    sync_pes();
    const u64 began = now_ns();
    for (u64 i = 0; i < count; ++i) sync_pes();
    if (threadIdx.x == 0) out = {~began, now_ns(), 0, 0};
    for (u64 i = 0; i < kCheckedBarriers; ++i) {
      if (threadIdx.x == 0) nvshmem_uint64_p(stamps + i, word(my_seed, i), 1 - me);
      sync_pes();
      if (threadIdx.x == 0)
        out.wrong += *static_cast<volatile u64*>(stamps + i) != word(peer_seed, i);
    }
  };
  if (blockDim.x == 1) return run([] { nvshmem_barrier_all(); });
  if (blockDim.x == 32) return run([] { nvshmemx_barrier_all_warp(); });
  run([] { nvshmemx_barrier_all_block(); });
}

void must(cudaError_t status) {
  if (status != cudaSuccess) die(std::string("CUDA: ") + cudaGetErrorString(status));
}

int other;  // a socket to the other process

// NVSHMEM's own barrier is a kernel that polls, which would run beside the one being timed.
void sync_pes() {
  must(cudaGetLastError());
  must(cudaDeviceSynchronize());
  char token = 0;
  if (write(other, &token, 1) != 1 || read(other, &token, 1) != 1) die("the other process ended");
}

double trial(const Case& c, u64 number, u64* data, u64* flag) {
  if (c.blocks == 0) die("this baseline runs kernels: use --initiator kernel");
  const int me = nvshmem_my_pe();
  const u64 my_seed = seed_of(number, me), peer_seed = seed_of(number, 1 - me);
  const bool takes = c.test == "round-trip" || me == (c.test == "get-bandwidth" ? 0 : 1);
  Outcome result{};
  must(cudaMemcpyToSymbol(out, &result, sizeof result));
  must(cudaMemset(flag, 0, sizeof *flag));
  fill<<<256, 1024>>>(data, c.words(), takes ? peer_seed : my_seed, takes ? ~u64{0} : 0);
  sync_pes();
  if (c.test == "round-trip") {
    pingpong<<<1, 1>>>(data, flag, c.count, my_seed, peer_seed, me);
  } else if (c.test == "barrier") {
    barriers<<<1, c.threads>>>(data, c.count, my_seed, peer_seed, me);
  } else if (c.test == "put-quiet") {
    if (me == 0) put_quiet<<<1, 1>>>(data, c.count, my_seed);
  } else if (c.test == "put-bandwidth" || c.test == "get-bandwidth") {
    const auto kernel = c.test == "get-bandwidth" ? shares<true> : shares<false>;
    if (me == 0) kernel<<<c.blocks, c.threads>>>(reinterpret_cast<char*>(data), c.bytes, c.count);
  } else {
    die("unknown test " + c.test);
  }
  sync_pes();
  if (takes) check<<<256, 1024>>>(data, c.words(), peer_seed);
  must(cudaMemcpyFromSymbol(&result, out, sizeof result));
  if (result.wrong != 0) die(std::to_string(result.wrong) + " words were wrong in " + c.test);
  sync_pes();
  return 1e-9 * static_cast<double>(result.stop - ~result.not_start);
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<Case> cases = read_cases(argc, argv);
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) != 0) die("cannot make a socket pair");
  const pid_t child = fork();
  if (child < 0) die("cannot start the second process");
  const int me = child == 0;
  if (me == 1) prctl(PR_SET_PDEATHSIG, SIGKILL);
  other = ends[me];
  close(ends[1 - me]);

  int gpus = 0;
  must(cudaGetDeviceCount(&gpus));
  must(cudaSetDevice(me % gpus));
  nvshmemx_uniqueid_t id = NVSHMEMX_UNIQUEID_INITIALIZER;
  const bool shared = me == 0 ? nvshmemx_get_uniqueid(&id) == 0 && write(other, &id, sizeof id) > 0
                              : read(other, &id, sizeof id) > 0;
  nvshmemx_init_attr_t attr = NVSHMEMX_INIT_ATTR_INITIALIZER;
  if (!shared || nvshmemx_set_attr_uniqueid_args(me, 2, &id, &attr) != 0 ||
      nvshmemx_init_attr(NVSHMEMX_INIT_WITH_UNIQUEID, &attr) != 0) {
    die("NVSHMEM did not start");
  }
  u64* data = static_cast<u64*>(nvshmem_align(256, 8 * (most_words(cases) + kCheckedBarriers)));
  u64* flag = static_cast<u64*>(nvshmem_align(256, 8));
  if (!data || !flag) die("the heap is too small: raise NVSHMEM_SYMMETRIC_SIZE");
  if (!nvshmem_ptr(data, 1 - me)) die("NVSHMEM has not mapped its peer");

  measure(cases, nvshmem_name(), me,
          [&](const Case& c, u64 number) { return trial(c, number, data, flag); });
  nvshmem_free(flag);
  nvshmem_free(data);
  nvshmem_finalize();
  int status = 0;
  return me == 0 && (wait(&status) != child || status != 0);
}
