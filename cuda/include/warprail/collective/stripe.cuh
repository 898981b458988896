// What one stripe of a collective call knows of its team, and how it sends a sync message, waits
// and fails. Nothing here is collective over the group's threads.
#ifndef WARPRAIL_COLLECTIVE_STRIPE_CUH
#define WARPRAIL_COLLECTIVE_STRIPE_CUH

#include <warprail/collective/team.cuh>

namespace warprail {
namespace detail {

/// Who makes a call; see warprail_collective_launch. The default is a program's own kernel.
struct Caller {
  unsigned char stripe = 0, stripes = 1, by = 0;
  u64 ticket = 0;
};

/// What a member tells one other member in a sync round, beside its call.
struct Extras {
  /// Places in the sender's device heap, for a mapped member; see direct.cuh. Each has 48 bits.
  warprail_slot places{};
  /// For any other member: a put that goes ahead of the message. These are addresses of the heaps.
  Address to = 0, from = 0;
  u64 bytes = 0;
};

/// Runs a function object without inlining it. What it has captured by value travels in registers.
template <class F>
WARPRAIL_CALLED auto call_apart(F f) {
  return f();
}

template <bool kInline, class F>
WARPRAIL_INLINE auto inline_if(F f) {
  if constexpr (kInline) {
    return f();
  } else {
    return call_apart(f);
  }
}

/// The short paths are inlined, and keep a stripe in registers. With kApart its slow paths are
/// called with a copy of it, which makes less code. Inlined, they take fewer registers.
template <bool kApart>
class BasicStripe : public TeamView {
 public:
  WARPRAIL_INLINE BasicStripe(const Context& its_ctx, const Team& its_team, u64 its_signature,
                              unsigned its_variant = 0, Caller its_caller = {})
      : TeamView{its_ctx, its_team},
        caller(its_caller),
        signature(its_signature),
        variant(static_cast<unsigned short>(its_variant)) {}

  Caller caller;
  u64 signature;
  u64 round = 0;
  Status status = WARPRAIL_OK;  // this thread's
  unsigned short variant;
  // The team is not one that can be used; it is; other members may have heard of the call.
  enum Phase : unsigned char { kNoTeam, kNotBegun, kBegun } phase = kNoTeam;
  unsigned char steps_sent = 0;  // of the sync round

  // Under its tag, a message's first word has kRejected, the variant and the signature's top 24
  // bits. The second has the signature's other bits.
  static constexpr u64 kTagBits = 0xffffull << 48, kRejected = 1ull << 47;
  static constexpr u64 kLowBits = (1ull << 40) - 1;

  WARPRAIL_INLINE bool is_by_library() const { return (caller.by & WARPRAIL_BY_LIBRARY) != 0; }

  /// This member's sync message in the present round. The team's serial is part of the tag, so that
  /// a late message of an earlier team in the same area cannot pass for one of this team.
  WARPRAIL_INLINE warprail_slot message(bool rejects) const {
    const u64 tag = (0x8000 | (round + team.serial * 0x4f1b)) << 48;
    return {tag | (rejects ? kRejected : 0) | u64{variant} << 24 | signature >> 40,
            tag | (signature & kLowBits)};
  }

  /// Where a message of the present round arrives, from a member that is mapped or is not.
  WARPRAIL_INLINE warprail_sync_message* mailbox(bool mapped, unsigned step, unsigned j) const {
    return &(mapped ? state()->mailboxes : host_state()->mailboxes)[round % 2][step][j];
  }

  /// One more than the number of messages that a member sends in a step.
  WARPRAIL_INLINE unsigned fan_of(unsigned step) const {
    const unsigned fan = (size() + distance_of(step) - 1) >> 4 * step;
    return fan < WARPRAIL_SYNC_RADIX ? fan : unsigned{WARPRAIL_SYNC_RADIX};
  }

  static WARPRAIL_INLINE unsigned distance_of(unsigned step) {
    static_assert(WARPRAIL_SYNC_RADIX == 1 << 4);
    return 1u << 4 * step;
  }

  template <bool kMapped>
  WARPRAIL_INLINE void send(unsigned step, unsigned j, unsigned to, warprail_slot words,
                            const Extras& extras) {
    const Member other = member(to);
    if (kMapped || other.mapped()) {
      const u64 box = view(other, to_u64(mailbox(true, step, j))), tag = words.header & kTagBits;
      write<kHeapSide, 16>(box + 16, {tag | extras.places.header, tag | extras.places.value});
      write<kHeapSide, 16>(box, {words.header, words.value});
    } else {
      const Address box = in_host_heap(mailbox(false, step, j));
      post(other.pe(), store_command<8>(other.pe(), box + 8, words.value), box, words.header,
           extras);
    }
  }

