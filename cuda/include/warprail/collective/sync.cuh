// The sync round with which every collective starts: a barrier of a team's members, which also
// checks that they all make the same call.
//
// In step k each member sends a sync message to the members j * 16^k above it, for j from 1 to 15,
// and waits for those of the members as far below. So up to 16 members need one trip.
//  - Each word of a message is tagged with the round's number, so nothing is ever reset and no
//    atomic is needed. A message carries the sender's call signature, and whether the sender
//    rejects the call. If any two members disagree, every member has heard so by the last step.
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
#include <warprail/detail/stream_error.cuh>
#include <warprail/shmem/order.cuh>

namespace warprail {
namespace detail {

struct NoExtras {
  WARPRAIL_INLINE Extras operator()(unsigned) const { return {}; }
};

/// One stripe of one member's call, up to the end of its sync round. Unless it says otherwise, a
/// bool result is the same in all threads of the group, and after a false one only finish() may be
/// called.
///
/// With kSimple the team has one P2P domain and its rounds have one step, and the code for any
/// other is left out.
template <class Scope, bool kSimple, bool kApart = true>
class SyncRound : public BasicStripe<kApart> {
  using Base = BasicStripe<kApart>;

 public:
  using Base::above, Base::below, Base::me, Base::member, Base::ring, Base::size, Base::state;
  using Base::Base, Base::phase, Base::caller, Base::ctx, Base::round, Base::signature;
  using Base::status, Base::team;

  WARPRAIL_INLINE explicit SyncRound(const Base& stripe) : Base(stripe) {}

  static WARPRAIL_INLINE bool leads() { return Scope::rank() == 0; }

  /// Begins the call: checks the team, and that no error sticks to the PE. It is a barrier of the
  /// group. `released` is the status of the leader's fence or quiet, if the call has made one.
  WARPRAIL_INLINE bool enter(Status released = WARPRAIL_OK, bool checks_errors = true) {
    if (WARPRAIL_RARELY(!this->is_by_library() && !this->is_own())) {
      status = this->refuse_team();
      return false;
    }
    const warprail_slot standing = load_slot(standing_words());
    round = load(&state()->rounds[caller.stripe]) + 1;
    status = released;
    if (leads() && checks_errors && caller.ticket == 0) status = pending_error();
    const bool sound = is_sound(standing);
    if (WARPRAIL_RARELY(Scope::any(status != WARPRAIL_OK || !sound))) {
      if (sound) phase = Base::kNotBegun;
      status = group_status<Scope>(status);
      if (status == WARPRAIL_OK && !sound) status = this->decline(standing);
      return false;
    }
    phase = Base::kBegun;
    if (WARPRAIL_RARELY(must_sweep()) && caller.stripe == 0) {
      this->sweep_packets(share_of<Scope>());
      Scope::any(false);
    }
    return true;
  }

  /// enter() as one of the library's kernels begins, where it has nothing to report, ask or sweep.
  /// It gives this thread's finding, and is no barrier. If any thread gives false, the group must
  /// enter().
  WARPRAIL_INLINE bool may_enter_quickly() {
    const warprail_slot standing = load_cached(standing_words());
    round = load_cached(&state()->rounds[caller.stripe]) + 1;
    const bool no_error = begins_with_error_lease(ring()) | (caller.ticket != 0);
    phase = Base::kBegun;
    return is_sound(standing) & no_error & !must_sweep();
  }

  /// Goes on with a call whose quick attempt has sent the messages of that round.
  WARPRAIL_INLINE void resume(u64 its_round) {
    this->steps_sent = 1;
    round = its_round;
    phase = Base::kBegun;
  }

