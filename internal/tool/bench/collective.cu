// Follows bulk.cu, in place of words.cu. `program` in kernels.go defines BENCH_name, and
// IN_EACH_SCOPE(KERNEL) as KERNEL(name's end, calls' end, most threads) for each scope in use.
#include <warprail/collectives.cuh>

constexpr u64 kCheckedBarriers = 8, kFlagStride = 16;  // as in floors.go

// Times count calls, after a barrier that waits for the other PEs' kernels to start.
template <class Barrier, class Call>
__device__ __forceinline__ Status timed(Outcome* out, u64 count, Barrier barrier, Call call) {
  Status status = barrier();
  const u64 began = now_ns();
  for (u64 i = 0; i < count && status == WARPRAIL_OK; ++i) status = call(i);
  if (threadIdx.x == 0) stop(out, status), out->not_start = ~began;
  return status;
}

// The same as `hostBarriers` in floors.go.
template <class Barrier>
__device__ __forceinline__ void barriers(Outcome* out, u64 count, const Context& ctx, u64* stamps,
                                         u64 send_seed, u64 seed, Barrier barrier) {
  const int me = shmem_my_pe(ctx), pes = shmem_n_pes(ctx);
  Status status = timed(out, count, barrier, [&](u64) { return barrier(); });
  for (int i = 0; i < kCheckedBarriers && status == WARPRAIL_OK; ++i) {
    // A put that fails shows as a wrong stamp.
    if (threadIdx.x == 0) {
      (void)shmem_p(ctx, stamps + i, word(send_seed, i), (me + 1 + i % (pes - 1)) % pes);
    }
    status = barrier();
    if (threadIdx.x != 0) continue;
    out->status = status;
    out->wrong += load(stamps + i) != word(seed, i);
  }
}

#ifdef BENCH_barrier
#define BARRIER(NAME, SCOPE, THREADS)                                                             \
  extern "C" __global__ void __launch_bounds__(THREADS, 1)                                        \
      barrier##NAME(Outcome* out, u64 count, Context ctx, u64* stamps, u64 send_seed, u64 seed) { \
    barriers(out, count, ctx, stamps, send_seed, seed,                                            \
             [&] { return shmem_barrier_all##SCOPE(ctx); });                                      \
  }
IN_EACH_SCOPE(BARRIER)
#endif

#define ON_FLOATS(NAME, SCOPE, THREADS, CALL)                                                    \
  extern "C" __global__ void __launch_bounds__(THREADS, 1)                                       \
      NAME(Outcome* out, u64 count, Context ctx, float* dst, const float* src, u64 n) {          \
    const warprail::Team world = shmem_team_world(ctx);                                          \
    timed(                                                                                       \
        out, count, [&] { return shmem_sync##SCOPE(ctx, world); }, [&](u64 i) { return CALL; }); \
  }

#ifdef BENCH_allreduce
#define ALL_REDUCE(NAME, SCOPE, THREADS)     \
  ON_FLOATS(allreduce##NAME, SCOPE, THREADS, \
            shmem_float_sum_reduce##SCOPE(ctx, world, dst + i * n, src + i * n, n))
IN_EACH_SCOPE(ALL_REDUCE)
#endif

#ifdef BENCH_alltoall
#define ALL_TO_ALL(NAME, SCOPE, THREADS)    \
  ON_FLOATS(alltoall##NAME, SCOPE, THREADS, \
            shmem_float_alltoall##SCOPE(ctx, world, dst + i * n, src + i * n, n / world.size))
IN_EACH_SCOPE(ALL_TO_ALL)
#endif

// A dissemination barrier of one thread on mapped flags, which count the barriers so far. With
// `same_gpu`, they are all on this GPU, whose scope is then enough.
extern "C" __global__ void bare_barrier(Outcome* out, u64 count, Context ctx, u64* stamps,
                                        u64 send_seed, u64 seed, u64* flags, u64 epoch,
                                        bool same_gpu) {
  const int me = shmem_my_pe(ctx), pes = shmem_n_pes(ctx);
  __shared__ u64* theirs[32];
  int rounds = 0;
  for (; 1 << rounds < pes; ++rounds) {
    theirs[rounds] = static_cast<u64*>(shmem_ptr(ctx, flags, (me + (1 << rounds)) % pes));
    if (!theirs[rounds]) return stop(out, WARPRAIL_FAILED);
  }
  const auto barrier = [&]() -> Status {
    ++epoch;
    for (int round = 0; round < rounds; ++round) {
      u64 *to = theirs[round] + round * kFlagStride, *from = flags + round * kFlagStride;
      if (same_gpu) {
        asm volatile("st.release.gpu.u64 [%0], %1;" ::"l"(to), "l"(epoch) : "memory");
      } else {
        asm volatile("st.release.sys.u64 [%0], %1;" ::"l"(to), "l"(epoch) : "memory");
      }
      for (u64 misses = 1, since = 0, seen;; ++misses) {
        if (same_gpu) {
          asm volatile("ld.acquire.gpu.u64 %0, [%1];" : "=l"(seen) : "l"(from) : "memory");
        } else {
          asm volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(seen) : "l"(from) : "memory");
        }
        if (seen >= epoch) break;
        if (misses % 4096 != 0) continue;
        if (since == 0) since = now_ns();
        if (const Status status = shmem_status(ctx); status != WARPRAIL_OK) return status;
        const u64 limit = ctx.ring.timeout_ns;
        if (limit != 0 && now_ns() - since > limit) return WARPRAIL_TIMEOUT;
      }
    }
    return WARPRAIL_OK;
  };
  barriers(out, count, ctx, stamps, send_seed, seed, barrier);
}
