// How the data of collectives travels.
//
// Short blocks take the eager path: they go with the steps of a sync round into the team's scratch
// memory, and are copied out once all members have agreed on the call. That is one round in all.
// Long ones go straight from heap to heap, between a round that agrees on the call and one that
// says that all have arrived.
#ifndef WARPRAIL_DETAIL_COLLECTIVE_CUH
#define WARPRAIL_DETAIL_COLLECTIVE_CUH

#include <warprail/detail/copy.cuh>
#include <warprail/detail/sync.cuh>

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

/// The longest block that takes the eager path. It is the same for every scope, so members may
/// differ in theirs.
constexpr u64 kMaxEagerBytes = 512;

/// Whose blocks a member has after an eager round.
enum Pattern {
  kFromRoot,  // the root's
  kGather,    // the one block of each member
  kAllToAll   // of each member's row of blocks, the one at this member's rank
};

/// Bytes of this PE's heaps.
struct Range {
  Address at;
  u64 bytes;

  WARPRAIL_INLINE bool overlaps(Range other) const {
    return bytes != 0 && other.bytes != 0 && at < other.at + other.bytes && other.at < at + bytes;
  }

  /// The i-th of n parts, which start at multiples of 16 bytes. The last ones may be empty.
  WARPRAIL_INLINE Range part(unsigned i, unsigned n) const {
    const u64 each = ((bytes + n - 1) / n + 15) & ~15ull, start = least(i * each, bytes);
    return {at + start, least(each, bytes - start)};
  }
};

/// The blocks of an eager round. Each is padded to a multiple of 8 bytes in scratch memory.
struct EagerBlocks {
  Address source;
  unsigned bytes;  // of each; 0 if there are none
  unsigned own;    // of this member's own, which in a collect may be fewer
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

/// One member's part in a collective call that moves data.
template <class Scope>
class Collective : public TeamSync<Scope> {
  using Base = TeamSync<Scope>;
  using Base::ctx_;
  using Base::status_;
  using Base::team_;

 public:
  using Base::me;
  using Base::scratch;
  using Base::size;

  WARPRAIL_INLINE Collective(const Context& ctx, const Team& team) : Base(ctx, team) {}

  WARPRAIL_CALLED bool enter() { return Base::enter(false); }

  /// Finds an operand in the heaps, or else rejects the call for that reason.
  WARPRAIL_INLINE Range operand(const void* pointer, u64 bytes, int reason, u64 alignment = 1) {
    if (bytes == 0) return {0, 0};
    const Address at = to_u64(pointer) % alignment == 0 ? locate(ctx_, pointer, bytes) : kNowhere;
    this->reject_if(at == kNowhere, reason);
    return at == kNowhere ? Range{0, 0} : Range{at, bytes};
  }

  /// The bytes of a block for each member, or a length that no heap holds.
  WARPRAIL_INLINE u64 row(u64 bytes) const { return least(bytes, kDeviceBit) * size(); }

  /// Where the group sees an address of this PE's own heaps.
  WARPRAIL_INLINE u64 local(Address at) const {
    return at + (at & kDeviceBit ? ctx_.device_heap.base - kDeviceBit : ctx_.host_heap.base);
  }

  /// Where the group sees a member's memory, or 0 if that is not mapped.
  WARPRAIL_INLINE u64 view(unsigned member, Address at) const {
    if (member == me()) return local(at);
    const Peer peer(ctx_.ring, pe_of(ctx_, team_, member));
    return peer.mapped() ? peer.at(at) : 0;
  }

  /// Writes a word of a member's scratch memory, by a store or through the proxy.
  WARPRAIL_INLINE void post_word(unsigned member, Address at, u64 value) {
    if (const u64 seen = view(member, at)) return write<kHeapSide, 8>(seen, {value, 0});
    if (status_ == WARPRAIL_OK) post_by_proxy(member, at, value);
  }

