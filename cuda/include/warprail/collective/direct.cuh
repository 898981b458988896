// The direct path, for a long call of up to 16 mapped members whose operands are all in the device
// heaps. The sync round tells each member where its block lies in every other's source, and it
// reads the block there. In a reduction to all or to a root, each member reduces one piece, and
// writes that to the destinations. No one else touches the piece, so this works in place. One step
// ends the call.
#ifndef WARPRAIL_COLLECTIVE_DIRECT_CUH
#define WARPRAIL_COLLECTIVE_DIRECT_CUH

#include <warprail/collective/bulk.cuh>
#include <warprail/collective/window.cuh>

namespace warprail {
namespace detail {

template <class Scope, bool kSimple, bool kReduces>
class Direct {
 public:
  WARPRAIL_INLINE Direct(SyncRound<Scope, kSimple>& sync, const Call& call)
      : sync_(sync), call_(call) {}

  /// What this member tells another in the sync round: the offsets of the block that it is to read,
  /// and of the destination that it is to write.
  WARPRAIL_INLINE warprail_slot places_for(unsigned member) const {
    const Range whole{call_.sent.base, call_.sent.bytes};
    const u64 source = place(by_pieces() ? whole : block_of(sync_, call_.sent, member));
    const u64 dest = by_pieces() ? place({call_.received.base, call_.received.bytes}) : kEmpty;
    return {source | (dest & kHidden) | (hides_source() ? kHidden : 0), dest};
  }

  /// Whether the call takes this path, once its sync round has ended. All members find the same.
  WARPRAIL_INLINE bool applies() const {
    if (!kSimple && !is_simple(sync_.team)) return false;
    u64 all = 0;
    WARPRAIL_ROLLED
    for (unsigned i = Scope::rank(); i < sync_.size(); i += Scope::size()) {
      all |= i == sync_.me() ? places_for(i).header : told_by(i).header;
    }
    return !Scope::any((all & kHidden) != 0);
  }

  /// Takes back this member's sync messages after it has given up the round, so that a member which
  /// comes later waits, and does not write the destination. It is a barrier of the group.
  WARPRAIL_INLINE void withdraw() const {
    if (!kSimple && !is_simple(sync_.team)) return;
    WARPRAIL_ROLLED
    for (unsigned j = 1 + Scope::rank(); j < sync_.size(); j += Scope::size()) {
      const u64 header = to_u64(&sync_.mailbox(true, 0, j)->call.header);
      write<kHeapSide, 8>(sync_.view(sync_.member(sync_.above(j)), header), {});
      fence();
    }
    Scope::any(false);
  }

  WARPRAIL_INLINE void run(Places& places) {
    const Share share{sync_.caller.stripe * Scope::size() + Scope::rank(),
                      sync_.caller.stripes * Scope::size()};
    if constexpr (kReduces) {
      inline_if<kSimple>([&] { reduce(places, share); });
    } else {
      copy_ranges<kSimple>(sync_.size(), share, [&](unsigned i) {
        const unsigned from = sync_.above(i);
        const Range to = block_of(sync_, call_.received, from);
        return Transfer{to.at, {source_of(from), to.bytes}};
      });
    }
    Windows<Scope, kSimple>(sync_).domain_step();
  }

 private:
  // Flags above the 40 bits of an offset. A hidden operand is one that peers cannot use.
  static constexpr u64 kHidden = 1ull << 40, kEmpty = 1ull << 41, kOffset = kHidden - 1;

  WARPRAIL_INLINE bool by_pieces() const { return kReduces && !scatters(call_.signature); }

  WARPRAIL_INLINE bool in_device_heap(u64 at) const {
    return at - sync_.ctx.device_heap.base < sync_.ctx.device_heap.size;
  }

  WARPRAIL_INLINE u64 place(Range range) const {
    if (range.bytes == 0) return kEmpty;
    return in_device_heap(range.at) ? range.at - sync_.ctx.device_heap.base : kHidden;
  }

  /// Every member must hear of a hidden source, also one that has no block in it.
  WARPRAIL_INLINE bool hides_source() const {
    const Blocks& sent = call_.sent;
    const bool sends = sent.list != 0 ? sync_.list(sent.list)[sync_.size()] != 0 : sent.bytes != 0;
    return call_.overwrites != 0 || (sends && !in_device_heap(sent.base));
  }

  /// The thread that received the message has acquired it, ahead of a barrier of the group.
  WARPRAIL_INLINE warprail_slot told_by(unsigned member) const {
    const warprail_slot* places = &sync_.mailbox(true, 0, sync_.below(member))->places;
    return {load_settled(&places->header), load_settled(&places->value)};
  }

  WARPRAIL_INLINE u64 source_of(unsigned member) const {
    if (member != sync_.me()) return sync_.member(member).heap + (told_by(member).header & kOffset);
    return by_pieces() ? call_.sent.base : block_of(sync_, call_.sent, member).at;
  }

  /// Where this member writes its piece for a member, or 0.
  WARPRAIL_INLINE u64 dest_of(unsigned member) const {
    if (member == sync_.me()) return call_.received.bytes != 0 ? call_.received.base : 0;
    const u64 told = told_by(member).value;
    return (told & kEmpty) != 0 ? 0 : sync_.member(member).heap + (told & kOffset);
  }

  WARPRAIL_INLINE void reduce(Places& places, Share share) const {
    const unsigned n = sync_.size();
    const u64 each = piece_length(call_.sent.bytes, n);
    const Range piece = by_pieces() ? Range{0, call_.sent.bytes}.chunk(sync_.me() * each, each)
                                    : Range{0, call_.received.bytes};
    fill_places<Scope, kSimple>(n, [&](unsigned i) {
      const u64 dest = dest_of(sync_.above(i));
      places.sources[i] = source_of(i) + piece.at;
      places.dests[i] = dest != 0 ? dest + piece.at : 0;
    });
    reduce_ranges(call_.signature, places, n, by_pieces() ? n : 1, piece.bytes, share);
  }

  SyncRound<Scope, kSimple>& sync_;
  const Call& call_;
};

}  // namespace detail
}  // namespace warprail

#endif
