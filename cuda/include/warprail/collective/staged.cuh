// The staged path, which takes any long call. Each stripe moves a chunk of every block at a time,
// through the windows. A chunk is in the outbox before anything overwrites it, so this works in
// place.
//
// A reduction to all is a reduce-scatter and then an all-gather of the members' pieces. Each P2P
// domain has an agent for every piece: the piece's owner in its own domain, and in any other the
// member at the same place. An agent reduces its domain's operands and sends the owner one partial
// result; and it receives the finished piece for its whole domain. So each byte reaches a host
// once.
#ifndef WARPRAIL_COLLECTIVE_STAGED_CUH
#define WARPRAIL_COLLECTIVE_STAGED_CUH

#include <warprail/collective/bulk.cuh>
#include <warprail/collective/window.cuh>

namespace warprail {
namespace detail {

/// Every bool result is the same in all threads of the group, and says whether the call goes on.
template <class Scope, bool kSimple>
class Staged : Windows<Scope, kSimple> {
  using Base = Windows<Scope, kSimple>;
  using Base::has_neighbours;
  using Base::has_network;
  using Base::own;
  using Base::sync;

 public:
  WARPRAIL_INLINE Staged(SyncRound<Scope, kSimple>& its_sync, const Call& call)
      : Base(its_sync), call_(call) {}

  WARPRAIL_INLINE void move() {
    const unsigned kind = call_of(call_.signature);
    if (kind == WARPRAIL_CALL_BROADCAST) {
      const unsigned outside = sync.size() - sync.member(root()).domain_size();
      pieces_ = outside != 0 ? outside : sync.size();
      piece_bytes_ = piece_length(call_.longest, pieces_);
      each_chunk(piece_bytes_, this->slot_bytes, [&] { return broadcast(); });
    } else if (kind == WARPRAIL_CALL_FCOLLECT || kind == WARPRAIL_CALL_COLLECT) {
      each_chunk(call_.longest, this->slot_bytes, [&] { return all_gather(sent(sync.me())); });
    } else {
      each_chunk(call_.longest, this->slot_bytes, [&] { return exchange(); });
    }
  }

  WARPRAIL_INLINE void reduce(Places& places) {
    const unsigned kind = call_of(call_.signature);
    if (!scatters(call_.signature)) piece_bytes_ = piece_length(call_.longest, sync.size());
    const u64 longest = piece_bytes_ != 0 ? piece_bytes_ : call_.longest;
    each_chunk(longest, this->slot_bytes / (sends_wide() ? 2 : 1), [&] {
      if (!reduce_scatter(places)) return false;
      if (kind == WARPRAIL_CALL_REDUCE_ROOT) return gather_at_root();
      if (scatters(call_.signature)) return true;
      if (shows_result()) return gather_in_domain();
      Scope::any(false);
      return all_gather(received(sync.me()));
    });
  }

 private:
  WARPRAIL_INLINE unsigned root() const { return root_of(call_.signature); }

  /// Calls f for this stripe's chunks of the longest block, for as long as it gives true.
  template <class F>
  WARPRAIL_INLINE void each_chunk(u64 longest, unsigned most, F f) {
    // Chunks of one length share the work evenly, and none is so short that its step costs more.
    constexpr u64 kShortest = 2048;
    const unsigned stripes = sync.caller.stripes;
    const u64 each = (longest + stripes - 1) / stripes;
    const u64 steps = each <= most ? 1 : (each + most - 1) / most;
    chunk_bytes_ = least(piece_length(each < kShortest ? kShortest : each, steps), most);
    offset_ = sync.caller.stripe * chunk_bytes_;
    while (offset_ < longest && f()) offset_ += stripes * chunk_bytes_;
  }

  /// The present chunk of a piece of the call's one block, which starts at that address.
  WARPRAIL_INLINE Range piece(u64 base, unsigned index) const {
    const Range all{base, call_.longest};
    return all.chunk(index * piece_bytes_, piece_bytes_).chunk(offset_, chunk_bytes_);
  }

  /// The present chunk of a member's block or piece, in the source and in the destination.
  WARPRAIL_INLINE Range sent(unsigned member) const {
    return inline_if<kSimple>([&]() -> Range { return chunk(call_.sent, member); });
  }
  WARPRAIL_INLINE Range received(unsigned member) const {
    return inline_if<kSimple>([&]() -> Range { return chunk(call_.received, member); });
  }

