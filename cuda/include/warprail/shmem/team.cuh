// Teams and their barriers. Include <warprail/collectives.cuh>.
#ifndef WARPRAIL_SHMEM_TEAM_CUH
#define WARPRAIL_SHMEM_TEAM_CUH

#include <warprail/collective/sync.cuh>
#include <warprail/detail/lazy.cuh>

/// The team of all PEs. The host makes the others, and passes them as launch arguments.
WARPRAIL_LAZY WARPRAIL_INLINE warprail::Team shmem_team_world(const warprail::Context& ctx) {
  using namespace warprail::detail;
  const u64* words = &directory(ctx.ring)->world.offset;
  const u64 domains = load_constant(words + 2) & ~0u;
  return {load_constant(words),
          load_constant(words + 1),
          static_cast<unsigned>(domains),
          ctx.my_pe,
          ctx.my_pe,
          ctx.n_pes,
          0,
          1};
}

/// This PE's rank in the team, or -1 if that is no team of this PE.
WARPRAIL_INLINE int shmem_team_my_pe(const warprail::Context& ctx, const warprail::Team& team) {
  return warprail::detail::is_member(ctx, team) ? team.rank : -1;
}

/// The number of members, or -1 likewise.
WARPRAIL_INLINE int shmem_team_n_pes(const warprail::Context& ctx, const warprail::Team& team) {
  return warprail::detail::is_member(ctx, team) ? team.size : -1;
}

/// The rank in `to` of the member that has this rank in `from`, or -1 if there is none.
WARPRAIL_LAZY WARPRAIL_INLINE int shmem_team_translate_pe(const warprail::Context& ctx,
                                                          const warprail::Team& from, int rank,
                                                          const warprail::Team& to) {
  using namespace warprail::detail;
  if (!is_member(ctx, from) || !is_member(ctx, to) || rank < 0 || rank >= from.size) return -1;
  const int pe = TeamView{ctx, from}.member(static_cast<unsigned>(rank)).pe();
  WARPRAIL_ROLLED
  for (int i = to.stride != 0 ? (pe - to.start) / to.stride : 0; i >= 0 && i < to.size; ++i) {
    if (TeamView{ctx, to}.member(static_cast<unsigned>(i)).pe() == pe) return i;
    if (to.stride != 0) break;
  }
  return -1;
}

// barriers.cuh defines these calls. Each returns once every member has called it.
//
//   shmem_barrier[_warp|_block](ctx, team)        begins with a quiet
//   shmem_sync[_warp|_block](ctx, team)           also spelled shmem_team_sync
//   shmem_barrier_all, shmem_sync_all[...](ctx)   the same on the world
//
// Scope: on each member, one thread, or every thread of one warp or block with equal arguments.
// Order: the callers' earlier stores, those to mapped PEs too, are visible to every member's
//   callers afterwards. Only a barrier completes what travels through a proxy.

#endif
