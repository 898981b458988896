// The sweep's cases in host memory, on warprail's C library.
#include <nvshmem.h>  // for the reduce-scatter, which OpenSHMEM 1.5 lacks
#include <shmem.h>

#include "host.h"
#include "words.h"

namespace {

template <class T>
T* allocate_symmetric(size_t elements) {
  void* memory = shmem_calloc(elements, sizeof(T));
  if (memory == nullptr) die("the host heap is too small");
  return static_cast<T*>(memory);
}

class Shmem : public HostLibrary {
 public:
  explicit Shmem(const Job& job)
      : HostLibrary(job), signal_(allocate_symmetric<u64>(1)), lock_(allocate_symmetric<long>(1)) {
    heap_.target = allocate_symmetric<float>(job.capacity(true));
    heap_.source = allocate_symmetric<float>(job.capacity(true));
  }

  void run(const Trial& t) override {
    if (t.test <= kRoundTrip) return HostLibrary::run(t);
    if (t.recipe.rank != kOrigin) return;
    t.recipe.on_words() ? run_on_words(t) : HostLibrary::run(t);
    shmem_quiet();
  }

 private:
  void run_on_words(const Trial& t) {
    for (unsigned i = 0; i < t.count; ++i) {
      if (t.test == kLock) shmem_set_lock(lock_);
      call_on_word(t.test, t.recipe, heap_.target, i);
      if (t.test == kLock) shmem_clear_lock(lock_);
      if (t.test == kQuiet) shmem_quiet();
    }
  }

  // The library ends the job at any error.
  void call(const Trial& t, Operands o, unsigned) override {
    const size_t n = t.recipe.length();
    switch (t.test) {
      case kBarrier:
        shmem_barrier_all();
        break;
      case kAllReduce:
        shmem_float_sum_reduce(SHMEM_TEAM_WORLD, o.target, o.source, n);
        break;
      case kAllGather:
        shmem_float_fcollect(SHMEM_TEAM_WORLD, o.target, o.source, n);
        break;
      case kReduceScatter:
        nvshmem_float_sum_reducescatter(NVSHMEM_TEAM_WORLD, o.target, o.source, n);
        break;
      case kAllToAll:
        shmem_float_alltoall(SHMEM_TEAM_WORLD, o.target, o.source, n);
        break;
      case kBroadcast:
        shmem_float_broadcast(SHMEM_TEAM_WORLD, o.target, o.target, n, 0);
        break;
      case kRoundTrip:
        if (t.recipe.rank < 2) round_trip(o, n, t.recipe.rank);
        break;
      case kPut:
        shmem_float_put(o.target, o.source, n, kTarget);
        break;
      case kGet:
        shmem_float_get(o.target, o.source, n, kTarget);
        break;
      case kStridedPut:
        shmem_float_iput(o.target, o.source, kStride, kStride, n / kStride, kTarget);
        break;
      case kStridedGet:
        shmem_float_iget(o.target, o.source, kStride, kStride, n / kStride, kTarget);
        break;
      default:
        die("the host's C library has no such call");
    }
  }

  void round_trip(Operands o, size_t n, int rank) {
    ++trips_;
    if (rank == 1) shmem_signal_wait_until(signal_, SHMEM_CMP_EQ, trips_);
    shmem_float_put_signal(o.target, o.source, n, signal_, trips_, SHMEM_SIGNAL_SET, 1 - rank);
    if (rank == 0) shmem_signal_wait_until(signal_, SHMEM_CMP_EQ, trips_);
  }

  u64* signal_;
  long* lock_;
  u64 trips_ = 0;
};

}  // namespace

int main(int argc, char** argv) {
  Job job(argc, argv);
  shmem_init();
  Shmem library(job);
  Sweep(job, library).run("warprail");
  shmem_finalize();
}
