// The sync round with which every collective starts: a barrier of a team's members, which also
// checks that they all make the same call.
//
// In step k each member sends a sync message to the members j * 16^k above it, for j from 1 to 15,
// and waits for those of the members as far below. So up to 16 members need one trip.
//  - Each word of a message is tagged with the round's number, so nothing is ever reset and no
//    atomic is needed. A message carries the sender's call signature, and whether the sender rejects
//    the call. If any two members disagree, every member has heard so by the last step.
//  - Stripe 0 sends the messages, and every stripe reads them.
//  - Rounds alternate between two sets of mailboxes. A member can be in round r + 2 only once all
//    have entered r + 1, and so have finished with round r in all of their stripes.
//  - A mapped member stores its message in the receiver's device heap. Any other has its proxy put
//    the message in the receiver's host heap, which needs no call of the GPU's driver.
//  - A member that closes before a round never sends its messages. One that finds this, or hears
//    it, revokes the round: its messages of the remaining steps name the closed PE, so that the
//    others do not wait either. A member that closes after a round holds up no one.
#ifndef WARPRAIL_COLLECTIVE_SYNC_CUH
#define WARPRAIL_COLLECTIVE_SYNC_CUH

#include <warprail/collective/stripe.cuh>
#include <warprail/shmem/order.cuh>

namespace warprail {
namespace detail {

struct NoExtras {
  WARPRAIL_INLINE Extras operator()(unsigned) const { return {}; }
};

/// One stripe of one member's call, up to the end of its sync round. Every bool result is the same
/// in all threads of the group, and after a false one only finish() may be called.
///
/// With kSimple the team has one P2P domain and its rounds have one step, and the code for any
/// other is left out.
template <class Scope, bool kSimple>
class SyncRound : public Stripe {
 public:
  using Stripe::Stripe;
  WARPRAIL_INLINE explicit SyncRound(const Stripe& stripe) : Stripe(stripe) {}

  static WARPRAIL_INLINE bool leads() { return Scope::rank() == 0; }

  /// Begins the call: checks the team, and that no error sticks to the PE. It is a barrier of the
  /// group. `released` is the status of the leader's fence or quiet, if the call has made one.
  WARPRAIL_INLINE bool enter(Status released = WARPRAIL_OK, bool checks_errors = true) {
    if (WARPRAIL_RARELY(is_stale(ring()) || !is_member(ctx, team))) {
      status = refuse_team();
      return false;
    }
    const warprail_slot standing = load_slot(reinterpret_cast<warprail_slot*>(&state()->serial));
    round = load(&state()->rounds[caller.stripe]) + 1;
    status = released;
    if (leads() && checks_errors && caller.ticket == 0) status = pending_error();
    const bool sound = standing.header == team.serial && standing.value == WARPRAIL_OK;
    begun = !Scope::any(status != WARPRAIL_OK || !sound);
    if (WARPRAIL_MOSTLY(begun)) {
      if (WARPRAIL_RARELY((round + 2) % kRoundsBetweenSweeps < 2) && caller.stripe == 0) {
        sweep_packets(share_of<Scope>());
        Scope::any(false);
      }
      return true;
    }
    status = group_status<Scope>(status);
    if (leads()) status = decline(standing);
    status = group_status<Scope>(status);
    return false;
  }