  WARPRAIL_INLINE Range chunk(const Blocks& blocks, unsigned member) const {
    if (piece_bytes_ == 0) return block_of(sync, blocks, member).chunk(offset_, chunk_bytes_);
    if (kSimple || pieces_ == 0) return piece(blocks.base, member);
    // A broadcast's pieces belong to the members outside the root's domain.
    const Member owner = sync.member(member), source = sync.member(root());
    if (owner.domain_start() == source.domain_start()) return {0, 0};
    const unsigned index = owner.domain_start() + owner.place();
    return piece(blocks.base, index - (index > source.domain_start() ? source.domain_size() : 0));
  }

  /// The agent for an owner's piece, in the domain of that member.
  WARPRAIL_INLINE unsigned agent(Member in, unsigned owner) const {
    return inline_if<kSimple>([&]() -> unsigned {
      if (kSimple) return owner;
      return sync.ordered(in.domain_start() + sync.member(owner).place() % in.domain_size());
    });
  }

  WARPRAIL_INLINE bool is_agent_for(unsigned owner) const { return agent(own, owner) == sync.me(); }

  static WARPRAIL_INLINE void copy(u64 to, Range from) {
    copy_each(1, [&](unsigned) { return Transfer{to, from}; });
  }

  template <class MakeTransfer>
  static WARPRAIL_INLINE void copy_each(unsigned n, MakeTransfer transfer) {
    copy_ranges<kSimple>(n, share_of<Scope>(), transfer);
  }

  static WARPRAIL_INLINE Transfer fill(Range to, u64 from) { return {to.at, {from, to.bytes}}; }

  WARPRAIL_INLINE bool is_mapped(unsigned member) const {
    return kSimple || sync.member(member).mapped();
  }

  WARPRAIL_INLINE u64 outbox_for(unsigned member) const {
    return is_mapped(member) ? this->outbox(member) : this->network_outbox(member);
  }

  /// What a member has sent this one in the last swap().
  WARPRAIL_INLINE u64 inbox_from(unsigned member) const {
    return is_mapped(member) ? this->shown_by(member, sync.me()) : this->sent_by(member);
  }

  /// The steps that give each member its slot of the outboxes, of which length(member) is filled.
  template <class Length>
  WARPRAIL_INLINE bool swap(Length length) {
    const auto message = [&](unsigned to) { return Range{this->network_outbox(to), length(to)}; };
    return (!has_network() || this->network_step(message)) &&
           (!has_neighbours() || this->domain_step());
  }

  /// Sends every member its own block.
  WARPRAIL_INLINE bool exchange() {
    return inline_if<kSimple>([&]() -> bool {
      copy_each(sync.size() - 1, [&](unsigned i) {
        return Transfer{outbox_for(sync.above(i + 1)), sent(sync.above(i + 1))};
      });
      if (!swap([&](unsigned to) { return sent(to).bytes; })) return false;
      copy_each(sync.size(), [&](unsigned i) {
        const unsigned from = sync.below(i);
        return fill(received(from), i == 0 ? sent(from).at : inbox_from(from));
      });
      return true;
    });
  }

  /// Gives every member this one's chunk, `mine`. The root's domain needs nothing of a broadcast.
  WARPRAIL_INLINE bool all_gather(Range mine) {
    return inline_if<kSimple>([&]() -> bool {
      const unsigned me = sync.me();
      copy_each(has_network() ? 3 : 2, [&](unsigned i) {
        const u64 to = i == 0   ? received(me).at
                       : i == 1 ? this->outbox(me)
                                : this->network_outbox(me);
        return Transfer{to, i != 1 || has_neighbours() ? mine : Range{}};
      });
      if (has_network()) {
        const bool stepped = this->network_step([&](unsigned to) {
          const Member other = sync.member(to);
          const bool has =
              pieces_ != 0 && other.domain_start() == sync.member(root()).domain_start();
          return Range{this->network_outbox(me), !has && agent(other, me) == to ? mine.bytes : 0};
        });
        if (!stepped) return false;
        WARPRAIL_ROLLED
        for (unsigned owner = 0; owner < sync.size(); ++owner) {
          if (sync.member(owner).mapped() || !is_agent_for(owner)) continue;
          const Range to = received(owner);
          copy(has_neighbours() ? this->outbox(owner) : to.at, {this->sent_by(owner), to.bytes});
        }
      }
      return gather_in_domain();
    });
  }

