// Runs one stripe of a collective that moves data, on the path that suits it: eager.cuh, direct.cuh
// or staged.cuh. A program's kernels and the library's own both come through here.
#ifndef WARPRAIL_COLLECTIVE_RUN_CUH
#define WARPRAIL_COLLECTIVE_RUN_CUH

#include <warprail/collective/direct.cuh>
#include <warprail/collective/eager.cuh>
#include <warprail/collective/staged.cuh>

namespace warprail {
namespace detail {

/// What a call does with the blocks that it receives. Its reduction may be a constant, or be known
/// to be one of kFloatSums.
enum Combining { kMoves, kReduces, kReducesKnown, kSumsFloats };

template <Combining kHow, class Eager>
WARPRAIL_INLINE void run_eager(Eager& eager, u64 signature, unsigned members) {
  if (!eager.send()) return;
  if constexpr (kHow == kMoves) {
    eager.deliver();
  } else {
    constexpr Reductions kWhich = kHow == kReducesKnown ? kKnownReduction
                                  : kHow == kSumsFloats ? kFloatSums
                                                        : kAnyReduction;
    eager.reduce(Reducer<kWhich>(signature, members));
  }
}

/// Runs an entered call on the eager path, or gives false if it does not take that.
template <Combining kHow, class Scope>
WARPRAIL_CALLED bool try_eager(SyncRound<Scope, false>& sync, const Call& call) {
  Eager<Scope, false> eager(sync, call);
  if (!eager.applies()) return false;
  run_eager<kHow>(eager, call.signature, sync.size());
  return true;
}

/// Runs and finishes a call that has been entered, and does not take the eager path. With kSimple
/// the group shares `places`.
template <Combining kHow, class Scope, bool kSimple>
WARPRAIL_INLINE Status run_long(SyncRound<Scope, kSimple>& sync, const Call& call, Places& places) {
  Direct<Scope, kSimple, kHow != kMoves> direct(sync, call);
  const auto extras = [&](unsigned to) {
    const Extras told{direct.places_for(to)};
    // The library's kernel has written nothing yet.
    if ((sync.caller.by & WARPRAIL_BY_LIBRARY) == 0) sync.release_to_domain();
    return told;
  };
  const bool agreed = sync.template run<true>(0, extras);
  if (agreed && direct.applies()) {
    direct.run(places);
  } else if (agreed) {
    Staged<Scope, kSimple> staged(sync, call);
    if constexpr (kHow == kMoves) {
      staged.move();
    } else {
      staged.reduce(places);
    }
  }
  const Status status = sync.finish();
  if (kHow != kMoves && WARPRAIL_RARELY(!agreed && status == WARPRAIL_TIMEOUT)) direct.withdraw();
  return status;
}

/// Runs and finishes any call that has been entered.
template <class Scope, Combining kHow>
WARPRAIL_CALLED Status run_any(Stripe stripe, Call call) {
  SyncRound<Scope, false> sync(stripe);
  if (try_eager<kHow>(sync, call)) return sync.finish();
  Places places;
  return run_long<kHow>(sync, call, places);
}

/// Runs the library's call that is known not to be eager, on a team that is known to be simple.
template <class Scope, Combining kHow>
WARPRAIL_INLINE Status run_mapped(const TeamView& view, const Call& call, Caller caller,
                                  Places& shared) {
  SyncRound<Scope, true> sync(view.ctx, view.team, call.signature, call.variant, caller);
  return sync.enter() ? run_long<kHow>(sync, call, shared) : sync.finish();
}

/// Runs the library's call that is known to be eager, on a team that is known to be simple.
template <class Scope, Combining kHow>
WARPRAIL_INLINE Status run_short(const Context& ctx, const Team& team, const Call& call,
                                 Caller caller) {
  SyncRound<Scope, true> sync(ctx, team, call.signature, call.variant, caller);
  Eager<Scope, true> eager(sync, call);
  eager.load_ahead();
  if (sync.enter()) run_eager<kHow>(eager, call.signature, sync.size());
  return sync.finish();
}

/// Runs any call, with none of its paths inlined.
template <class Scope, Combining kHow>
WARPRAIL_INLINE Status run_shared(const TeamView& view, const Call& call, Caller caller = {}) {
  SyncRound<Scope, true> sync(view.ctx, view.team, call.signature, call.variant, caller);
  return sync.enter() ? run_any<Scope, kHow>(sync, call) : sync.finish();
}

/// Runs any call of a program's kernel, with the short path inlined.
template <class Scope, Combining kHow>
WARPRAIL_INLINE Status run(const Context& ctx, const Team& team, const Call& call) {
  constexpr Combining kShared = kHow == kMoves ? kMoves : kReduces;
  SyncRound<Scope, true> sync(ctx, team, call.signature);
  if (WARPRAIL_RARELY(!sync.is_own())) return sync.refuse_team();
  Eager<Scope, true> eager(sync, call);
  if (sync.enter()) {
    if (!is_simple(team) || !eager.applies()) return run_any<Scope, kShared>(sync, call);
    run_eager<kHow>(eager, call.signature, sync.size());
  }
  return sync.finish();
}

}  // namespace detail
}  // namespace warprail

#endif
