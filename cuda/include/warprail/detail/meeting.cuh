// The step that every collective is made of: a meeting of a team's members.
//
// In round k of a meeting each member sends a flag to the member 2^k above it, and waits for that
// of the one 2^k below. So after log n rounds each has heard from all, if only at second hand.
//  - A flag is two words, each tagged with the meeting's number, so nothing is ever reset and no
//    atomic is needed. It carries the sender's claim, and whether it has found a disagreement. If
//    any two members disagree, every member has heard so by the last round.
//  - Meetings alternate between two sets of flags and two scratch areas. A member can be in meeting
//    m + 2 only once all have entered m + 1, and so have done with what m brought them.
//  - Data may go ahead of a round's flag, into the receiver's scratch area.
//  - A member that closes before a meeting never sends its flags. One that finds this, or hears it,
//    revokes the meeting: its flags of the remaining rounds name the closed PE, so that the others
//    do not wait either. A member that closes after a meeting has sent them all, and is not missed.
#ifndef WARPRAIL_DETAIL_MEETING_CUH
#define WARPRAIL_DETAIL_MEETING_CUH

#include <warprail/detail/access.cuh>
#include <warprail/detail/check.cuh>
#include <warprail/detail/mailbox.cuh>
#include <warprail/detail/scope.cuh>
#include <warprail/shmem/order.cuh>

namespace warprail {

/// A team, as one member's kernels see it. Pass it by value. Team{} is no team.
using Team = warprail_team;

namespace detail {

WARPRAIL_INLINE warprail_team_state* state_of(const Context& ctx, const Team& team) {
  return reinterpret_cast<warprail_team_state*>(ctx.device_heap.base + team.offset);
}

WARPRAIL_INLINE bool is_member(const Context& ctx, const Team& team) {
  return team.size > 0 && team.pe == ctx.my_pe;
}

/// A member's rank in the job.
WARPRAIL_INLINE int pe_of(const Context& ctx, const Team& team, unsigned member) {
  if (WARPRAIL_MOSTLY(team.stride != 0)) return team.start + static_cast<int>(member) * team.stride;
  return static_cast<int>(read<kFar, 2>(number(state_of(ctx, team)->members + member)).low);
}

/// What a meeting without data sends ahead of its flags.
struct NoData {
  WARPRAIL_INLINE bool operator()(unsigned, unsigned) const { return false; }
};

/// One group's part in one collective. Its first thread leads: it alone sends and awaits flags,
/// while the others rest at the group's barrier. Every bool result is the same in all threads, and
/// after a false one only result() may be called.
template <class Scope>
class Meetings {
 public:
  WARPRAIL_INLINE Meetings(const Context& ctx, const Team& team) : ctx_(ctx), team_(team) {}

  WARPRAIL_INLINE unsigned me() const { return static_cast<unsigned>(team_.rank); }
  WARPRAIL_INLINE unsigned size() const { return static_cast<unsigned>(team_.size); }
  WARPRAIL_INLINE unsigned above(unsigned by) const { return wrap(me() + by); }
  WARPRAIL_INLINE unsigned below(unsigned by) const { return wrap(me() + size() - by); }

  /// Releases the group's writes, with a quiet if asked. A failure here leaves the team whole,
  /// unless a member has closed: no meeting can then succeed, and the others must hear of that.
  WARPRAIL_INLINE bool enter(bool quiet) {
    if (WARPRAIL_RARELY(is_stale(ring()) || !is_member(ctx_, team_))) return end(refusal());
    Scope::any(false);
    const warprail_slot state =
        load_slot(reinterpret_cast<warprail_slot*>(&state_of(ctx_, team_)->serial));
    if (leads()) status_ = quiet ? shmem_quiet(ctx_) : release();
    held_ = static_cast<unsigned>(state.value >> 8);
    if (WARPRAIL_RARELY(!sound())) {
      const bool whole = state.header == team_.serial && status_of(state.value) == WARPRAIL_OK;
      const bool revokes = leads() && whole && status_ == WARPRAIL_PEER_LOST && first_closed() >= 0;
      if (!Scope::any(revokes)) return end(status_);
      ++held_;
      return interrupted(0);
    }
    if (WARPRAIL_RARELY(state.header != team_.serial)) return end(refusal());
    if (WARPRAIL_RARELY(status_of(state.value) != WARPRAIL_OK)) {
      return end(fail(ring(), status_of(state.value), WARPRAIL_IN_BROKEN_TEAM));
    }
    return true;
  }