  /// Has the proxy carry out a command and the put of `extras`, and then set a word, on a PE. A
  /// call that has begun holds no result of a call that has failed since, so a halt need not stop
  /// it.
  WARPRAIL_INLINE void post(int pe, Command first, Address word, u64 value, const Extras& extras) {
    const Ring* own = &ring();
    const Address to = extras.to, from = extras.from;
    const u64 bytes = extras.bytes;
    const Status pushed = inline_if<!kApart>([=] {
      if (bytes != 0) release_writes();
      const auto make = [&](unsigned i) {
        const unsigned after = bytes == 0        ? 0
                               : to & kDeviceBit ? WARPRAIL_AFTER_TO_DEVICE
                                                 : WARPRAIL_AFTER_HOST_TO_HOST;
        return i == 0       ? first
               : i == 3     ? signal_command(pe, word, value, false, after)
               : bytes == 0 ? Command{}
               : i == 1     ? put_command(pe, to, bytes)
                            : source_command(from);
      };
      return push_each<4, true>(*own, 4, make, nullptr);
    });
    if (pushed != WARPRAIL_OK) status = pushed;
  }

  /// Polls until missing() gives null. Otherwise that gives a word, which the member `from` is to
  /// give `value` in the bits of `mask`. `opening` says that the member may not have begun the
  /// call. Gives false if the wait has failed.
  template <class Missing>
  WARPRAIL_INLINE bool await(Missing missing, u64 mask, u64 value, const unsigned& from,
                             bool opening) {
    constexpr unsigned kQuickPolls = kApart ? 64 : 0;
    WARPRAIL_ROLLED
    for (unsigned polls = 0;; ++polls) {
      const u64* word = missing();
      if (word == nullptr) return true;
      if (WARPRAIL_MOSTLY(polls + 1 <= kQuickPolls)) continue;
      status = await_slowly(word, mask, value, from, opening);
      if (status != WARPRAIL_OK) return false;
    }
  }

  WARPRAIL_INLINE Status await_slowly(const u64* word, u64 mask, u64 value, unsigned from,
                                      bool opening) const {
    return inline_if<!kApart>([=, *this]() -> Status {
      constexpr u64 kCancelCheckNs = 50000;
      const int pe = member(from).pe();
      Deadline deadline(ring().timeout_ns);
      unsigned log2_next_summons = 17;  // in ns
      for (bool gone = false; (load_acquire(word) & mask) != value;) {
        if (WARPRAIL_MOSTLY(deadline.skips_miss())) continue;
        if (gone) return report(WARPRAIL_PEER_LOST, WARPRAIL_IN_COLLECTIVE, from);
        const Status error = deadline.check<false>(ring());
        if (deadline.expired()) return report(WARPRAIL_TIMEOUT, WARPRAIL_IN_COLLECTIVE, from);
        if (caller.ticket == 0 && error != WARPRAIL_OK) {
          sticky_error<true>(ring());
          return error;
        }
        if (caller.ticket != 0 && deadline.lasted(kCancelCheckNs) &&
            load(host_state()->cancelled[0]) >= caller.ticket) {
          return WARPRAIL_TIMEOUT;
        }
        if (deadline.lasted(kClosedCheckNs)) {
          gone = has_closed(ring(), pe) || (opening && load(&host_state()->absent) == pe + 1ull);
        }
        if (opening && caller.stripe == 0 && deadline.lasted(1ull << log2_next_summons)) {
          log2_next_summons += summon(from);
        }
        if (caller.stripe == 0 || !opening) {
          deadline.enter_dump(ring(), WARPRAIL_IN_COLLECTIVE, pe, signature, size());
        }
        deadline.back_off(500);
      }
      return WARPRAIL_OK;
    });
  }

  /// Reports a failure that concerns a member, and gives its status. That of the host's call does
  /// not stick to the PE. Unless it is a mismatch, which every stripe finds, it ends the call's
  /// other waits.
  WARPRAIL_INLINE Status report(Status why, int activity, unsigned concerned, int reason = 0,
                                u64 other = 0) const {
    return inline_if<!kApart>([=, *this]() -> Status {
      const int pe = member(concerned).pe();
      if (caller.ticket == 0) return fail(ring(), why, activity, pe, signature, reason, other);
      warprail_team_host_state* host = host_state();
      // One thread of one stripe describes the failure.
      const u64 claim = load(&state()->reported);
      if (claim < caller.ticket && compare_and_swap(&state()->reported, claim, caller.ticket)) {
        const u64 words[] = {u64(why), u64(activity), u64(pe), signature, u64(reason), other};
        for (unsigned i = 0; i < 6; ++i) store(&host->fault.stamp + i, words[i]);
        fence();
      }
      if (why != WARPRAIL_MISMATCH) store(host->cancelled[0], caller.ticket);
      return why;
    });
  }

