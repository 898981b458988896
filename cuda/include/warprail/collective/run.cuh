// Runs one stripe of a collective that moves data, on the path that suits it: eager.cuh, direct.cuh
// or staged.cuh. A program's kernels and the library's own both come through here.
#ifndef WARPRAIL_COLLECTIVE_RUN_CUH
#define WARPRAIL_COLLECTIVE_RUN_CUH

#include <warprail/collective/direct.cuh>
#include <warprail/collective/eager.cuh>
#include <warprail/collective/staged.cuh>

namespace warprail {
namespace detail {

/// What a call does with the blocks that it receives. Its reduction may be a constant.
enum Combining { kMoves, kReduces, kReducesKnown };

/// Has `eager`, which has sent, receive the blocks.
template <Combining kHow, class Eager>
WARPRAIL_INLINE bool receive_eagerly(Eager& eager, u64 signature, unsigned members) {
  if constexpr (kHow == kMoves) {
    return eager.deliver();
  } else {
    constexpr Reductions kWhich = kHow == kReducesKnown ? kKnownReduction : kAnyReduction;
    return eager.reduce(Reducer<kWhich>(signature, members));
  }
}

/// Runs an entered call on the eager path, or gives false if it does not take that. `has_sent` says
/// that a quick attempt has given up.
template <Combining kHow, class Scope>
WARPRAIL_CALLED bool try_eager(SyncRound<Scope, false>& sync, const Call& call, bool has_sent) {
  Eager<Scope, false> eager(sync, call);
  eager.load_layout();
  if (!eager.applies()) return false;
  if (!has_sent) eager.send();
  receive_eagerly<kHow>(eager, call.signature, sync.size());
  return true;
}

/// Runs and finishes a call that has been entered, and does not take the eager path. With kSimple
/// the group shares `places`.
template <Combining kHow, class Scope, bool kSimple>
WARPRAIL_INLINE Status run_long(SyncRound<Scope, kSimple>& sync, const Call& call, Places& places) {
  Direct<Scope, kSimple, kHow != kMoves> direct(sync, call);
  direct.announce();
  const bool agreed = sync.template run_rest<true>(0);
  if (agreed && direct.prepare(places)) {
    direct.run(places);
    Windows<Scope, kSimple>(sync).domain_step();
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
WARPRAIL_CALLED Status run_any(Stripe stripe, Call call, bool has_sent) {
  SyncRound<Scope, false> sync(stripe);
  if (try_eager<kHow>(sync, call, has_sent)) return sync.finish();
  Places places;
  return run_long<kHow>(sync, call, places);
}

/// Runs any call, with none of its paths inlined.
template <class Scope, Combining kHow>
WARPRAIL_INLINE Status run_shared(const TeamView& view, const Call& call, Caller caller = {}) {
  SyncRound<Scope, true> sync(view.ctx, view.team, call.signature, call.variant, caller);
  return sync.enter() ? run_any<Scope, kHow>(sync, call, false) : sync.finish();
}

/// Runs any call of a program's kernel, with the short path inlined.
template <class Scope, Combining kHow>
WARPRAIL_INLINE Status run(const Context& ctx, const Team& team, const Call& call) {
  constexpr Combining kShared = kHow == kMoves ? kMoves : kReduces;
  SyncRound<Scope, true> sync(ctx, team, call.signature);
  if (WARPRAIL_RARELY(!sync.is_own())) return sync.refuse_team();
  Eager<Scope, true> eager(sync, call);
  eager.load_layout();
  if (!sync.enter()) return sync.finish();
  const bool attempts = is_simple(team) && call.rejection == 0 && eager.applies();
  if (WARPRAIL_MOSTLY(attempts)) {
    eager.send();
    if (WARPRAIL_MOSTLY(!Scope::any(!receive_eagerly<kHow>(eager, call.signature, sync.size())))) {
      sync.count_call();
      Scope::any(false);  // the group's next call reads the count
      return WARPRAIL_OK;
    }
  }
  return run_any<Scope, kShared>(sync, call, attempts);
}

}  // namespace detail
}  // namespace warprail

#endif
