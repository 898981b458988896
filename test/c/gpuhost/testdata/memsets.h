// A cudaMemset that has returned is complete for every later call that orders memory.
#include <functional>

#include "app.h"

namespace memsets {

// PE 0 clears a word and tells PE 1 in some way. PE 1 then puts to the word, and that must last.
inline void then_put(const char* way, long* word, const std::function<void()>& tell) {
  const int me = shmem_my_pe();
  if (me == 0) app::late_memset(word, 0, sizeof *word);
  tell();
  if (me == 1) shmem_long_p(word, 42, 0);
  shmem_barrier_all();
  if (me == 0 && app::read(word) != 42) fprintf(stderr, "after %s, the memset erased a put\n", way);
  shmem_barrier_all();
}

#ifdef __CUDACC__
static __global__ void await(uint64_t* flag) { nvshmem_signal_wait_until(flag, NVSHMEM_CMP_EQ, 1); }

// The kernel ahead of the memset needs the proxy's copies, which no wait for the memset may stop.
inline void behind_a_waiting_kernel(long* word) {
  uint64_t* const flag = (uint64_t*)shmemx_malloc_device(8);
  static long queued;
  if (shmem_my_pe() == 0) {
    await<<<1, 1>>>(flag);
    shmem_long_atomic_set(&queued, 1, 1);
    shmem_quiet();
    CHECK(cudaMemset(word, 0, sizeof *word) == 0);
  } else {
    shmem_long_wait_until(&queued, SHMEM_CMP_EQ, 1);
    usleep(20000);  // PE 0 is then likely to be in the memset
    nvshmemx_signal_op(flag, 1, NVSHMEM_SIGNAL_SET, 0);
  }
  shmem_barrier_all();
}

// A barrier waits for the memset alone, and not for a later kernel that needs the barrier to end.
inline void ahead_of_a_waiting_kernel(long* word) {
  uint64_t* const flag = (uint64_t*)shmemx_malloc_device(8);
  app::late_memset(word, 0, sizeof *word);
  await<<<1, 1>>>(flag);
  shmem_barrier_all();
  nvshmemx_signal_op(flag, 1, NVSHMEM_SIGNAL_SET, 1 - shmem_my_pe());
  app::synchronize();
  shmem_barrier_all();
}

// In CUDA's default mode, many driver calls would spoil the capture.
inline void beside_a_capture(long* word, cudaStream_t stream) {
  cudaGraph_t graph;
  app::late_memset(word, 0, sizeof *word);
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal) == 0);
  nvshmemx_barrier_all_on_stream(stream);
  shmem_barrier_all();
  CHECK(cudaStreamEndCapture(stream, &graph) == 0 && cudaGraphDestroy(graph) == 0);
}
#endif

inline void run() {
  app::set_device(0);
  shmem_init();
  const int me = shmem_my_pe();
  static long flag, sum;
  long turn = 0;
  long* const word = (long*)shmemx_malloc_device(8);
  uint64_t* const signal = (uint64_t*)shmemx_malloc_device(8);
  const auto flag_after = [&](void (*order)()) {
    turn++;
    if (me == 0) order(), shmem_long_p(&flag, turn, 1);
    if (me == 1) shmem_long_wait_until(&flag, SHMEM_CMP_EQ, turn);
  };
  then_put("a barrier", word, [] { shmem_barrier_all(); });
  then_put("a sync", word, [] { shmem_sync_all(); });
  then_put("a reduction", word, [] { shmem_long_sum_reduce(SHMEM_TEAM_WORLD, &sum, &sum, 1); });
  then_put("an allocation", word, [] { shmemx_malloc_device(8); });
  void* const doomed = shmem_malloc(8);
  then_put("a free", word, [&] { shmem_free(doomed); });
  then_put("a fence", word, [&] { flag_after(shmem_fence); });
  then_put("a quiet", word, [&] { flag_after(shmem_quiet); });
  then_put("a signal", word, [&] {
    if (me == 0) nvshmemx_signal_op(signal, 1, NVSHMEM_SIGNAL_SET, 1);
    if (me == 1) shmem_signal_wait_until(signal, SHMEM_CMP_EQ, 1);
  });
  void* const stream = app::new_stream();
  then_put("a stream's barrier", word, [&] {
    nvshmemx_barrier_all_on_stream(static_cast<cudaStream_t>(stream));
    app::synchronize(stream);
  });

  // A source that a memset fills, in the heap or not.
  for (long* source : {word, (long*)app::alloc_device(8)}) {
    app::late_memset(source, 1, 8);
    shmem_long_put(&flag, source, 1, 1 - me);
    shmem_barrier_all();
    CHECK(flag == 0x0101010101010101);
    app::late_memset(source, 2, 8);
    CHECK(shmem_long_sum_reduce(SHMEM_TEAM_WORLD, &sum, source, 1) == 0 &&
          sum == 0x0404040404040404);
    flag = 0;
    shmem_barrier_all();
  }
  if (void* const theirs = shmem_ptr(word, 1 - me)) {
    app::late_memset(theirs, 3, 8);
    shmem_barrier_all();
    CHECK(shmem_long_g(word, me) == 0x0303030303030303);
    shmem_barrier_all();
  }
#ifdef __CUDACC__
  behind_a_waiting_kernel(word);
  ahead_of_a_waiting_kernel(word);
  beside_a_capture(word, static_cast<cudaStream_t>(stream));
#endif
  shmem_finalize();
}

}  // namespace memsets
