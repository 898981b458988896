// The sync round, of which every collective is made: a dissemination barrier of a team's members,
// which also checks that they all make the same call.
//
// In step k of a round each member sends a sync message to the member 2^k above it, and waits for
// that of the one 2^k below. So after log n steps each has heard from all, directly or not.
//  - A message is two words, each tagged with the round's number, so nothing is ever reset and no
//    atomic is needed. It carries the sender's call signature, and whether the sender rejects the
//    call. If any two members disagree, every member has heard so by the last step.
//  - Rounds alternate between two sets of message slots, and between the two halves of the team's
//    scratch memory. A member can be in round r + 2 only once all have entered r + 1, and so have
//    finished reading what r brought them.
//  - Eager data may go ahead of a step's message, into the receiver's scratch memory.
//  - A member that closes before a round never sends its messages. One that finds this, or hears
//    it, revokes the round: its messages of the remaining steps name the closed PE, so that the
//    others do not wait either. A member that closes after a round has sent them all, and holds up
//    no one.
#ifndef WARPRAIL_DETAIL_SYNC_CUH
#define WARPRAIL_DETAIL_SYNC_CUH

#include <warprail/detail/access.cuh>
#include <warprail/detail/check.cuh>
#include <warprail/detail/inline_delivery.cuh>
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
  return static_cast<int>(read<kHeapSide, 2>(to_u64(state_of(ctx, team)->members + member)).low);
}

/// The `send` of a sync round that carries no eager data.
struct NoData {
  WARPRAIL_INLINE bool operator()(unsigned, unsigned) const { return false; }
};

/// The sync rounds of one collective call, on one member. The group's first thread leads: it alone
/// sends and awaits messages, while the others wait at the group's barrier. Every bool result is
/// the same in all threads, and after a false one only result() may be called.
template <class Scope>
class TeamSync {
 public:
  WARPRAIL_INLINE TeamSync(const Context& ctx, const Team& team) : ctx_(ctx), team_(team) {}

  WARPRAIL_INLINE unsigned me() const { return static_cast<unsigned>(team_.rank); }
  WARPRAIL_INLINE unsigned size() const { return static_cast<unsigned>(team_.size); }
  /// The members that many ranks above and below this one, around the team.
  WARPRAIL_INLINE unsigned above(unsigned by) const { return wrap(me() + by); }
  WARPRAIL_INLINE unsigned below(unsigned by) const { return wrap(me() + size() - by); }

  /// Begins the call: checks the team, and releases the group's writes, with a quiet if asked. A
  /// failure here leaves the team usable, unless a member has closed: no round can then succeed,
  /// and the others must hear of that.
  WARPRAIL_INLINE bool enter(bool quiet) {
    if (WARPRAIL_RARELY(is_stale(ring()) || !is_member(ctx_, team_))) return end(refuse_team());
    Scope::any(false);
    const warprail_slot state =
        load_slot(reinterpret_cast<warprail_slot*>(&state_of(ctx_, team_)->serial));
    if (leads()) status_ = quiet ? shmem_quiet(ctx_) : release();
    round_ = static_cast<unsigned>(state.value >> 8);
    if (WARPRAIL_RARELY(!all_ok())) {
      const bool intact = state.header == team_.serial && status_of(state.value) == WARPRAIL_OK;
      const bool revokes =
          leads() && intact && status_ == WARPRAIL_PEER_LOST && first_closed() >= 0;
      if (!Scope::any(revokes)) return end(status_);
      ++round_;
      return break_team(0);
    }
    if (WARPRAIL_RARELY(state.header != team_.serial)) return end(refuse_team());
    if (WARPRAIL_RARELY(status_of(state.value) != WARPRAIL_OK)) {
      return end(fail(ring(), status_of(state.value), WARPRAIL_IN_BROKEN_TEAM));
    }
    return true;
  }

  /// Sets what the next rounds compare between members: the call signature, and a number made from
  /// the addresses that all must give alike.
  WARPRAIL_INLINE void set_signature(u64 signature, u64 addresses = 0) {
    signature_ = signature;
    address_hash_ =
        static_cast<unsigned>(((addresses ^ addresses >> 29) * 0xbf58476d1ce4e5b9) >> 33);
  }

  /// If the condition holds, makes the next round fail on every member. The reason is a
  /// WARPRAIL_REJECT_* value, and the first is kept.
  WARPRAIL_INLINE void reject_if(bool condition, int reason) {
    if (WARPRAIL_RARELY(condition && reason_ == 0)) reason_ = reason;
  }

  WARPRAIL_INLINE bool rejects() const { return reason_ != 0; }