  /// Sends the messages of a step. extras(member) gives what goes with the message to that member,
  /// and is only asked in a team of one step.
  template <class MakeExtras = NoExtras>
  WARPRAIL_INLINE void send_step(unsigned step, bool rejects, MakeExtras extras = {}) {
    WARPRAIL_ROLLED
    for (unsigned j = first_message(); j < fan(step) && caller.stripe == 0; j += Scope::size()) {
      if (!kApart) derive_anew(round), derive_anew(step);
      const unsigned to = above(j * this->distance_of(step));
      this->template send<kSimple>(step, j, to, this->message(rejects),
                                   has_one_step() ? extras(to) : Extras{});
    }
  }

  /// Runs the round.
  WARPRAIL_INLINE bool run(int rejection) { return run_steps<false, false>(rejection); }

  /// Runs a round whose first step has been sent. With kPlaces, the places that mapped members tell
  /// are awaited too.
  template <bool kPlaces = false>
  WARPRAIL_INLINE bool run_rest(int rejection) {
    return run_steps<true, kPlaces>(rejection);
  }

  /// Polls for a short while for this thread's messages of a simple team's round, which has been
  /// sent. Gives whether they have come, and agree with this member's. If they have in all threads,
  /// the round has ended. Otherwise run_rest() waits, or says what is wrong.
  WARPRAIL_INLINE bool hears_agreement() const {
    WARPRAIL_ROLLED
    for (unsigned j = first_message(); j < size(); j += Scope::size()) {
      warprail_sync_message theirs;
      if (!hears_agreement<false>(j, theirs)) return false;
    }
    return true;
  }

  /// The same for the one message of the member j ranks below, which it gives as `theirs`.
  template <bool kPlaces>
  WARPRAIL_INLINE bool hears_agreement(unsigned j, warprail_sync_message& theirs) const {
    const warprail_slot mine = this->message(false);
    const warprail_sync_message* box = this->mailbox(true, 0, j);
    return poll_briefly([&] { return missing_word<kPlaces>(box, true, theirs) == nullptr; }) &&
           theirs.call.header == mine.header && theirs.call.value == mine.value;
  }

  /// Counts a call that has begun. It is all that finish() does for one that has succeeded, apart
  /// from the barrier.
  WARPRAIL_INLINE void count_call() const {
    if (first_message() == 1) store(&state()->rounds[caller.stripe], round);
    // Stripe 0 keeps count for the stripes that this call does not have.
    WARPRAIL_ROLLED
    for (unsigned i = caller.stripes + Scope::rank(); i < counted_stripes(); i += Scope::size()) {
      store(&state()->rounds[i], round);
    }
  }

  /// Ends the call, and gives its status. It is also the barrier after which the group may use the
  /// destination.
  WARPRAIL_INLINE Status finish() {
    if (phase == Base::kBegun) count_call();
    status = group_status<Scope>(status);
    const bool out_of_step = status != WARPRAIL_OK && (status != WARPRAIL_MISMATCH || !heard_all_);
    if (WARPRAIL_RARELY(out_of_step)) {
      if (leads() && phase != Base::kNoTeam) this->give_up();
      Scope::any(false);
    }
    return status;
  }

 private:
  /// A packet's flag has 31 bits of its round, so none may be left lying for that many rounds.
  static constexpr u64 kRoundsBetweenSweeps = 1 << 30;

  /// Which message spoils the call, and why. It fits one register.
  struct Dissent {
    int reason : 8;  // a WARPRAIL_REJECT_* value, or 0
    unsigned step : 8, j : 16;
  };

  /// The team's serial and `broken`.
  WARPRAIL_INLINE const warprail_slot* standing_words() const {
    return reinterpret_cast<warprail_slot*>(&state()->serial);
  }

  WARPRAIL_INLINE bool is_sound(warprail_slot standing) const {
    return (standing.header == team.serial) & (standing.value == WARPRAIL_OK);
  }

  WARPRAIL_INLINE bool must_sweep() const { return (round + 2) % kRoundsBetweenSweeps < 2; }

  /// The first of a step's messages that this thread sends and receives. In a block they fall to
  /// the last threads, since the first have a short call's data.
  static WARPRAIL_INLINE unsigned first_message() {
    return kIsBlock<Scope> ? Scope::size() - Scope::rank() : 1 + Scope::rank();
  }