  /// Runs the round. extras(member) gives what goes with the message to that member, and is only
  /// asked in a team of one step.
  template <class MakeExtras = NoExtras>
  WARPRAIL_INLINE bool run(int rejection, MakeExtras extras = {}) {
    Dissent dissent;
    bool rejects = rejection != 0;
    unsigned step = 0;
    WARPRAIL_ROLLED
    for (unsigned distance = 1; distance < size(); distance *= WARPRAIL_SYNC_RADIX) {
      const unsigned fan = kSimple ? size() : fan_of(distance);
      WARPRAIL_ROLLED
      for (unsigned j = 1 + Scope::rank(); j < fan && caller.stripe == 0; j += Scope::size()) {
        const unsigned to = above(j * distance);
        send<kSimple>(step, j, to, message(rejects), has_one_step() ? extras(to) : Extras{});
      }
      WARPRAIL_ROLLED
      for (unsigned j = 1 + Scope::rank(); j < fan && status == WARPRAIL_OK; j += Scope::size()) {
        receive(step, j, below(j * distance), dissent);
      }
      ++step;
      if (WARPRAIL_RARELY(Scope::any(status != WARPRAIL_OK || dissent.reason != 0))) {
        rejects = true;
        if (Scope::any(status != WARPRAIL_OK)) return interrupt(step);
      }
      if (kSimple) break;
    }
    if (WARPRAIL_MOSTLY(!rejects)) return true;
    if (rejection != 0) dissent = {leads() ? rejection : 0, me(), signature};
    // A member that has heard a difference itself has more to tell than that others have.
    const bool heard = Scope::any(dissent.reason > WARPRAIL_REJECT_REMOTE);
    if (dissent.reason > (heard ? WARPRAIL_REJECT_REMOTE : 0)) {
      report(WARPRAIL_MISMATCH, WARPRAIL_IN_MISMATCH, dissent.member, dissent.reason,
                           dissent.signature);
    }
    status = WARPRAIL_MISMATCH;
    return false;
  }

  /// Ends the call, and gives its status. It is also the barrier after which the group may use the
  /// destination.
  WARPRAIL_INLINE Status finish() {
    if (begun) {
      if (leads()) store(&state()->rounds[caller.stripe], round);
      // Stripe 0 keeps count for the stripes that this call does not have.
      WARPRAIL_ROLLED
      for (unsigned i = caller.stripes + Scope::rank(); i < counted_stripes(); i += Scope::size()) {
        store(&state()->rounds[i], round);
      }
      // Members may now be in different rounds.
      if (WARPRAIL_RARELY(status != WARPRAIL_OK && status != WARPRAIL_MISMATCH)) break_team();
    }
    return group_status<Scope>(status);
  }

 private:
  /// A packet's flag has 31 bits of its round, so none may be left lying for that many rounds.
  static constexpr u64 kRoundsBetweenSweeps = 1 << 30;

  /// Why a member's message spoils the call.
  struct Dissent {
    int reason = 0;  // a WARPRAIL_REJECT_* value, or 0
    unsigned member = 0;
    u64 signature = 0;
  };

  WARPRAIL_INLINE bool has_one_step() const { return kSimple || size() <= WARPRAIL_SYNC_RADIX; }

  WARPRAIL_INLINE unsigned counted_stripes() const {
    return caller.stripe == 0 ? WARPRAIL_MAX_STRIPES : 0;
  }

  /// The error that sticks to the PE. The library's kernels do not ask the host for it, unless the
  /// host's work may have come before them on their stream: any other error ends their waits.
  WARPRAIL_INLINE Status pending_error() const {
    const warprail_device_state* shared = ring().device;
    const auto copy = load_slot(reinterpret_cast<const warprail_slot*>(&shared->async_error));
    const auto own = load_slot(reinterpret_cast<const warprail_slot*>(&shared->last_fault));
    const bool library = (caller.by & WARPRAIL_BY_LIBRARY) != 0;
    const bool current = library ? (caller.by & WARPRAIL_BY_HOST_WORK) == 0
                                 : !beyond(now_ns(), copy.value + kErrorCopyNs);
    if (WARPRAIL_MOSTLY(current && no_error(copy.header, own.header, own.value))) return WARPRAIL_OK;
    return error_from_host(ring(), library);
  }

  static WARPRAIL_CALLED Status error_from_host(Ring ring, bool exact) {
    const Status status = cached_sticky_error(ring, now_ns());
    return exact && status == WARPRAIL_OK ? sticky_error<true>(ring) : status;
  }

