// Checks the calls on a stream, from a file that the host's compiler builds.
// Usage: streams (plain | id FILE | mpi) (all | first-launch | timeout | mismatch)
#include <dlfcn.h>

#include <string>
#include <thread>
#include <vector>

#include "common.h"
#ifdef ON_MOCK
#include "mock.h"
#else
#include "kernels.h"
#define CUDA(call) CHECK((call) == cudaSuccess)
#endif

namespace {

constexpr size_t kLong = 100000, kShort = 64, kFlags = 16;
int me, pes, next, previous;
long *out, *in, *own;  // own is not symmetric
uint64_t* flags;
cudaStream_t s;
const char* stage = "";

long mark(int pe) { return (pe + 1) * 1000000L; }

template <class T>
std::vector<T> fetch(const T* from, size_t n) {
  std::vector<T> got(n);
  CUDA(cudaMemcpyAsync(got.data(), from, n * sizeof(T), cudaMemcpyDeviceToHost, s));
  CUDA(cudaStreamSynchronize(s));
  return got;
}

template <class T>
void store(T* to, const std::vector<T>& from) {
  CUDA(cudaMemcpyAsync(to, from.data(), from.size() * sizeof(T), cudaMemcpyHostToDevice, s));
  CUDA(cudaStreamSynchronize(s));
}

template <class T, class F>
void expect(const char* what, const T* at, size_t n, F want) {
  const std::vector<T> got = fetch(at, n);
  for (size_t i = 0; i < n; i++) {
    if (double(got[i]) == double(want(i))) continue;
    fprintf(stderr, "PE %d, %s, %s: element %zu is %.1f, not %.1f\n", me, stage, what, i,
            double(got[i]), double(want(i)));
    _exit(3);
  }
}

void expect_ramp(const char* what, const long* at, size_t n, long first) {
  expect(what, at, n, [=](long i) { return first + i; });
}

// Begins a case once every PE has ended the last, without the host's waiting.
void reset() {
  nvshmemx_barrier_all_on_stream(s);
  CUDA(cudaMemsetAsync(in, 0, kLong * sizeof *in, s));
  CUDA(cudaMemsetAsync(flags, 0, kFlags * sizeof *flags, s));
  fill(out, kLong, mark(me), s);
  nvshmemx_sync_all_on_stream(s);
}

void transfers() {
  reset();
  nvshmemx_long_put_on_stream(in, out, kLong, next, s);
  fill(out, kLong, -1, s);
  nvshmemx_signal_op_on_stream(flags, 1, NVSHMEM_SIGNAL_ADD, next, s);
  nvshmemx_signal_wait_until_on_stream(flags, NVSHMEM_CMP_EQ, 1, s);
  expect_ramp("put", in, kLong, mark(previous));

  reset();
  fill(own, kLong, 7 * mark(me), s);
  nvshmemx_put64_signal_nbi_on_stream(in, own, kLong, flags, 5, NVSHMEM_SIGNAL_SET, next, s);
  nvshmemx_flush_on_stream(s);
  fill(own, kLong, -1, s);
  nvshmemx_uint64_wait_until_on_stream(flags, NVSHMEM_CMP_GT, 4, s);
  expect_ramp("put with signal", in, kLong, 7 * mark(previous));

  reset();
  nvshmemx_getmem_on_stream(own, out, kLong * sizeof *own, next, s);
  add(in, own, kLong, s);
  expect_ramp("get", in, kLong, mark(next));
  nvshmemx_get128_nbi_on_stream(in, out, kLong / 2, me, s);
  nvshmemx_quiet_on_stream(s);
  expect_ramp("get from this PE", in, kLong, mark(me));
  CHECK(nvshmemx_long_g_on_stream(out + 3, next, s) == mark(next) + 3);

  reset();
  scatter(in, kShort, mark(me), next, s);
  nvshmemx_quiet_on_stream(s);
  nvshmemx_signal_op_on_stream(flags, 9, NVSHMEM_SIGNAL_SET, next, s);
  nvshmemx_signal_wait_until_on_stream(flags, NVSHMEM_CMP_NE, 0, s);
  expect_ramp("a kernel's puts and a quiet", in, kShort, mark(previous));
}

void elements() {
  reset();
  nvshmemx_long_iput_on_stream(in, out, 2, 3, kShort, next, s);
  nvshmemx_iget64_on_stream(in + 1, out, 2, 5, kShort, next, s);
  nvshmemx_barrier_all_on_stream(s);
  expect("strides", in, 2 * kShort,
         [](long i) { return i % 2 ? mark(next) + i / 2 * 5 : mark(previous) + i / 2 * 3; });

  reset();
  nvshmemx_char_p_on_stream((char*)in + 1, 1, next, s);
  nvshmemx_float_p_on_stream((float*)(in + 1), 2.5f, next, s);
  nvshmemx_short_p_on_stream((short*)flags + 1, -3, next, s);
  nvshmemx_short_wait_until_on_stream((short*)flags + 1, NVSHMEM_CMP_LT, 0, s);
  expect("p of a byte", in, 1, [](long) { return 256; });
  expect("p of a float", (float*)(in + 1), 2, [](long i) { return i ? 0 : 2.5; });

  reset();
  const std::vector<long> host(3, mark(me));
  int* skip = (int*)(out + 3);
  store(skip, {0, 1, 0});
  fill(own, 3, 10, s);
  nvshmemx_long_put_on_stream(in, host.data(), 3, next, s);
  nvshmemx_uint64_p_on_stream(flags, 10, next, s);
  nvshmemx_uint64_p_on_stream(flags + 2, 12, next, s);
  nvshmemx_uint64_wait_until_all_vector_on_stream(flags, 3, skip, NVSHMEM_CMP_EQ, (uint64_t*)own,
                                                  s);
  nvshmemx_uint64_wait_until_all_on_stream(flags, 3, skip, NVSHMEM_CMP_GE, 10, s);
  nvshmemx_uint64_wait_until_all_on_stream(flags + 3, 4, nullptr, NVSHMEM_CMP_EQ, 0, s);
  expect("waits for several words", in, 3, [](long) { return mark(previous); });
}

// The team's members are the PEs from first on.
void collectives(nvshmem_team_t team, int first) {
  const long n = pes - first, rank = me - first, block = kLong / n;
  long marks = 0;
  for (int pe = first; pe < pes; pe++) marks += mark(pe);
  CHECK(nvshmemx_long_broadcast_on_stream(team, in, out, kLong, n - 1, s) == 0);
  expect_ramp("broadcast", in, kLong, mark(pes - 1));
  CHECK(nvshmemx_fcollectmem_on_stream(team, in, out, block * sizeof *in, s) == 0);
  expect("fcollect", in, n * block, [=](long i) { return mark(first + i / block) + i % block; });
  CHECK(nvshmemx_long_alltoall_on_stream(team, in, out, block, s) == 0);
  expect("alltoall", in, n * block,
         [=](long i) { return mark(first + i / block) + rank * block + i % block; });
  CHECK(nvshmemx_long_sum_reducescatter_on_stream(team, in, out, block, s) == 0);
  expect("reducescatter", in, block, [=](long i) { return marks + n * (rank * block + i); });
  CHECK(nvshmemx_long_max_reduce_on_stream(team, in, out, kShort, s) == 0);
  expect_ramp("max", in, kShort, mark(pes - 1));
#ifndef ON_MOCK
  store((__half*)in, {__half(me + 0.5f)});
  CHECK(nvshmemx_half_min_reduce_on_stream(team, (__half*)in, (__half*)in, 1, s) == 0);
  expect("min in place", (__half*)in, 1, [=](long) { return first + 0.5; });
#endif
  CHECK(nvshmemx_team_sync_on_stream(team, s) == 0 && nvshmemx_barrier_on_stream(team, s) == 0);
}

// Queues a reduction that PE 0's stream comes to late, and so after its host's next call.
void late_sum(nvshmem_team_t team) {
  if (me == 0)
    CUDA(cudaLaunchHostFunc(
        s, [](void*) { usleep(50000); }, nullptr));
  CHECK(nvshmemx_long_sum_reduce_on_stream(team, in, out, kShort, s) == 0);
}

void expect_sum(const char* what, long times = 1) {
  expect(what, in, kShort, [=](long i) { return times * pes * (mark(pes) / 2 + i); });
}

void beside_host_collectives() {
  reset();
  late_sum(NVSHMEM_TEAM_WORLD);
  nvshmem_free(nvshmem_malloc(8));
  nvshmem_barrier_all();
  expect_sum("beside an allocation");

  nvshmem_team_t all, rest;
  CHECK(nvshmem_team_split_strided(NVSHMEM_TEAM_WORLD, 0, 1, pes, nullptr, 0, &all) == 0);
  CHECK(nvshmem_team_split_strided(NVSHMEM_TEAM_WORLD, 1, 1, pes - 1, nullptr, 0, &rest) == 0);
  reset();
  late_sum(all);
  CHECK(nvshmem_barrier(all) == 0);
  late_sum(all);
  nvshmem_team_destroy(all);
  expect_sum("beside a team's barrier and its end");
  if (rest != NVSHMEM_TEAM_INVALID) collectives(rest, 1);
  nvshmem_team_destroy(rest);
}

#ifndef ON_MOCK
void graph() {
  constexpr long kReplays = 5;
  cudaGraph_t captured;
  cudaGraphExec_t step;
  reset();
  CUDA(cudaMemsetAsync(own, 0, 2 * kShort * sizeof *own, s));
  CUDA(cudaStreamBeginCapture(s, cudaStreamCaptureModeGlobal));
  nvshmemx_long_put_signal_on_stream(in + kShort, out, kShort, flags, 1, NVSHMEM_SIGNAL_SET, next,
                                     s);
  nvshmemx_signal_wait_until_on_stream(flags, NVSHMEM_CMP_EQ, 1, s);
  add(own, in + kShort, kShort, s);
  CUDA(cudaMemsetAsync(flags, 0, sizeof *flags, s));
  CUDA(cudaMemsetAsync(in + kShort, 0, kShort * sizeof *in, s));
  CHECK(nvshmemx_long_sum_reduce_on_stream(NVSHMEM_TEAM_WORLD, in, out, kShort, s) == 0);
  add(own + kShort, in, kShort, s);
  nvshmemx_barrier_all_on_stream(s);
  CUDA(cudaStreamEndCapture(s, &captured));
  CUDA(cudaGraphInstantiate(&step, captured, 0));
  for (int i = 0; i < kReplays; i++) CUDA(cudaGraphLaunch(step, s));
  nvshmem_barrier_all();
  expect("a graph's puts", own, kShort, [](long i) { return kReplays * (mark(previous) + i); });
  CUDA(cudaMemcpyAsync(in, own + kShort, kShort * sizeof *in, cudaMemcpyDeviceToDevice, s));
  expect_sum("a graph's sums", kReplays);
  CUDA(cudaGraphExecDestroy(step));
  CUDA(cudaGraphDestroy(captured));
}

// The library's kernels may begin before the kernel ahead of them has ended, and must await it.
void behind_an_early_trigger() {
  for (const size_t n : {kShort, kLong}) {
    reset();
    late_fill(out, n, mark(me) + 7, s);
    CHECK(nvshmemx_long_sum_reduce_on_stream(NVSHMEM_TEAM_WORLD, in, out, n, s) == 0);
    expect("a sum behind an early trigger", in, n,
           [](long i) { return pes * (mark(pes) / 2 + 7 + i); });
    reset();
    late_fill(out, n, mark(me) + 7, s);
    nvshmemx_long_put_signal_on_stream(in, out, n, flags, 1, NVSHMEM_SIGNAL_SET, next, s);
    nvshmemx_signal_wait_until_on_stream(flags, NVSHMEM_CMP_EQ, 1, s);
    expect_ramp("a put behind an early trigger", in, n, mark(previous) + 7);
  }
}

// One thread's stream waits for what another thread's sends, though both have the same handle.
void two_threads() {
  reset();
  CUDA(cudaStreamSynchronize(s));
  nvshmemx_signal_wait_until_on_stream(flags, NVSHMEM_CMP_EQ, 1, s);
  nvshmemx_quiet_on_stream(s);
  std::thread([] {
    nvshmemx_signal_op_on_stream(flags, 1, NVSHMEM_SIGNAL_ADD, next, cudaStreamPerThread);
    CUDA(cudaStreamSynchronize(cudaStreamPerThread));
  }).join();
  expect("two threads", flags, 1, [](long) { return 1; });
}
#endif

void all() {
  fill(out, 0, 0, s), add(out, out, 0, s), scatter(in, 1, 0, me, s);  // loads the kernels
  stage = "own stream";
  transfers(), elements();
  reset(), collectives(NVSHMEM_TEAM_WORLD, 0);
  beside_host_collectives();
#ifndef ON_MOCK
  graph(), behind_an_early_trigger();
  CUDA(cudaStreamSynchronize(s));
  stage = "legacy stream", s = nullptr;
  transfers();
  stage = "per-thread stream", s = cudaStreamPerThread;
  transfers(), graph(), two_threads();
#endif
  late_sum(NVSHMEM_TEAM_WORLD);  // which the end of the job must wait for
}

// Open MPI is loaded by hand, since a GPU host may lack its header.
void* mpi(const char* name) {
  void* library = dlopen("libmpi.so.40", RTLD_NOW | RTLD_GLOBAL);
  CHECK(library != nullptr);
  return dlsym(library, name);
}

}  // namespace