  WARPRAIL_INLINE unsigned fan(unsigned step) const {
    return kSimple ? size() : this->fan_of(step);
  }

  template <bool kFirstIsSent, bool kPlaces>
  WARPRAIL_INLINE bool run_steps(int rejection) {
    Dissent dissent{};
    bool rejects = rejection != 0;
    WARPRAIL_ROLLED
    for (unsigned step = 0; this->distance_of(step) < size();) {
      if (!kFirstIsSent || step != 0) send_step(step, rejects);
      WARPRAIL_ROLLED
      for (unsigned j = first_message(); j < fan(step) && status == WARPRAIL_OK;
           j += Scope::size()) {
        if (!kApart) derive_anew(round), derive_anew(step);
        receive<kPlaces>(step, j, below(j * this->distance_of(step)), dissent);
      }
      this->steps_sent = static_cast<unsigned char>(++step);
      if (WARPRAIL_RARELY(Scope::any(status != WARPRAIL_OK || dissent.reason != 0))) {
        rejects = true;
        if (Scope::any(status != WARPRAIL_OK)) return false;
      }
      if (kSimple) break;
    }
    if (WARPRAIL_MOSTLY(!rejects)) return true;
    if (rejection != 0) dissent = {leads() ? rejection : 0, 0, 0};
    // A member that has heard a difference itself has more to tell than that others have.
    const bool heard = Scope::any(dissent.reason > WARPRAIL_REJECT_REMOTE);
    if (is_last_to_dissent() && dissent.reason > (heard ? WARPRAIL_REJECT_REMOTE : 0)) {
      const unsigned from = below(dissent.j * this->distance_of(dissent.step));
      const warprail_slot* sent =
          &this->mailbox(member(from).mapped(), dissent.step, dissent.j)->call;
      this->report(WARPRAIL_MISMATCH, WARPRAIL_IN_MISMATCH, from, dissent.reason,
                   from == me() ? signature : signature_in(load_slot(sent)));
    }
    status = WARPRAIL_MISMATCH;
    heard_all_ = true;
    return false;
  }

  static WARPRAIL_INLINE u64 signature_in(warprail_slot message) {
    return message.header << 40 | (message.value & Base::kLowBits);
  }

  /// Every stripe finds a mismatch, and only the last reports it, so that the error keeps none from
  /// its round. It is a barrier of the group.
  WARPRAIL_INLINE bool is_last_to_dissent() const {
    if (caller.stripes == 1) return true;
    const bool last = leads() && fetch_add(&state()->dissenters, 1) + 1 == caller.stripes;
    if (last) store(&state()->dissenters, 0);
    return Scope::any(last);
  }

  WARPRAIL_INLINE bool has_one_step() const { return kSimple || size() <= WARPRAIL_SYNC_RADIX; }

  WARPRAIL_INLINE unsigned counted_stripes() const {
    return caller.stripe == 0 ? WARPRAIL_MAX_STRIPES : 0;
  }

  /// The error that sticks to the PE. It seldom needs to ask the host.
  WARPRAIL_INLINE Status pending_error() const {
    if (WARPRAIL_MOSTLY(has_error_lease(ring()))) return WARPRAIL_OK;
    const Ring* own = &ring();
    return inline_if<!kApart>([=] { return renew_error_lease(*own); });
  }

  /// Reads a mailbox. Gives null if `theirs` is then the present round's message, and otherwise a
  /// word that has yet to come.
  template <bool kPlaces>
  WARPRAIL_INLINE const u64* missing_word(const warprail_sync_message* box, bool mapped,
                                          warprail_sync_message& theirs) const {
    const warprail_slot mine = this->message(false);
    theirs.places = kPlaces && mapped ? load_slot(&box->places) : mine;
    theirs.call.value = load(&box->call.value);
    theirs.call.header = load_acquire(&box->call.header);
    const auto stale = [&](u64 word) { return ((word ^ mine.header) & Base::kTagBits) != 0; };
    return stale(theirs.call.header)     ? &box->call.header
           : stale(theirs.call.value)    ? &box->call.value
           : stale(theirs.places.header) ? &box->places.header
           : stale(theirs.places.value)  ? &box->places.value
                                         : nullptr;
  }

