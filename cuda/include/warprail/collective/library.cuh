// The calls of the library's own kernels, whose shape the host has chosen to suit the call.
//
// Few warps have work in a short call, so its time goes to the length of its code as much as to its
// trips: a hundred instructions take as long as a trip. Each call therefore starts with a quick
// attempt, which sends what the code of run.cuh would send, but waits only briefly and reports
// nothing. If a member is late or disagrees, or anything else is unusual, that code takes over.
// What the attempt has sent may be sent again, and the members need not all take the same way.
#ifndef WARPRAIL_COLLECTIVE_LIBRARY_CUH
#define WARPRAIL_COLLECTIVE_LIBRARY_CUH

#include <warprail/collective/calls.cuh>

namespace warprail {
namespace detail {

using Launch = warprail_collective_launch;

template <class Scope, bool kSimple>
WARPRAIL_INLINE SyncRound<Scope, kSimple> sync_round_of(const Launch& launch, Caller caller) {
  return {launch.context, launch.team, launch.call.signature, launch.call.variant, caller};
}

/// Runs a barrier or a sync. On a simple team that is only a sync round, unless the proxy holds
/// earlier work: the kernels ahead of it have ended, so their stores are in the GPU's memory.
template <class Scope>
WARPRAIL_INLINE Status run_barrier(const Launch& launch, Caller caller) {
  auto sync = sync_round_of<Scope, true>(launch, caller);
  const Call& call = launch.call;
  const bool one_gpu = sync.is_on_one_gpu(), usual = is_simple(launch.team) && call.rejection == 0;
  await_earlier_kernels();
  const bool in_proxy = may_be_in_proxy(sync.ring());
  if (WARPRAIL_MOSTLY(!Scope::any(!sync.may_enter_quickly() | in_proxy | !usual))) {
    if (!one_gpu) fence();
    sync.send_step(0, false);
    if (WARPRAIL_RARELY(Scope::any(!sync.hears_agreement()))) {
      sync.run_rest(0);
      return sync.finish();
    }
    sync.count_call();
    return WARPRAIL_OK;
  }
  return barrier<Scope>({launch.context, launch.team, call.signature, call.variant, caller},
                        call.rejection);
}

/// receive_eagerly(), for any call.
template <class Eager>
WARPRAIL_INLINE bool receive_any(Eager& eager, u64 signature, unsigned members) {
  const Reducer<kAnyReduction> reducer(signature, members);
  if (!reducer.sums_floats()) return reducer.reduces() ? eager.reduce(reducer) : eager.deliver();
  if (has_type<float>(signature)) return eager.reduce(float_sum<float>(signature, members));
  if (has_type<BFloat16>(signature)) return eager.reduce(float_sum<BFloat16>(signature, members));
  return eager.reduce(float_sum<Float16>(signature, members));
}

/// Runs an eager call of any team. `round` is that of a quick attempt that has sent, or 0.
template <class Scope>
WARPRAIL_CALLED Status run_eager(const Launch& launch, Caller caller, u64 round) {
  auto sync = sync_round_of<Scope, false>(launch, caller);
  Eager<Scope, false> eager(sync, launch.call);
  eager.load_layout();
  if (round != 0) {
    sync.resume(round);
  } else if (sync.enter()) {
    eager.send();
  } else {
    return sync.finish();
  }
  receive_any(eager, sync.signature, sync.size());
  return sync.finish();
}

/// Runs an eager call. Its quick attempt is that of eager.cuh.
template <class Scope>
WARPRAIL_INLINE Status run_short(const Launch& launch, Caller caller) {
  auto sync = sync_round_of<Scope, true>(launch, caller);
  Eager<Scope, true> eager(sync, launch.call);
  await_earlier_kernels();
  u64 round = 0;
  if (WARPRAIL_MOSTLY(launch.attempts)) {
    eager.load_ahead();
    eager.load_layout();
    if (WARPRAIL_MOSTLY(!Scope::any(!sync.may_enter_quickly()))) {
      eager.send();
      if (WARPRAIL_MOSTLY(!Scope::any(!receive_any(eager, sync.signature, sync.size())))) {
        sync.count_call();
        return WARPRAIL_OK;
      }
      round = sync.round;
    }
  }
  return run_eager<Scope>(launch, caller, round);
}

/// Runs a long call of a simple team. In the quick attempt, which is at the direct path, the
/// block's first warp runs the sync round alone: the others would only queue for the same words.
/// `places` and `round` are shared.
template <class Scope, class FirstWarp, Combining kHow>
WARPRAIL_INLINE Status run_mapped(const Launch& launch, Caller caller, Places& places, u64& round) {
  constexpr bool kReducing = kHow != kMoves;
  const Call& call = launch.call;
  await_earlier_kernels();
  bool entered = false, good = true;
  if (Scope::rank() < 32) {
    auto own = sync_round_of<FirstWarp, true>(launch, caller);
    entered = launch.attempts && !FirstWarp::any(!own.may_enter_quickly());
    good = entered && Direct<FirstWarp, true, kReducing>(own, call).attempt(places);
    if (Scope::rank() == 0) round = entered ? own.round : 0;
  }
  const bool quick = !Scope::any(!good);
  auto sync = sync_round_of<Scope, true>(launch, caller);
  if (WARPRAIL_RARELY(!quick)) {
    if (round != 0) sync.resume(round);
    return round != 0 || sync.enter() ? run_long<kHow>(sync, call, places) : sync.finish();
  }
  Direct<Scope, true, kReducing>(sync, call).run(places);
  sync.resume(round);
  Windows<Scope, true> windows(sync);
  if (WARPRAIL_RARELY(Scope::any(!windows.attempt_first_step()))) {
    windows.domain_step();
    return sync.finish();
  }
  sync.count_call();
  return WARPRAIL_OK;
}

}  // namespace detail
}  // namespace warprail

#endif