int main(int argc, char** argv) {
  CHECK(argc > 2);
  const std::string way = argv[1], what = argv[argc - 1];
  if (way == "plain") nvshmem_init();
  if (way == "id") start_by_id(argv[2]);
  if (way == "mpi") {
    CHECK(((int (*)(int*, char***))mpi("MPI_Init"))(nullptr, nullptr) == 0);
    void* comm = mpi("ompi_mpi_comm_world");
    nvshmemx_init_attr_t attr;
    attr.mpi_comm = &comm;
    CHECK(nvshmemx_init_attr(NVSHMEMX_INIT_WITH_MPI_COMM, &attr) == 0);
  }
  me = nvshmem_my_pe(), pes = nvshmem_n_pes();
  next = (me + 1) % pes, previous = (me + pes - 1) % pes;
  CUDA(cudaSetDevice(0));
  CUDA(cudaStreamCreateWithFlags(&s, cudaStreamNonBlocking));
  CUDA(cudaMalloc(&own, kLong * sizeof *own));
  nvshmemx_barrier_all_on_stream(s);  // opens the PE
  CHECK(nvshmemx_init_status() == NVSHMEM_STATUS_IS_INITIALIZED);
  CUDA(cudaStreamSynchronize(s));
  out = (long*)nvshmem_calloc(kLong, sizeof *out), in = (long*)nvshmem_calloc(kLong, sizeof *in);
  flags = (uint64_t*)nvshmem_calloc(kFlags, sizeof *flags);
  CHECK(out && in && flags);

  if (what == "all") all();
  if (what == "first-launch") {  // the driver loads a kernel while the stream needs the host
    fill(out, kShort, mark(me), s);
    late_sum(NVSHMEM_TEAM_WORLD);
    add(in, in, kShort, s);
    expect_sum("a first launch", 2);
  }
  if (what == "timeout" || what == "mismatch") {
    if (what == "timeout") nvshmemx_signal_wait_until_on_stream(flags, NVSHMEM_CMP_EQ, 1, s);
    if (what == "mismatch")
      nvshmemx_long_sum_reduce_on_stream(NVSHMEM_TEAM_WORLD, in, out, 1 + me, s);
    CUDA(cudaStreamSynchronize(s));
    CHECK(!"the job went on");
  }
  nvshmem_finalize();
  CUDA(cudaDeviceSynchronize());
  if (way == "mpi") CHECK(((int (*)())mpi("MPI_Finalize"))() == 0);
  puts("done");
  return 0;
}