  /// Says what was called. `places` stands for the addresses that all members must give alike.
  WARPRAIL_INLINE void claim(u64 what, u64 places = 0) {
    claim_ = what;
    places_ = static_cast<unsigned>(((places ^ places >> 29) * 0xbf58476d1ce4e5b9) >> 33);
  }

  /// Makes the next meeting fail on every member, for a reason from abi.h. The first is kept.
  WARPRAIL_INLINE void object(bool condition, int why) {
    if (WARPRAIL_RARELY(condition && why_ == 0)) why_ = why;
  }

  WARPRAIL_INLINE bool objects() const { return why_ != 0; }

  /// Holds a meeting, whose first flag needs no fence if `released`. Before each round's flag, all
  /// threads call send(round, member), which says whether it has posted words to that member.
  template <class Send = NoData>
  WARPRAIL_INLINE bool meet(bool released, Send send = {}) {
    ++held_;
    if (leads()) store(&state_of(ctx_, team_)->progress, static_cast<u64>(held_) << 8);
    // What a member sends must not depend on what only its leader has heard.
    const bool sends = !objects();
    WARPRAIL_ROLLED
    for (unsigned round = 0; 1u << round < size(); ++round) {
      const unsigned to = above(1u << round);
      const bool data = sends && send(round, to);
      if (data && !sound()) return interrupted(round);
      if (leads()) {
        raise_flag(round, pe_of(ctx_, team_, to), data, released && round == 0 && !data);
        if (status_ == WARPRAIL_OK) await_flag(round);
      }
      if (WARPRAIL_RARELY(!sound())) return interrupted(round + 1);
    }
    if (WARPRAIL_MOSTLY(!Scope::any(objects()))) return true;
    if (leads()) {
      fail(ring(), WARPRAIL_MISMATCH, WARPRAIL_IN_MISMATCH,
           pe_of(ctx_, team_, below(other_distance_)), claim_, static_cast<u64>(why_), other_);
    }
    Scope::any(false);
    return end(WARPRAIL_MISMATCH);
  }

  /// The call's status. It is also the barrier after which the group may use the destination.
  WARPRAIL_INLINE Status result() const {
    Scope::any(false);
    return status_;
  }

 protected:
  static WARPRAIL_INLINE bool leads() { return Scope::rank() == 0; }

  WARPRAIL_INLINE const Ring& ring() const { return ctx_.ring; }

  /// The scratch area of the latest meeting, or with `ahead` 1 of the next.
  WARPRAIL_INLINE Address scratch(unsigned ahead = 0) const {
    return (team_.offset + sizeof(warprail_team_state) + (held_ + ahead) % 2 * team_.scratch) |
           kDeviceBit;
  }

  /// A barrier of the group, which gives all of it the worst of its threads' statuses.
  WARPRAIL_INLINE bool sound() { return (status_ = agree<Scope>(status_)) == WARPRAIL_OK; }

  /// Breaks the team, whose members may now be in different meetings.
  WARPRAIL_INLINE bool interrupted() {
    if (leads()) store(&state_of(ctx_, team_)->progress, static_cast<u64>(status_));
    return end(status_);
  }

  const Context& ctx_;
  const Team& team_;
  Status status_ = WARPRAIL_OK;

