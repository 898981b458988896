// How the data of collectives travels.
//
// Short blocks ride on a meeting's rounds into the scratch area, and are copied out once all have
// agreed: one meeting in all. Long ones go straight from heap to heap, between a meeting that
// agrees on the call and one that says that all is in place.
#ifndef WARPRAIL_DETAIL_EXCHANGE_CUH
#define WARPRAIL_DETAIL_EXCHANGE_CUH

#include <warprail/detail/copy.cuh>
#include <warprail/detail/meeting.cuh>

// Inlined, a dozen collectives would take minutes to compile. So these, unlike all other calls,
// share their code.
#if defined(__CUDACC_RDC__) && defined(__local_maxnreg__)
// Here a function is compiled apart from its kernel, whose launch bounds may allow no more.
#define WARPRAIL_CALLED __device__ __noinline__ __local_maxnreg__(64)
#elif defined(__CUDACC__)
#define WARPRAIL_CALLED __device__ __noinline__
#else
#define WARPRAIL_CALLED
#endif

namespace warprail {
namespace detail {

/// The longest block that rides on a meeting. It is the same for every scope, so members may differ
/// in theirs.
constexpr u64 kShortBlock = 512;

/// Whose blocks a member has after a meeting.
enum Pattern {
  kSpread,  // the root's
  kGather,  // the one block of each member
  kShuffle  // of each member's row of blocks, the one at this member's rank
};

/// Bytes of this PE's heaps.
struct Range {
  Address at;
  u64 bytes;

  WARPRAIL_INLINE bool meets(Range other) const {
    return bytes != 0 && other.bytes != 0 && at < other.at + other.bytes && other.at < at + bytes;
  }

  /// The i-th of n parts, which start at multiples of 16 bytes. The last ones may be empty.
  WARPRAIL_INLINE Range part(unsigned i, unsigned n) const {
    const u64 each = ((bytes + n - 1) / n + 15) & ~15ull, start = least(i * each, bytes);
    return {at + start, least(each, bytes - start)};
  }
};

/// The short blocks of a meeting. Each takes whole words in the scratch area.
struct Blocks {
  Address source;
  unsigned bytes;  // of each; 0 if there are none
  unsigned own;    // how many of those this member has
  unsigned root = 0;
  WARPRAIL_INLINE unsigned words() const { return (bytes + 7) / 8; }
};

WARPRAIL_INLINE unsigned top_bit(unsigned n) {
#ifdef __CUDACC__
  return 31 - __clz(n);
#else
  return 31 - __builtin_clz(n);
#endif
}

template <class Scope>
class Exchange : public Meetings<Scope> {
  using Base = Meetings<Scope>;
  using Base::ctx_;
  using Base::status_;
  using Base::team_;

 public:
  using Base::me;
  using Base::scratch;
  using Base::size;

  WARPRAIL_INLINE Exchange(const Context& ctx, const Team& team) : Base(ctx, team) {}

  WARPRAIL_CALLED bool enter() { return Base::enter(false); }

  /// Finds an operand in the heaps, or objects.
  WARPRAIL_INLINE Range operand(const void* pointer, u64 bytes, int why, u64 alignment = 1) {
    if (bytes == 0) return {0, 0};
    const Address at = number(pointer) % alignment == 0 ? locate(ctx_, pointer, bytes) : kNowhere;
    this->object(at == kNowhere, why);
    return at == kNowhere ? Range{0, 0} : Range{at, bytes};
  }

  /// The bytes of a block for each member, or a length that no heap holds.
  WARPRAIL_INLINE u64 row(u64 bytes) const { return least(bytes, kDeviceBit) * size(); }

  WARPRAIL_INLINE u64 here(Address at) const {
    return at + (at & kDeviceBit ? ctx_.device_heap.base - kDeviceBit : ctx_.host_heap.base);
  }

  /// Where the group sees a member's memory, or 0 if that is not mapped.
  WARPRAIL_INLINE u64 view(unsigned member, Address at) const {
    if (member == me()) return here(at);
    const Peer peer(ctx_.ring, pe_of(ctx_, team_, member));
    return peer.mapped() ? peer.at(at) : 0;
  }