  /// Runs one sync round, whose first message needs no fence if `released`. Before each step's
  /// message, all threads call send(step, member), which says whether it has posted words to that
  /// member.
  template <class Send = NoData>
  WARPRAIL_INLINE bool run_round(bool released, Send send = {}) {
    ++round_;
    if (leads()) store(&state_of(ctx_, team_)->progress, static_cast<u64>(round_) << 8);
    // What a member sends must not depend on what only its leader has heard.
    const bool sends = !rejects();
    WARPRAIL_ROLLED
    for (unsigned step = 0; 1u << step < size(); ++step) {
      const unsigned to = above(1u << step);
      const bool data = sends && send(step, to);
      if (data && !all_ok()) return break_team(step);
      if (leads()) {
        send_message(step, pe_of(ctx_, team_, to), data, released && step == 0 && !data);
        if (status_ == WARPRAIL_OK) await_message(step);
      }
      if (WARPRAIL_RARELY(!all_ok())) return break_team(step + 1);
    }
    if (WARPRAIL_MOSTLY(!Scope::any(rejects()))) return true;
    if (leads()) {
      fail(ring(), WARPRAIL_MISMATCH, WARPRAIL_IN_MISMATCH,
           pe_of(ctx_, team_, below(other_distance_)), signature_, static_cast<u64>(reason_),
           other_signature_);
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

  /// The half of the team's scratch memory that belongs to the latest round, or with `ahead` 1 to
  /// the next.
  WARPRAIL_INLINE Address scratch(unsigned ahead = 0) const {
    return (team_.offset + sizeof(warprail_team_state) + (round_ + ahead) % 2 * team_.scratch) |
           kDeviceBit;
  }

  /// A barrier of the group, which gives each thread the most severe of their statuses, and tells
  /// whether that is WARPRAIL_OK.
  WARPRAIL_INLINE bool all_ok() { return (status_ = group_status<Scope>(status_)) == WARPRAIL_OK; }

  /// Marks the team as broken, since its members may now be in different rounds. Gives false.
  WARPRAIL_INLINE bool break_team() {
    if (leads()) store(&state_of(ctx_, team_)->progress, static_cast<u64>(status_));
    return end(status_);
  }

  const Context& ctx_;
  const Team& team_;
  Status status_ = WARPRAIL_OK;

 private:
  // Under its 16-bit tag, a message's first word has kRejected, 23 bits of the address hash and the
  // signature's top 24 bits. The second has the hash's other 8 bits, and the signature's length.
  static constexpr u64 kRejected = 1ull << 47, kLength = (1ull << 40) - 1;

  WARPRAIL_INLINE unsigned wrap(unsigned i) const { return i >= size() ? i - size() : i; }

  WARPRAIL_INLINE bool end(Status status) {
    status_ = status;
    return false;
  }

  /// Breaks the team during a round, of whose steps this member has finished `sent`.
  WARPRAIL_INLINE bool break_team(unsigned sent) {
    if (leads() && status_ == WARPRAIL_PEER_LOST) revoke(sent);
    return break_team();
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

  /// Reports the member that has closed, and sends a revocation in place of this member's messages
  /// from that step on. A PE that has died needs neither, since its loss ends the waits of every
  /// PE.
  WARPRAIL_INLINE void revoke(unsigned step) {
    const int closed = is_revocation(other_signature_)
                           ? static_cast<int>(other_signature_ >> WARPRAIL_SIGNATURE_ROOT_SHIFT) &
                                 (WARPRAIL_MAX_PES - 1)
                           : first_closed();
    if (closed < 0) return;
    fail(ring(), WARPRAIL_PEER_LOST, WARPRAIL_IN_COLLECTIVE, closed, signature_);
    signature_ = u64{WARPRAIL_CALL_REVOKE} << WARPRAIL_SIGNATURE_CALL_SHIFT |
                 static_cast<u64>(closed) << WARPRAIL_SIGNATURE_ROOT_SHIFT;
    WARPRAIL_ROLLED
    for (; 1u << step < size(); ++step) {
      const int pe = pe_of(ctx_, team_, above(1u << step));
      if (pe == closed || closing_order(ring(), pe) != 0) continue;
      const Peer peer(ring(), pe);
      const Address to = inbound_address(step);
      const auto half = [&](unsigned i) {
        return store_command<8>(pe, to + 8 * i, i == 0 ? message().header : message().value);
      };
      if (peer.mapped()) {
        write<kHeapSide, 16>(peer.at(to), {message().header, message().value});
      } else {
        push_each<2, true>(ring(), 2, half, nullptr);
      }
    }
  }

  static WARPRAIL_INLINE bool is_revocation(u64 signature) {
    return signature >> WARPRAIL_SIGNATURE_CALL_SHIFT == WARPRAIL_CALL_REVOKE;
  }

  /// A system fence, which gives the sticky error as a quiet would.
  WARPRAIL_INLINE Status release() const {
    const OrderState state = fence_and_load(ring());
    const bool fresh = !beyond(state.now, state.copied + kErrorCopyNs);
    if (WARPRAIL_MOSTLY(fresh & state.ok())) return WARPRAIL_OK;
    return cached_sticky_error(ring(), state.now);
  }

  WARPRAIL_INLINE Status refuse_team() const {
    return fail(ring(), WARPRAIL_OUT_OF_RANGE, WARPRAIL_IN_TEAM_CHECK);
  }

  /// This member's message in the present round. The team's serial is part of the tag, so that a
  /// late message of a broken team cannot pass for one of the next team that uses the same state.
  WARPRAIL_INLINE warprail_slot message() const {
    const u64 tag = (0x8000 | (round_ + team_.serial * 0x4f1b)) << 48, hash = address_hash_;
    return {tag | hash >> 8 << 24 | signature_ >> 40,
            tag | (hash & 255) << 40 | (signature_ & kLength)};
  }

  /// Where the message of that step of the present round arrives.
  WARPRAIL_INLINE warprail_slot* inbound(unsigned step) const {
    return state_of(ctx_, team_)->messages[round_ % 2][step];
  }

  WARPRAIL_INLINE Address inbound_address(unsigned step) const {
    return in_device_heap(ctx_, inbound(step));
  }

  /// Sends a step's message to a PE. With `data` it follows the words that were posted to that PE.
  WARPRAIL_INLINE void send_message(unsigned step, int pe, bool data, bool released) {
    const Peer peer(ring(), pe);
    const Address to = inbound_address(step);
    const u64 first = message().header | (rejects() ? kRejected : 0), second = message().value;
    // These pair with the receiver's acquire of the first word.
    if (!released && peer.on_this_gpu(to)) fence_device();
    if (!released && !peer.on_this_gpu(to)) fence();
    if (WARPRAIL_MOSTLY(peer.mapped())) return write<kHeapSide, 16>(peer.at(to), {first, second});
    const Command last = data ? signal_command(pe, to, first, false, WARPRAIL_AFTER_TO_DEVICE)
                              : store_command<8>(pe, to, first);
    const Command both[] = {store_command<8>(pe, to + 8, second), last};
    status_ = enqueue(ring(), both);
  }

  /// Waits for a step's message, and notes if it rejects the call, differs or revokes the round.
  WARPRAIL_INLINE void await_message(unsigned step) {
    const warprail_slot *at = inbound(step), mine = message();
    const bool receives = !all_mapped(ring());
    const int from = pe_of(ctx_, team_, below(1u << step));
    Deadline deadline(ring().timeout_ns);
    InlineReceiver receiver;
    u64 first, second;
    for (bool sender_closed = false;;) {
      second = load(&at->value) ^ mine.value;
      first = load_acquire(&at->header) ^ mine.header;
      if ((first | second) >> 48 == 0) break;
      status_ = sender_closed ? WARPRAIL_PEER_LOST : deadline.check(ring());
      if (status_ != WARPRAIL_OK) break;
      if (WARPRAIL_RARELY(deadline.lasted(kClosedCheckNs)))
        sender_closed = has_closed(ring(), from);
      deadline.enter_dump(ring(), WARPRAIL_IN_COLLECTIVE, from, signature_, size());
      deadline.back_off(500);
      if (WARPRAIL_RARELY(receives)) receiver.poll(ctx_);
    }
    receiver.leave(ctx_);
    if (WARPRAIL_MOSTLY((first | second) == 0)) return;
    const u64 other = signature_ ^ (first << 40 | (second & kLength));
    if (status_ != WARPRAIL_OK) {
      if (!deadline.expired()) return;
      fail(ring(), WARPRAIL_TIMEOUT, WARPRAIL_IN_COLLECTIVE, from, signature_);
    } else if (is_revocation(other)) {
      other_signature_ = other;
      status_ = WARPRAIL_PEER_LOST;
    } else if (reason_ <= WARPRAIL_REJECT_REMOTE) {
      other_signature_ = other;
      other_distance_ = 1u << step;
      reason_ = other_signature_ != signature_ ? WARPRAIL_REJECT_SIGNATURE
                : (first & kRejected) != 0     ? WARPRAIL_REJECT_REMOTE
                                               : WARPRAIL_REJECT_ADDRESSES;
    }
  }

  u64 signature_ = 0;
  u64 other_signature_ = 0;  // of a member that disagrees, or a revocation
  unsigned address_hash_ = 0;
  unsigned round_ = 0;           // the number of the team's latest sync round
  unsigned other_distance_ = 0;  // how far below this member the one that disagrees is
  int reason_ = 0;               // a WARPRAIL_REJECT_* value, or 0
};

/// A barrier or a sync. A block's first thread runs the round alone, which spares the block most of
/// its __syncthreads. A warp is quicker together.
template <class Scope>
WARPRAIL_INLINE Status barrier(const Context& ctx, const Team& team, u64 call) {
  if constexpr (kIsBlock<Scope>) {
    Scope::any(false);
    const Status status = Scope::rank() == 0 ? barrier<Thread>(ctx, team, call) : WARPRAIL_OK;
    return group_status<Scope>(status);
  } else {
    TeamSync<Scope> sync(ctx, team);
    sync.set_signature(call << WARPRAIL_SIGNATURE_CALL_SHIFT);
    if (sync.enter(call == WARPRAIL_CALL_BARRIER)) sync.run_round(true);
    return sync.result();
  }
}

}  // namespace detail
}  // namespace warprail

#endif