  /// Waits for a member's message, and notes if it rejects the call, differs or revokes the round.
  WARPRAIL_INLINE void receive(unsigned step, unsigned j, unsigned from, Dissent& dissent) {
    const bool mapped = kSimple || member(from).mapped();
    const warprail_sync_message* box = mailbox(mapped, step, j);
    const warprail_slot mine = message(false);
    warprail_slot theirs;
    const auto missing = [&]() -> const u64* {
      const warprail_slot places = mapped ? load_slot(&box->places) : mine;
      theirs = {0, load(&box->call.value)};
      theirs.header = load_acquire(&box->call.header);
      const auto stale = [&](u64 word) { return ((word ^ mine.header) & kTagBits) != 0; };
      return stale(theirs.header)   ? &box->call.header
             : stale(theirs.value)  ? &box->call.value
             : stale(places.header) ? &box->places.header
             : stale(places.value)  ? &box->places.value
                                    : nullptr;
    };
    if (!await(missing, kTagBits, mine.header & kTagBits, from, true)) return;
    if (WARPRAIL_MOSTLY(theirs.header == mine.header && theirs.value == mine.value)) return;

    const u64 other = theirs.header << 40 | (theirs.value & kLowBits);
    if (call_of(other) == WARPRAIL_CALL_REVOKE) {
      status = report(WARPRAIL_PEER_LOST, WARPRAIL_IN_COLLECTIVE, root_of(other));
    } else if (dissent.reason <= WARPRAIL_REJECT_REMOTE) {
      dissent.member = from;
      dissent.signature = other;
      dissent.reason = other != signature                 ? WARPRAIL_REJECT_SIGNATURE
                       : (theirs.header & kRejected) != 0 ? WARPRAIL_REJECT_REMOTE
                                                          : WARPRAIL_REJECT_VARIANT;
    }
  }

  /// Gives up a round, of whose steps this member has sent its messages for `sent`.
  WARPRAIL_INLINE bool interrupt(unsigned sent) {
    status = group_status<Scope>(status);
    if (!kSimple && leads() && status == WARPRAIL_PEER_LOST) revoke(sent);
    return false;
  }
};

/// Whether SyncRound's kSimple holds.
WARPRAIL_INLINE bool is_simple(const Team& team) {
  return team.domains == 1 && team.size <= WARPRAIL_SYNC_RADIX;
}

/// The round of a barrier or a sync. The host has made the quiet of its own call.
template <class Scope, bool kSimple>
WARPRAIL_INLINE Status run_barrier(const Stripe& stripe, int rejection) {
  SyncRound<Scope, kSimple> sync(stripe);
  Status released = WARPRAIL_OK;
  Scope::any(false);
  const bool quiet = call_of(sync.signature) == WARPRAIL_CALL_BARRIER && sync.caller.ticket == 0;
  if (sync.leads() && is_member(sync.ctx, sync.team)) {
    if (quiet) released = shmem_quiet(sync.ctx);
    if (!quiet) fence();
  }
  const bool exact = (sync.caller.by & WARPRAIL_BY_HOST_WORK) != 0;
  if (sync.enter(released, released == WARPRAIL_OK && (exact || !quiet))) sync.run(rejection);
  return sync.finish();
}

template <class Scope>
WARPRAIL_CALLED Status run_any_barrier(Stripe stripe, int rejection) {
  return run_barrier<Scope, false>(stripe, rejection);
}

/// A barrier or a sync. A block's first warp runs the round alone, which spares the block most of
/// its __syncthreads.
template <class Scope>
WARPRAIL_INLINE Status barrier(const Stripe& stripe, int rejection = 0) {
#ifdef __CUDACC__
  if constexpr (kIsBlock<Scope>) {
    Scope::any(false);
    return group_status<Scope>(Scope::rank() < 32 ? barrier<Warp>(stripe, rejection) : WARPRAIL_OK);
  } else
#endif
  {
    if (WARPRAIL_MOSTLY(is_simple(stripe.team))) return run_barrier<Scope, true>(stripe, rejection);
    return run_any_barrier<Scope>(stripe, rejection);
  }
}

template <class Scope>
WARPRAIL_INLINE Status barrier(const Context& ctx, const Team& team, u64 call) {
  return barrier<Scope>(Stripe(ctx, team, call << WARPRAIL_SIGNATURE_CALL_SHIFT));
}

}  // namespace detail
}  // namespace warprail

#endif