  /// Takes every other member's chunk from the outbox of its agent.
  WARPRAIL_INLINE bool gather_in_domain() {
    return inline_if<kSimple>([&]() -> bool {
      if (!has_neighbours()) return true;
      if (!this->domain_step()) return false;
      copy_each(sync.size() - 1, [&](unsigned i) {
        const unsigned owner = sync.above(i + 1);
        return fill(received(owner), this->shown_by(agent(own, owner), owner));
      });
      return true;
    });
  }

  /// The root shows its domain every piece, and sends each other member one, which those then
  /// gather.
  WARPRAIL_INLINE bool broadcast() {
    return inline_if<kSimple>([&]() -> bool {
      const bool is_root = root() == sync.me(), beside_root = is_mapped(root());
      if (has_network()) {
        WARPRAIL_ROLLED
        for (unsigned to = 0; to < sync.size() && is_root; ++to) {
          copy(this->network_outbox(to), sent(to));
        }
        const auto message = [&](unsigned to) {
          return Range{this->network_outbox(to), is_root ? sent(to).bytes : 0};
        };
        if (!this->network_step(message)) return false;
      }
      if (!beside_root) {
        const Range mine{this->sent_by(root()), received(sync.me()).bytes};
        if (pieces_ > 1) return all_gather(mine);
        copy(received(sync.me()).at, mine);
        return true;
      }
      copy_each(is_root && has_neighbours() ? pieces_ : 0, [&](unsigned i) {
        return Transfer{this->outbox(i), piece(call_.sent.base, i)};
      });
      if (has_neighbours() && !this->domain_step()) return false;
      copy_each(pieces_, [&](unsigned i) {
        const u64 from = is_root ? piece(call_.sent.base, i).at : this->shown_by(root(), i);
        return fill(piece(call_.received.base, i), from);
      });
      // The other domains' all-gather has a step with this one too.
      return !has_network() || pieces_ == 1 || this->network_step([](unsigned) {
        return Range{0, 0};
      });
    });
  }

  /// Whether the network carries partial results, and not the members' own operands.
  WARPRAIL_INLINE bool sends_partials() const {
    return has_network() && sync.team.domains < sync.size();
  }

  /// Whether those are twice as long as the elements.
  WARPRAIL_INLINE bool sends_wide() const {
    return sends_partials() && Reducer<kAnyReduction>(call_.signature, 0).widens();
  }

  /// Where this member's chunk of the result goes.
  WARPRAIL_INLINE u64 result_place() const {
    if (scatters(call_.signature)) return call_.received.base + offset_;
    const bool keeps = call_of(call_.signature) != WARPRAIL_CALL_REDUCE_ROOT || root() == sync.me();
    return keeps ? received(sync.me()).at : outbox_for(root());
  }

  /// Whether reduce_scatter() leaves its chunk of an all-reduce in the outbox too.
  WARPRAIL_INLINE bool shows_result() const {
    return (kSimple || is_simple(sync.team)) && call_of(call_.signature) == WARPRAIL_CALL_REDUCE;
  }

  /// Reduces this member's chunk of all members' sources.
  WARPRAIL_INLINE bool reduce_scatter(Places& places) {
    const unsigned me = sync.me();
    if (has_neighbours()) {
      copy_each(sync.size() - 1, [&](unsigned i) {
        const unsigned owner = sync.above(i + 1);
        return Transfer{this->outbox(owner), is_agent_for(owner) ? Range{} : sent(owner)};
      });
      if (!this->domain_step()) return false;
    }
    if (!has_network()) {
      combine(me, false, result_place(), places);
      if (kSimple && !has_neighbours()) Scope::any(false);  // no step guards the places
      return true;
    }
    WARPRAIL_ROLLED
    for (unsigned i = 1; i <= sync.size(); ++i) {
      const unsigned owner = sync.above(i);
      if (!sends_partials() && owner != me) copy(this->network_outbox(owner), sent(owner));
      if (sends_partials() && is_agent_for(owner)) {
        combine(owner, false, this->network_outbox(owner), places);
      }
    }
    const bool stepped = this->network_step([&](unsigned owner) {
      const u64 bytes = is_agent_for(owner) ? whole_vectors(sent(owner).bytes) : 0;
      return Range{this->network_outbox(owner), sends_wide() ? 2 * bytes : bytes};
    });
    if (stepped) combine(me, true, result_place(), places);
    return stepped;
  }

