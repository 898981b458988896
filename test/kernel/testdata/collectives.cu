// Plays a list of collectives on a team. A GPU builds one scope at a time, chosen by SCOPE.
#include <warprail/collectives.cuh>

#ifndef SCOPE
#define SCOPE(NAME) NAME
#define ALONE
#endif

using u64 = warprail_u64;

// Mirrors kernelCollective.
struct Step {
  u64 call, arithmetic;
  void *dest, *source;
  u64 count;
  long long root;
  const size_t *dest_counts, *source_counts;
  u64 status;
};

#define REDUCE(T, NAME) \
  SCOPE(NAME)(ctx, team, static_cast<T*>(s.dest), static_cast<const T*>(s.source), s.count)

__device__ int reduce(const warprail::Context& ctx, const warprail::Team& team, const Step& s) {
  switch (s.arithmetic) {
    case 0:
      return REDUCE(float, shmem_float_sum_reduce);
    case 1:
      return REDUCE(warprail::Float16, shmem_half_sum_reduce);
    case 2:
      return REDUCE(__nv_bfloat16, shmem_bfloat16_prod_reduce);
    case 3:
      return REDUCE(double, shmem_min_reduce);
    case 4:
      return REDUCE(signed char, shmem_int8_max_reduce);
    default:
      return REDUCE(unsigned long, shmem_uint64_xor_reduce);
  }
}

__device__ int call(const warprail::Context& ctx, const warprail::Team& team, const Step& s) {
  const int root = static_cast<int>(s.root);
  switch (s.call) {
    case WARPRAIL_CALL_BARRIER:
      return SCOPE(shmem_barrier)(ctx, team);
    case WARPRAIL_CALL_SYNC:
      return SCOPE(shmem_team_sync)(ctx, team);
    case WARPRAIL_CALL_BROADCAST:
      return SCOPE(shmem_broadcastmem)(ctx, team, s.dest, s.source, s.count, root);
    case WARPRAIL_CALL_FCOLLECT:
      return SCOPE(shmem_fcollectmem)(ctx, team, s.dest, s.source, s.count);
    case WARPRAIL_CALL_COLLECT:
      return REDUCE(unsigned char, shmem_uchar_collect);
    case WARPRAIL_CALL_ALLTOALL:
      return REDUCE(unsigned char, shmem_alltoall);
    case WARPRAIL_CALL_ALLTOALLV:
      return SCOPE(shmem_alltoallvmem)(ctx, team, s.dest, s.source, s.dest_counts, s.source_counts);
    case WARPRAIL_CALL_REDUCE:
      return reduce(ctx, team, s);
    case WARPRAIL_CALL_REDUCE_ROOT:
      return SCOPE(shmem_sum_reduce_root)(ctx, team, static_cast<float*>(s.dest),
                                          static_cast<const float*>(s.source), s.count, root);
    default:
      return REDUCE(float, shmem_float_sum_reducescatter);
  }
}

// The last thread reports, since it has heard the status only from the leader.
extern "C" __global__ void __launch_bounds__(256, 1)
    play(warprail::Context ctx, warprail::Team team, Step* steps, int n) {
  for (int i = 0; i < n; ++i) {
    const Step step = steps[i];
    const int status = call(ctx, team, step);
    if (threadIdx.x + 1 == blockDim.x) steps[i].status = status | shmem_status(ctx) << 8;
  }
}

// Puts a number to the next PE in each round, and counts the rounds in which the last PE's is late.
extern "C" __global__ void __launch_bounds__(256, 1)
    pass_on(warprail::Context ctx, u64* words, int rounds, u64* late) {
  const int next = (shmem_my_pe(ctx) + 1) % shmem_n_pes(ctx);
  const bool last = threadIdx.x + 1 == blockDim.x;
  for (int i = 1; i <= rounds; ++i) {
    if (last) shmem_p(ctx, words + i % 2, i, next);
    const int status = SCOPE(shmem_barrier_all)(ctx);
    if (last && (status != WARPRAIL_OK || words[i % 2] != static_cast<u64>(i))) ++*late;
  }
}

extern "C" __global__ void describe(warprail::Context ctx, warprail::Team team, int* out) {
  const warprail::Team world = shmem_team_world(ctx);
  *out++ = shmem_team_my_pe(ctx, team);
  *out++ = shmem_team_n_pes(ctx, team);
  *out++ = shmem_team_n_pes(ctx, warprail::Team{});
  for (int i = -1; i <= shmem_n_pes(ctx); ++i) {
    *out++ = shmem_team_translate_pe(ctx, team, i, world);
    *out++ = shmem_team_translate_pe(ctx, world, i, team);
  }
}

// Each lane of a warp is a PE, and adds up everyone's number again and again.
extern "C" __global__ void __launch_bounds__(256, 1)
    side_by_side([[maybe_unused]] const warprail::Context* all, [[maybe_unused]] int rounds,
                 [[maybe_unused]] u64* right) {
#ifdef ALONE
  const unsigned me = blockIdx.x * blockDim.x + threadIdx.x;
  const warprail::Context ctx = all[me];
  float* number = reinterpret_cast<float*>(ctx.device_heap.base);
  for (int i = 0, n = shmem_n_pes(ctx); i < rounds; ++i) {
    *number = static_cast<float>(i + me);
    int status = shmem_sum_reduce(ctx, shmem_team_world(ctx), number, number, 1);
    if (status == WARPRAIL_OK) status = shmem_barrier_all(ctx);
    right[me] += status == WARPRAIL_OK && *number == static_cast<float>(n * i + n * (n - 1) / 2);
  }
#endif
}