  /// Clears the packets of the last round; see packets.cuh. No member sends the next to the same
  /// place before it has this member's message of the present round.
  WARPRAIL_INLINE void sweep_packets(Share share) const {
    return inline_if<!kApart>([=, *this]() -> void {
      const unsigned half = 2 * size() * load_settled(&state()->eager_bytes);
      const u64 start = part(state()->packets_at) + (round + 1) % 2 * half;
      WARPRAIL_ROLLED
      for (unsigned at = 16 * share.rank; at < half; at += 16 * share.size) {
        write<kHeapSide, 16>(start + at, {});
      }
      fence();
    });
  }

  WARPRAIL_INLINE Status refuse_team() const {
    return inline_if<!kApart>([=, *this]() -> Status {
      return fail(ring(), WARPRAIL_OUT_OF_RANGE, WARPRAIL_IN_TEAM_CHECK);
    });
  }

  /// Gives the status of a call whose team is gone, or broken. `standing` is its serial and
  /// `broken`.
  WARPRAIL_INLINE Status decline(warprail_slot standing) const {
    if (standing.header != team.serial) return refuse_team();
    return report(status_of(standing.value), WARPRAIL_IN_BROKEN_TEAM, me());
  }

  /// Follows a failure other than a mismatch. Members may now be in different rounds, which breaks
  /// the team. A call that has not begun leaves it usable, unless the call cannot be repeated, or a
  /// member has closed: no round can then succeed, and the others must hear of that.
  WARPRAIL_INLINE void give_up() const {
    return inline_if<!kApart>([=, *this]() -> void {
      const bool library = is_by_library();
      const bool revoked = status == WARPRAIL_PEER_LOST && revoke();
      if (phase == kBegun || revoked || library) store(&state()->broken, static_cast<u64>(status));
      if (library) store(&host_state()->broken, static_cast<u64>(status));
    });
  }

 private:
  /// The ring, for a rare path whose addresses should take no registers in the loops around it.
  WARPRAIL_INLINE Ring ring_anew() const {
    Ring copy = ring();
    derive_anew(copy.device), derive_anew(copy.host), derive_anew(copy.slots);
    derive_anew(copy.log2_slots), derive_anew(copy.timeout_ns);
    return copy;
  }

  /// If a member has closed, reports that, and sends a revocation in place of the messages that
  /// this member has not sent. A PE that has died needs neither, since its loss ends the waits of
  /// every PE.
  WARPRAIL_INLINE bool revoke() const {
    unsigned gone = size(), first = ~0u;
    WARPRAIL_ROLLED
    for (unsigned i = 0; i < size(); ++i) {
      const unsigned order = static_cast<unsigned>(closing_order(ring(), member(i).pe())) - 1;
      if (order < first) gone = i, first = order;
    }
    if (gone == size()) return false;
    report(WARPRAIL_PEER_LOST, WARPRAIL_IN_COLLECTIVE, gone);
    BasicStripe revocation = *this;
    revocation.signature = make_signature(WARPRAIL_CALL_REVOKE, 0, 0, static_cast<int>(gone));
    WARPRAIL_ROLLED
    for (unsigned step = steps_sent; distance_of(step) < size() && caller.stripe == 0; ++step) {
      WARPRAIL_ROLLED
      for (unsigned j = 1; j < fan_of(step); ++j) {
        const unsigned to = above(j * distance_of(step));
        if (closing_order(ring(), member(to).pe()) != 0) continue;
        revocation.template send<false>(step, j, to, revocation.message(true), {});
      }
    }
    return true;
  }

  /// Tells a member's host that this call awaits it, since the member may be making it on the host.
  /// Gives false if it must be tried again.
  WARPRAIL_INLINE bool summon(unsigned to) const {
    constexpr u64 kCount = (1 << WARPRAIL_SUMMONS_ROUND_SHIFT) - 1;
    const u64 summons =
        1ull << 63 | (load(&host_state()->host_rounds) & kCount) |
        (round & kCount) << WARPRAIL_SUMMONS_ROUND_SHIFT |
        signature * WARPRAIL_INLINE_HASH_FACTOR >> 50 << WARPRAIL_SUMMONS_HASH_SHIFT |
        u64{(caller.by & WARPRAIL_BY_BINDING) != 0} << WARPRAIL_SUMMONS_BINDING_BIT;
    const int pe = member(to).pe();
    const Address word = in_host_heap(&host_state()->summons);
    if (const Peer peer(ring_anew(), pe); peer.mapped()) {
      write<kHeapSide, 8>(peer.at(word), {summons, 0});
      return true;
    }
    // The member may be about to finish the call and close.
    return try_push(ring_anew(), command(WARPRAIL_OP_HINT, pe, word, summons));
  }
};

using Stripe = BasicStripe<true>;

}  // namespace detail
}  // namespace warprail

#endif
