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

  /// Sends the first messages of the sync round, with this member's places.
  WARPRAIL_INLINE void announce() {
    sync_.send_step(0, false, [&](unsigned to) {
      const Extras told{places_for(to)};
      // The library's kernel has written nothing yet.
      if (!sync_.is_by_library()) sync_.release_to_domain();
      return told;
    });
  }

  /// Gives whether the call takes this path, once its sync round has ended. All members find the
  /// same. If it does, the places are filled. It is a barrier of the group if kSimple.
  WARPRAIL_INLINE bool prepare(Places& places) const {
    if (!kSimple && !is_simple(sync_.team)) return false;
    bool hidden = false;
    fill_places<Scope, kSimple>(places, sync_.size(), [&](unsigned j) {
      const warprail_slot told = j == 0 ? places_for(sync_.me()) : told_from(j);
      hidden |= (told.header & kHidden) != 0;
      return fill_place(places, j, sync_.member(sync_.below(j)), told, piece());
    });
    return !(kSimple ? Scope::any(hidden) : hidden);
  }

  /// The whole sync round and prepare() of a simple team's call, for one warp, where the members
  /// come soon, agree and take this path. The warp is to have all of its lanes, and each works with
  /// the members as far above and below as its number. If any gives false, begin anew with
  /// announce().
  WARPRAIL_INLINE bool attempt(Places& places) const {
    bool good = true, misaligned = false;
    warprail_sync_message heard{};
    WARPRAIL_ROLLED
    for (unsigned j = Scope::rank(); j < sync_.size(); j += Scope::size()) {
      const warprail_slot told = places_for(sync_.above(j));
      if (j == 0) heard.places = told;
      if (j == 0 || sync_.caller.stripe != 0) continue;
      sync_.template send<true>(0, j, sync_.above(j), sync_.message(false), {told});
    }
    const Range own_piece = piece();
    WARPRAIL_ROLLED
    for (unsigned j = Scope::rank(); j < sync_.size() && good; j += Scope::size()) {
      const Member from = sync_.member(sync_.below(j));
      good = j == 0 || sync_.template hears_agreement<true>(j, heard);
      good &= (heard.places.header & kHidden) == 0;
      misaligned |= !fill_place(places, j, from, heard.places, own_piece);
    }
    misaligned = Scope::any(misaligned);
    if (Scope::rank() == 0) places.aligned = !misaligned;
    return good;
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

  /// Moves or reduces the data. A domain_step() must follow.
  WARPRAIL_INLINE void run(const Places& places) const {
    const Share share{sync_.caller.stripe * Scope::size() + Scope::rank(),
                      sync_.caller.stripes * Scope::size()};
    if constexpr (kReduces) {
      inline_if<kSimple>(
          [&] { reduce_ranges<kSimple>(call_.signature, places, sync_.size(), share); });
    } else {
      copy_ranges<kSimple>(sync_.size(), share, [&](unsigned i) {
        const unsigned from = sync_.above(i);
        const Range to = block_of(sync_, call_.received, from);
        return Transfer{to.at, {places.sources[from], to.bytes}};
      });
    }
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

  /// What this member tells another in the sync round: the offsets of the block that it is to read,
  /// and of the destination that it is to write.
  WARPRAIL_INLINE warprail_slot places_for(unsigned member) const {
    const Range whole{call_.sent.base, call_.sent.bytes};
    const u64 source = place(by_pieces() ? whole : block_of(sync_, call_.sent, member));
    const u64 dest = by_pieces() ? place({call_.received.base, call_.received.bytes}) : kEmpty;
    return {source | (shows_operands() ? 0 : kHidden), dest};
  }

  /// Whether peers can reach this member's operands.
  WARPRAIL_INLINE bool shows_operands() const {
    return !hides_source() &&
           (!by_pieces() || call_.received.bytes == 0 || in_device_heap(call_.received.base));
  }

  /// Every member must hear of a hidden source, also one that has no block in it.
  WARPRAIL_INLINE bool hides_source() const {
    const Blocks& sent = call_.sent;
    const bool sends = sent.list != 0 ? sync_.list(sent.list)[sync_.size()] != 0 : sent.bytes != 0;
    return call_.overwrites != 0 || (sends && !in_device_heap(sent.base));
  }

  /// What the member j ranks below has told. The thread that received the message has acquired it,
  /// ahead of a barrier of the group.
  WARPRAIL_INLINE warprail_slot told_from(unsigned j) const {
    const warprail_slot* places = &sync_.mailbox(true, 0, j)->places;
    return {load_settled(&places->header), load_settled(&places->value)};
  }

  /// The offsets in a reduction's operands of what this member reduces.
  WARPRAIL_INLINE Range piece() const {
    if (!by_pieces()) return {0, call_.received.bytes};
    const u64 each = piece_length(call_.sent.bytes, sync_.size());
    return Range{0, call_.sent.bytes}.chunk(sync_.me() * each, each);
  }

  /// Enters what the member j ranks below has told, and gives whether its places are aligned.
  WARPRAIL_INLINE bool fill_place(Places& places, unsigned j, Member from, warprail_slot told,
                                  Range own_piece) const {
    const u64 start = from.heap + own_piece.at, source = start + (told.header & kOffset);
    u64 dest = (told.value & kEmpty) == 0 ? start + (told.value & kOffset) : 0;
    if (j == 0 && !by_pieces()) dest = call_.received.base;
    if (j == 0) places.bytes = own_piece.bytes;
    places.sources[sync_.below(j)] = source;
    places.dests[j] = dest;
    return (source | dest) % 16 == 0;
  }

  SyncRound<Scope, kSimple>& sync_;
  const Call& call_;
};

}  // namespace detail
}  // namespace warprail

#endif