  /// Waits for a member's message, and notes if it rejects the call, differs or revokes the round.
  template <bool kPlaces>
  WARPRAIL_INLINE void receive(unsigned step, unsigned j, unsigned from, Dissent& dissent) {
    const bool mapped = kSimple || member(from).mapped();
    const warprail_sync_message* box = this->mailbox(mapped, step, j);
    const warprail_slot mine = this->message(false);
    warprail_sync_message got;
    const warprail_slot& theirs = got.call;
    const auto missing = [&] { return missing_word<kPlaces>(box, mapped, got); };
    if (!this->await(missing, Base::kTagBits, mine.header & Base::kTagBits, from, true)) return;
    if (WARPRAIL_MOSTLY(theirs.header == mine.header && theirs.value == mine.value)) return;

    const u64 other = signature_in(theirs);
    if (call_of(other) == WARPRAIL_CALL_REVOKE) {
      status = this->report(WARPRAIL_PEER_LOST, WARPRAIL_IN_COLLECTIVE, root_of(other));
    } else if (dissent.reason <= WARPRAIL_REJECT_REMOTE) {
      dissent.step = step;
      dissent.j = j;
      dissent.reason = other != signature                       ? WARPRAIL_REJECT_SIGNATURE
                       : (theirs.header & Base::kRejected) != 0 ? WARPRAIL_REJECT_REMOTE
                                                                : WARPRAIL_REJECT_VARIANT;
    }
  }

  bool heard_all_ = false;  // the round has ended in a mismatch, which leaves the members in step
};

/// Whether SyncRound's kSimple holds.
WARPRAIL_INLINE bool is_simple(const Team& team) {
  return team.domains == 1 && team.size <= WARPRAIL_SYNC_RADIX;
}

/// A barrier or a sync, inlined whole so that it suits a block of any size. A block's first warp
/// runs the round alone, which spares the block most of its __syncthreads.
template <class Scope>
WARPRAIL_INLINE Status barrier(const BasicStripe<false>& stripe, int rejection = 0) {
  Scope::any(false);
#ifdef __CUDACC__
  if constexpr (kIsBlock<Scope>) {
    return group_status<Scope>(Scope::rank() < 32 ? barrier<Warp>(stripe, rejection) : WARPRAIL_OK);
  } else
#endif
  {
    SyncRound<Scope, false, false> sync(stripe);
    const bool library = sync.is_by_library();
    // The host has made the quiet of its own call.
    bool quiet = call_of(sync.signature) == WARPRAIL_CALL_BARRIER && sync.caller.ticket == 0;
    Status released = WARPRAIL_OK;
    if (sync.leads() && sync.is_own()) {
      // The library's kernel follows whole kernels, whose stores a fence within the domain covers.
      const bool stores_only = library && !may_be_in_proxy(sync.ring());
      quiet &= !stores_only;
      if (stores_only) sync.release_to_domain();
      if (quiet) released = shmem_quiet(sync.ctx);
      if (!quiet && !stores_only) fence();
    }
    // A quiet has looked for errors, if not as a stream must.
    if (sync.enter(released, released == WARPRAIL_OK && (library || !quiet))) sync.run(rejection);
    return sync.finish();
  }
}

template <class Scope>
WARPRAIL_INLINE Status barrier(const Context& ctx, const Team& team, u64 call) {
  return barrier<Scope>({ctx, team, call << WARPRAIL_SIGNATURE_CALL_SHIFT});
}

}  // namespace detail
}  // namespace warprail

#endif