 private:
  // Under its tag, a flag's first word has the objection, 23 bits of the places and the claim's
  // top 24 bits. The second has the other 8 bits of the places, and the claim's length.
  static constexpr u64 kObjection = 1ull << 47, kLength = (1ull << 40) - 1;

  WARPRAIL_INLINE unsigned wrap(unsigned i) const { return i >= size() ? i - size() : i; }

  WARPRAIL_INLINE bool end(Status status) {
    status_ = status;
    return false;
  }

  /// Breaks the team in a meeting, of whose rounds this member has finished `sent`.
  WARPRAIL_INLINE bool interrupted(unsigned sent) {
    if (leads() && status_ == WARPRAIL_PEER_LOST) revoke(sent);
    return interrupted();
  }

  /// The PE of the member that closed first, or -1 if none has.
  WARPRAIL_INLINE int first_closed() const {
    int found = -1;
    unsigned least_order = ~0u;
    WARPRAIL_ROLLED
    for (unsigned member = 0; member < size(); ++member) {
      const int pe = pe_of(ctx_, team_, member);
      const unsigned order = static_cast<unsigned>(closing_order(ring(), pe)) - 1;
      if (order < least_order) found = pe, least_order = order;
    }
    return found;
  }

  /// Reports the member that has closed, and tells the members that await this one's flags from
  /// that round on. A PE that has died needs neither, since that ends the waits of every PE.
  WARPRAIL_INLINE void revoke(unsigned round) {
    const int closed =
        is_revocation(other_)
            ? static_cast<int>(other_ >> WARPRAIL_CLAIM_ROOT_SHIFT) & (WARPRAIL_MAX_PES - 1)
            : first_closed();
    if (closed < 0) return;
    fail(ring(), WARPRAIL_PEER_LOST, WARPRAIL_IN_COLLECTIVE, closed, claim_);
    claim_ = u64{WARPRAIL_CALL_REVOKE} << WARPRAIL_CLAIM_CALL_SHIFT |
             static_cast<u64>(closed) << WARPRAIL_CLAIM_ROOT_SHIFT;
    WARPRAIL_ROLLED
    for (; 1u << round < size(); ++round) {
      const int pe = pe_of(ctx_, team_, above(1u << round));
      if (pe == closed || closing_order(ring(), pe) != 0) continue;
      const Peer peer(ring(), pe);
      const Address to = cell_address(round);
      const auto half = [&](unsigned i) {
        return store_command<8>(pe, to + 8 * i, i == 0 ? flag().header : flag().value);
      };
      if (peer.mapped()) {
        write<kFar, 16>(peer.at(to), {flag().header, flag().value});
      } else {
        push_each<2, true>(ring(), 2, half, nullptr);
      }
    }
  }

  static WARPRAIL_INLINE bool is_revocation(u64 claim) {
    return claim >> WARPRAIL_CLAIM_CALL_SHIFT == WARPRAIL_CALL_REVOKE;
  }

  /// A system fence, which gives the sticky error as a quiet would.
  WARPRAIL_INLINE Status release() const {
    const Standing standing = fence_and_look(ring());
    const bool fresh = !beyond(standing.now, standing.copied + kAlarmCopyLife);
    if (WARPRAIL_MOSTLY(fresh & standing.clear())) return WARPRAIL_OK;
    return sticky_lately(ring(), standing.now);
  }

  WARPRAIL_INLINE Status refusal() const {
    return fail(ring(), WARPRAIL_OUT_OF_RANGE, WARPRAIL_IN_TEAM_CHECK);
  }

  /// The serial keeps a late flag of a broken team from passing for one of its slot's next team.
  WARPRAIL_INLINE warprail_slot flag() const {
    const u64 tag = (0x8000 | (held_ + team_.serial * 0x4f1b)) << 48, places = places_;
    return {tag | places >> 8 << 24 | claim_ >> 40,
            tag | (places & 255) << 40 | (claim_ & kLength)};
  }

  WARPRAIL_INLINE warprail_slot* cell(unsigned round) const {
    return state_of(ctx_, team_)->messages[held_ % 2][round];
  }