  /// Gives `bytes` if blocks of that length take the eager path, and otherwise 0.
  template <Pattern kPattern>
  WARPRAIL_INLINE unsigned eager_bytes(u64 bytes) const {
    const u64 slots = kPattern == kFromRoot ? 1
                      : kPattern == kGather ? size()
                                            : size() * (top_bit(size()) + 1);
    const bool fits = bytes <= kMaxEagerBytes && slots * ((bytes + 7) & ~7ull) <= team_.scratch;
    return fits ? static_cast<unsigned>(bytes) : 0;
  }

  /// Runs a sync round that carries the blocks. In a gather, a member forwards all that it has so
  /// far. In an all-to-all, the block for the member j above moves in the steps of j's set bits.
  template <Pattern kPattern>
  WARPRAIL_CALLED bool run_eager_round(const EagerBlocks& blocks) {
    return this->run_round(true, [&](unsigned step, unsigned to) {
      const unsigned distance = 1u << step, words = blocks.words();
      unsigned count = size() - distance;
      if (kPattern == kGather && distance < count) count = distance;
      if (kPattern == kFromRoot) count = from_root(blocks) < distance && from_root(blocks) < count;
      WARPRAIL_ROLLED
      for (unsigned i = Scope::rank(); i < count * words; i += Scope::size()) {
        // A block's number is how far it has come in a gather, or has to go in an all-to-all.
        const unsigned j = kPattern == kFromRoot ? from_root(blocks) : i / words,
                       at = i % words * 8;
        if (kPattern == kAllToAll && (j & distance) != 0) continue;
        const unsigned next = j + distance, travelled = j & (distance - 1);
        Address from =
            blocks.source + (kPattern == kAllToAll ? this->above(next) * blocks.bytes : 0);
        u64 value = 0;
        if (travelled != 0) {
          from =
              block_address<kPattern>(blocks, kPattern == kAllToAll ? next : j, top_bit(travelled));
          value = read<kHeapSide, 8>(local(from + at)).low;
        } else if (at < blocks.own) {
          value = read_unaligned<kHeapSide>(local(from + at),
                                            static_cast<unsigned>(least(blocks.own - at, 8)));
        }
        post_word(to, block_address<kPattern>(blocks, next, step) + at, value);
      }
      return count * words != 0;
    });
  }

  /// Where a member's block lies after the eager round.
  template <Pattern kPattern>
  WARPRAIL_INLINE Address block_of(const EagerBlocks& blocks, unsigned member) const {
    if (member == me()) return blocks.source + (kPattern == kAllToAll ? me() * blocks.bytes : 0);
    const unsigned j = me() + (member > me() ? size() : 0) - member;
    return block_address<kPattern>(blocks, j, top_bit(j));
  }

  /// Copies the word at offset `at` of an eager block, or what the block has of it.
  WARPRAIL_CALLED void copy_word(Address to, Address from, unsigned at, u64 bytes) const {
    const unsigned n = static_cast<unsigned>(least(bytes - at, 8));
    if (to != from)
      write_unaligned<kHeapSide>(local(to + at), read_unaligned<kHeapSide>(local(from + at), n), n);
  }

  /// Copies an eager block within this PE.
  WARPRAIL_INLINE void copy_eager(Address to, Address from, u64 bytes) const {
    WARPRAIL_ROLLED
    for (unsigned at = 8 * Scope::rank(); at < bytes; at += 8 * Scope::size()) {
      copy_word(to, from, at, bytes);
    }
  }

  /// Copies every member's block to dest, in the order of their ranks.
  template <Pattern kPattern>
  WARPRAIL_INLINE void unpack(Address dest, const EagerBlocks& blocks) const {
    const unsigned words = blocks.words();
    WARPRAIL_ROLLED
    for (unsigned i = Scope::rank(); i < size() * words; i += Scope::size()) {
      copy_word(dest + i / words * blocks.bytes, block_of<kPattern>(blocks, i / words),
                i % words * 8, blocks.bytes);
    }
  }