  /// Where the i-th operand of combine() lies.
  WARPRAIL_INLINE u64 operand(unsigned owner, bool across, unsigned i) const {
    return inline_if<kSimple>([&]() -> u64 {
      if (!across) {
        const unsigned member = this->neighbour(i);
        return member == sync.me() ? sent(owner).at : this->shown_by(member, owner);
      }
      const unsigned member = agent(sync.member(sync.ordered(sync.size() + i)), owner);
      if (member != sync.me()) return this->sent_by(member);
      return sends_partials() ? this->network_outbox(owner, 1) : sent(owner).at;
    });
  }

  /// Reduces an owner's chunk to `out`: the operands of this domain's members, or with `across`
  /// what each domain has sent. Unless kSimple, each thread has its own `places`.
  WARPRAIL_INLINE void combine(unsigned owner, bool across, u64 out, Places& places) const {
    const unsigned n = across ? sync.team.domains : this->domain_size();
    // Whether partial results, if there are any, are like any other elements.
    const Reducer<kAnyReduction> r(call_.signature, 0);
    const bool plain = !sends_partials() || !(r.widens() || r.averages());
    if (!kSimple && (!plain || n > WARPRAIL_SYNC_RADIX)) {
      return combine_any(owner, across, out, places);
    }
    inline_if<kSimple>([&] {
      fill_places<Scope, kSimple>(places, n, [&](unsigned i) {
        places.sources[i] = operand(owner, across, i);
        places.dests[i] = i == 0 ? out : i == 1 && shows_result() ? this->outbox(owner) : 0;
        if (i == 0) places.bytes = sent(owner).bytes;
        return (places.sources[i] | places.dests[i]) % 16 == 0;
      });
      reduce_ranges<kSimple>(call_.signature, places, n, share_of<Scope>());
    });
  }

  /// combine(), for any partial results and any number of operands.
  WARPRAIL_INLINE void combine_any(unsigned owner, bool across, u64 out, Places& places) const {
    return inline_if<kSimple>([&]() -> void {
      const Reducer<kAnyReduction> r(call_.signature, sync.size());
      constexpr unsigned kListed = WARPRAIL_SYNC_RADIX;
      const unsigned n = across ? sync.team.domains : own.domain_size();
      const bool takes_partials = across && sends_partials(), wide = sends_wide();
      const bool gives_partials = !across && has_network();
      const unsigned bytes = static_cast<unsigned>(sent(owner).bytes);
      u64* listed = places.sources;
      WARPRAIL_ROLLED
      for (unsigned i = 0; i < n && i < kListed; ++i) listed[i] = operand(owner, across, i);
      WARPRAIL_ROLLED
      for (unsigned at = 16 * Scope::rank(); at < bytes; at += 16 * Scope::size()) {
        // The high halves of wide partial results follow all the low halves.
        const u64 high_at = whole_vectors(bytes) + at, left = takes_partials ? 16 : bytes - at;
        const auto partial_of = [&](u64 place, Bits got) {
          if (!takes_partials) return r.start(got);
          return Partial{got, wide ? read<kCallerSide, 16>(place + high_at) : Bits{}};
        };
        Partial result = fold(
            r, n < kListed ? n : kListed,
            [&](unsigned i) { return load_vector(listed[i] + at, left); },
            [&](unsigned i, Bits got) { return partial_of(listed[i], got); });
        WARPRAIL_ROLLED
        for (unsigned i = kListed; i < n; ++i) {
          const u64 place = operand(owner, across, i);
          result = r.combine(result, partial_of(place, load_vector(place + at, left)));
        }
        store_vector(out + at, gives_partials ? result.low : r.finish(result),
                     gives_partials ? 16 : bytes - at);
        if (gives_partials && wide) write<kCallerSide, 16>(out + high_at, result.high);
      }
    });
  }

  /// Takes to the root the chunks that reduce_scatter() has left in the outboxes.
  WARPRAIL_INLINE bool gather_at_root() {
    return inline_if<kSimple>([&]() -> bool {
      if (!swap([&](unsigned to) { return to == root() ? sent(sync.me()).bytes : 0; }))
        return false;
      copy_each(root() == sync.me() ? sync.size() - 1 : 0, [&](unsigned i) {
        return fill(received(sync.above(i + 1)), inbox_from(sync.above(i + 1)));
      });
      return true;
    });
  }

  const Call& call_;
  u64 piece_bytes_ = 0;  // if the call's one block is cut into pieces
  unsigned pieces_ = 0;  // of a broadcast
  u64 offset_ = 0, chunk_bytes_ = 0;
};

}  // namespace detail
}  // namespace warprail

#endif