  /// Writes a word of a member's scratch area.
  WARPRAIL_INLINE void post(unsigned member, Address at, u64 value) {
    if (const u64 seen = view(member, at)) return write<kFar, 8>(seen, {value, 0});
    if (status_ == WARPRAIL_OK) post_by_proxy(member, at, value);
  }

  /// The length to give Blocks for blocks of that many bytes: 0 unless they are short.
  template <Pattern kPattern>
  WARPRAIL_INLINE unsigned if_short(u64 bytes) const {
    const u64 places = kPattern == kSpread   ? 1
                       : kPattern == kGather ? size()
                                             : size() * (top_bit(size()) + 1);
    const bool fits = bytes <= kShortBlock && places * ((bytes + 7) & ~7ull) <= team_.scratch;
    return fits ? static_cast<unsigned>(bytes) : 0;
  }

  /// Holds a meeting on which blocks ride. In a gather, a member sends on all that it has so far.
  /// In a shuffle, the block for the member j above moves in the rounds of j's set bits.
  template <Pattern kPattern>
  WARPRAIL_CALLED bool meet_with(const Blocks& blocks) {
    return this->meet(true, [&](unsigned round, unsigned to) {
      const unsigned step = 1u << round, words = blocks.words();
      unsigned count = size() - step;
      if (kPattern == kGather && step < count) count = step;
      if (kPattern == kSpread) count = from_root(blocks) < step && from_root(blocks) < count;
      WARPRAIL_ROLLED
      for (unsigned i = Scope::rank(); i < count * words; i += Scope::size()) {
        // A block is numbered by how far it has come in a gather, or has to go in a shuffle.
        const unsigned j = kPattern == kSpread ? from_root(blocks) : i / words, at = i % words * 8;
        if (kPattern == kShuffle && (j & step) != 0) continue;
        const unsigned next = j + step, come = j & (step - 1);
        Address from =
            blocks.source + (kPattern == kShuffle ? this->above(next) * blocks.bytes : 0);
        u64 value = 0;
        if (come != 0) {
          from = place<kPattern>(blocks, kPattern == kShuffle ? next : j, top_bit(come));
          value = read<kFar, 8>(here(from + at)).low;
        } else if (at < blocks.own) {
          value =
              read_ragged<kFar>(here(from + at), static_cast<unsigned>(least(blocks.own - at, 8)));
        }
        post(to, place<kPattern>(blocks, next, round) + at, value);
      }
      return count * words != 0;
    });
  }

  /// Where a member's block lies after that meeting.
  template <Pattern kPattern>
  WARPRAIL_INLINE Address block_of(const Blocks& blocks, unsigned member) const {
    if (member == me()) return blocks.source + (kPattern == kShuffle ? me() * blocks.bytes : 0);
    const unsigned j = me() + (member > me() ? size() : 0) - member;
    return place<kPattern>(blocks, j, top_bit(j));
  }

  /// Copies the word at offset `at` of a short block, or what the block has of it.
  WARPRAIL_CALLED void copy_word(Address to, Address from, unsigned at, u64 bytes) const {
    const unsigned n = static_cast<unsigned>(least(bytes - at, 8));
    if (to != from) write_ragged<kFar>(here(to + at), read_ragged<kFar>(here(from + at), n), n);
  }

  WARPRAIL_INLINE void copy_short(Address to, Address from, u64 bytes) const {
    WARPRAIL_ROLLED
    for (unsigned at = 8 * Scope::rank(); at < bytes; at += 8 * Scope::size()) {
      copy_word(to, from, at, bytes);
    }
  }

  /// Copies every member's block to dest, in the order of their ranks.
  template <Pattern kPattern>
  WARPRAIL_INLINE void unpack(Address dest, const Blocks& blocks) const {
    const unsigned words = blocks.words();
    WARPRAIL_ROLLED
    for (unsigned i = Scope::rank(); i < size() * words; i += Scope::size()) {
      copy_word(dest + i / words * blocks.bytes, block_of<kPattern>(blocks, i / words),
                i % words * 8, blocks.bytes);
    }
  }