  WARPRAIL_INLINE Address cell_address(unsigned round) const {
    return (number(cell(round)) - ctx_.device_heap.base) | kDeviceBit;
  }

  WARPRAIL_INLINE void raise_flag(unsigned round, int pe, bool data, bool released) {
    const Peer peer(ring(), pe);
    const Address to = cell_address(round);
    const u64 first = flag().header | (objects() ? kObjection : 0), second = flag().value;
    // These pair with the receiver's acquire of the first word.
    if (!released && peer.on_this_gpu(to)) fence_device();
    if (!released && !peer.on_this_gpu(to)) fence();
    if (WARPRAIL_MOSTLY(peer.mapped())) return write<kFar, 16>(peer.at(to), {first, second});
    const Command last = data ? signal_command(pe, to, first, false, WARPRAIL_AFTER_TO_DEVICE)
                              : store_command<8>(pe, to, first);
    const Command both[] = {store_command<8>(pe, to + 8, second), last};
    status_ = enqueue(ring(), both);
  }

  WARPRAIL_INLINE void await_flag(unsigned round) {
    const warprail_slot *at = cell(round), mine = flag();
    const bool listens = !reaches_all(ring());
    const int from = pe_of(ctx_, team_, below(1u << round));
    Patience patience(ring().timeout_ns);
    Listener listener;
    u64 first, second;
    for (bool last_look = false;;) {
      second = load(&at->value) ^ mine.value;
      first = load_acquire(&at->header) ^ mine.header;
      if ((first | second) >> 48 == 0) break;
      status_ = last_look ? WARPRAIL_PEER_LOST : patience.check(ring());
      if (status_ != WARPRAIL_OK) break;
      if (WARPRAIL_RARELY(patience.lasted(kClosureCheckNs))) last_look = has_closed(ring(), from);
      patience.attend(ring(), WARPRAIL_IN_COLLECTIVE, from, claim_, size());
      patience.rest(500);
      if (WARPRAIL_RARELY(listens)) listener.poll(ctx_);
    }
    listener.leave(ctx_);
    if (WARPRAIL_MOSTLY((first | second) == 0)) return;
    const u64 other = claim_ ^ (first << 40 | (second & kLength));
    if (status_ != WARPRAIL_OK) {
      if (!patience.expired()) return;
      fail(ring(), WARPRAIL_TIMEOUT, WARPRAIL_IN_COLLECTIVE, from, claim_);
    } else if (is_revocation(other)) {
      other_ = other;
      status_ = WARPRAIL_PEER_LOST;
    } else if (why_ <= WARPRAIL_WHY_HEARSAY) {
      other_ = other;
      other_distance_ = 1u << round;
      why_ = other_ != claim_            ? WARPRAIL_WHY_CLAIM
             : (first & kObjection) != 0 ? WARPRAIL_WHY_HEARSAY
                                         : WARPRAIL_WHY_PLACES;
    }
  }

  u64 claim_ = 0, other_ = 0;
  unsigned places_ = 0, held_ = 0, other_distance_ = 0;
  int why_ = 0;
};

/// A block's leader meets the others alone, which spares the block most of its barriers. A warp is
/// quicker together.
template <class Scope>
WARPRAIL_INLINE Status barrier(const Context& ctx, const Team& team, u64 call) {
  if constexpr (kIsBlock<Scope>) {
    Scope::any(false);
    const Status status = Scope::rank() == 0 ? barrier<Thread>(ctx, team, call) : WARPRAIL_OK;
    return agree<Scope>(status);
  } else {
    Meetings<Scope> meetings(ctx, team);
    meetings.claim(call << WARPRAIL_CLAIM_CALL_SHIFT);
    if (meetings.enter(call == WARPRAIL_CALL_BARRIER)) meetings.meet(true);
    return meetings.result();
  }
}

}  // namespace detail
}  // namespace warprail

#endif