  /// Has the proxy put to another member, or get from it, by the next complete(). A barrier of the
  /// group must have come since the local end was last used.
  WARPRAIL_CALLED void move_by_proxy(bool get, unsigned member, Address remote_at, Address local_at,
                                     u64 bytes) {
    pending_ = true;
    if (!Base::leads() || status_ != WARPRAIL_OK) return;
    const int pe = pe_of(ctx_, team_, member);
    release_writes();
    const Command both[] = {
        command(get ? WARPRAIL_OP_GET : WARPRAIL_OP_PUT_NBI, pe, remote_at, bytes),
        command(get ? WARPRAIL_OP_DESTINATION : WARPRAIL_OP_SOURCE, 0, local_at, 0)};
    status_ = enqueue(ctx_.ring, both);
  }

  /// Puts to any member, this one too, or gets from it, by the next complete(). If the member is
  /// mapped, the group's threads copy.
  WARPRAIL_CALLED void move(bool get, unsigned member, Address remote_at, Address local_at,
                            u64 bytes) {
    const u64 there = view(member, remote_at), here = local(local_at);
    if (bytes == 0 || there == here) return;
    if (there == 0) return move_by_proxy(get, member, remote_at, local_at, bytes);
    copy<kCallerSide, 4>(get ? here : there, get ? there : here, bytes, share_of<Scope>());
  }

  /// Has the next complete() cover the words that were posted, too.
  WARPRAIL_INLINE void mark_posted_words() { pending_ = !all_mapped(ctx_.ring); }

  /// Waits until this member's moves are complete.
  WARPRAIL_CALLED bool complete() {
    if (!this->all_ok()) return this->break_team();
    if (!pending_) return true;
    pending_ = false;
    if (Base::leads()) status_ = shmem_quiet(ctx_);
    return this->all_ok() || this->break_team();
  }

  /// Returns once every member's moves are complete.
  WARPRAIL_CALLED bool complete_and_sync() {
    if (!complete()) return false;
    if (Base::leads()) fence();
    return this->run_round(true);
  }

  /// Puts a block to a member. With `swap`, the block that is there comes back in its stead, by way
  /// of the scratch memory at `spare`, and each of the two members does that for half of the bytes.
  WARPRAIL_CALLED bool send_or_swap(unsigned member, Address remote_at, Range local_at, bool swap,
                                    Address spare) {
    if (swap && member == me()) return true;
    const Range mine =
        swap ? Range{0, local_at.bytes}.part(me() > member, 2) : Range{0, local_at.bytes};
    const u64 most = swap ? team_.scratch : local_at.bytes, end = mine.at + mine.bytes;
    WARPRAIL_ROLLED
    for (u64 at = mine.at; at < end; at += most) {
      WARPRAIL_ROLLED
      for (unsigned stage = swap ? 0 : 1; stage < (swap ? 3 : 2); ++stage) {
        move(stage == 0, stage == 2 ? me() : member, (stage == 2 ? local_at.at : remote_at) + at,
             stage == 1 ? local_at.at + at : spare, least(most, end - at));
        if (swap && !complete()) return false;
      }
    }
    return true;
  }

 private:
  WARPRAIL_CALLED void post_by_proxy(unsigned member, Address at, u64 value) {
    status_ = enqueue(ctx_.ring, store_command<8>(pe_of(ctx_, team_, member), at, value));
  }

  WARPRAIL_INLINE unsigned from_root(const EagerBlocks& blocks) const {
    return this->below(blocks.root);
  }

  /// Where in scratch memory block j arrives, in that step.
  template <Pattern kPattern>
  WARPRAIL_INLINE Address block_address(const EagerBlocks& blocks, unsigned j,
                                        unsigned step) const {
    const unsigned index = kPattern == kFromRoot ? 0 : kPattern == kGather ? j : step * size() + j;
    return scratch() + index * blocks.words() * 8;
  }

  bool pending_ = false;  // the proxy has work that the next complete() must wait for
};

/// Packs a call signature, as abi.h lays it out. `type` holds the elements' and the reduction's
/// bits.
WARPRAIL_INLINE u64 make_signature(u64 call, u64 type, u64 bytes, int root = 0) {
  return call << WARPRAIL_SIGNATURE_CALL_SHIFT | type |
         static_cast<u64>(root & (WARPRAIL_MAX_PES - 1)) << WARPRAIL_SIGNATURE_ROOT_SHIFT |
         least(bytes, kDeviceBit);
}

}  // namespace detail
}  // namespace warprail

#endif