  /// Has the proxy copy between this member and another, by the next settle(). A barrier of the
  /// group must have come since the local end was last used.
  WARPRAIL_CALLED void request(bool get, unsigned member, Address far, Address near, u64 bytes) {
    pending_ = true;
    if (!Base::leads() || status_ != WARPRAIL_OK) return;
    const int pe = pe_of(ctx_, team_, member);
    release_writes();
    const Command both[] = {
        command(get ? WARPRAIL_OP_GET : WARPRAIL_OP_PUT_NBI, pe, far, bytes),
        command(get ? WARPRAIL_OP_DESTINATION : WARPRAIL_OP_SOURCE, 0, near, 0)};
    status_ = enqueue(ctx_.ring, both);
  }

  /// The same for any member, this one too. If it is mapped, the group copies.
  WARPRAIL_CALLED void move(bool get, unsigned member, Address far, Address near, u64 bytes) {
    const u64 there = view(member, far), local = here(near);
    if (bytes == 0 || there == local) return;
    if (there == 0) return request(get, member, far, near, bytes);
    copy<kNear, 4>(get ? local : there, get ? there : local, bytes, share_of<Scope>());
  }

  /// Has the next settle() complete what was posted, too.
  WARPRAIL_INLINE void posted() { pending_ = !reaches_all(ctx_.ring); }

  /// Completes the group's moves.
  WARPRAIL_CALLED bool settle() {
    if (!this->sound()) return this->interrupted();
    if (!pending_) return true;
    pending_ = false;
    if (Base::leads()) status_ = shmem_quiet(ctx_);
    return this->sound() || this->interrupted();
  }

  /// Returns once every member's moves are complete.
  WARPRAIL_CALLED bool conclude() {
    if (!settle()) return false;
    if (Base::leads()) fence();
    return this->meet(true);
  }

  /// Sends a block to its place on a member. With `swap`, what is there comes back in its stead, by
  /// way of the scratch area `spare`, and each of the two members does that for half of the bytes.
  WARPRAIL_CALLED bool trade(unsigned member, Address far, Range near, bool swap, Address spare) {
    if (swap && member == me()) return true;
    const Range mine = swap ? Range{0, near.bytes}.part(me() > member, 2) : Range{0, near.bytes};
    const u64 most = swap ? team_.scratch : near.bytes, end = mine.at + mine.bytes;
    WARPRAIL_ROLLED
    for (u64 at = mine.at; at < end; at += most) {
      WARPRAIL_ROLLED
      for (unsigned stage = swap ? 0 : 1; stage < (swap ? 3 : 2); ++stage) {
        move(stage == 0, stage == 2 ? me() : member, (stage == 2 ? near.at : far) + at,
             stage == 1 ? near.at + at : spare, least(most, end - at));
        if (swap && !settle()) return false;
      }
    }
    return true;
  }

 private:
  WARPRAIL_CALLED void post_by_proxy(unsigned member, Address at, u64 value) {
    status_ = enqueue(ctx_.ring, store_command<8>(pe_of(ctx_, team_, member), at, value));
  }

  WARPRAIL_INLINE unsigned from_root(const Blocks& blocks) const {
    return this->below(blocks.root);
  }

  /// Where block j arrives, in that round.
  template <Pattern kPattern>
  WARPRAIL_INLINE Address place(const Blocks& blocks, unsigned j, unsigned round) const {
    const unsigned index = kPattern == kSpread ? 0 : kPattern == kGather ? j : round * size() + j;
    return scratch() + index * blocks.words() * 8;
  }

  bool pending_ = false;
};

WARPRAIL_INLINE u64 claim_of(u64 call, u64 type, u64 bytes, int root = 0) {
  return call << WARPRAIL_CLAIM_CALL_SHIFT | type |
         static_cast<u64>(root & (WARPRAIL_MAX_PES - 1)) << WARPRAIL_CLAIM_ROOT_SHIFT |
         least(bytes, kDeviceBit);
}

}  // namespace detail
}  // namespace warprail

#endif
