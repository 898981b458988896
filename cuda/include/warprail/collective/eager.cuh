// The eager path: short blocks travel beside the messages of a one-step sync round, so a call costs
// one trip. They wait in the receiver's own memory until the round has shown that the members
// agree.
//
// To a mapped member a block goes as packets, each of 4 bytes and a flag in one word. So it needs
// no fence, and any number of stripes can send parts of it. The flag is the round's number. To any
// other member the block is put ahead of the sync message, from host heap to host heap, and the
// call has one stripe.
#ifndef WARPRAIL_COLLECTIVE_EAGER_CUH
#define WARPRAIL_COLLECTIVE_EAGER_CUH

#include <warprail/collective/call.cuh>
#include <warprail/collective/reducer.cuh>
#include <warprail/collective/sync.cuh>

namespace warprail {
namespace detail {

WARPRAIL_INLINE unsigned top_bit(unsigned n) {
#ifdef __CUDACC__
  return 31 - __clz(n);
#else
  return 31 - __builtin_clz(n);
#endif
}

template <class Scope, bool kSimple>
class Eager {
 public:
  /// The team must be one that TeamView::is_own().
  WARPRAIL_INLINE Eager(SyncRound<Scope, kSimple>& sync, const Call& call)
      : sync_(sync),
        call_(call),
        capacity_(load_settled(&sync.state()->eager_bytes)),
        packets_at_(load_settled(&sync.state()->packets_at)) {
    const unsigned all = call.rejection != 0 ? 0 : static_cast<unsigned>(call.longest + 15) / 16;
    // Each stripe takes a power of two, so that no thread divides.
    const unsigned log2_all = all <= 1 ? 0 : top_bit(all - 1) + 1;
    const unsigned log2_stripes = top_bit(sync.caller.stripes);
    shift_ = log2_all > log2_stripes ? log2_all - log2_stripes : 0;
    first_ = static_cast<unsigned>(least(unsigned{sync.caller.stripe} << shift_, all));
    vectors_ = static_cast<unsigned>(least(1u << shift_, all - first_));
  }

  /// Whether a call takes the eager path. Members that agree find the same.
  WARPRAIL_INLINE bool applies() const {
    const bool one_stripe = sync_.team.domains == 1 || sync_.caller.stripes == 1;
    return call_.rejection != 0 || (call_.longest <= capacity_ && one_stripe);
  }

  /// Starts the loads for each thread's first vector, so that they travel beside those with which
  /// the call is entered. The source must be ready without a barrier.
  WARPRAIL_INLINE void load_ahead() {
    each_vector<true>(call_.sent, [&](unsigned to, unsigned, Range rest) {
      ahead_ = {sync_.member(to), load_vector(rest.at, rest.bytes)};
      is_ahead_ = true;
    });
  }

  /// Sends the blocks, and runs the sync round.
  WARPRAIL_INLINE bool send() {
    each_vector(call_.sent, [&](unsigned to, unsigned at, Range rest) {
      if (!is_ahead_) ahead_ = {sync_.member(to), load_vector(rest.at, rest.bytes)};
      is_ahead_ = false;
      const Member other = ahead_.to;
      const Bits bits = ahead_.bits;
      if (!kSimple && !other.mapped()) return write<kHeapSide, 16>(box(kOutbox, to) + at, bits);
      const u64 there = sync_.view(other, packets(sync_.me()) + at), mark = flag();
      write<kHeapSide, 16>(there, {mark | (bits.low & kData), mark | bits.low >> 32});
      write<kHeapSide, 16>(there + capacity_, {mark | (bits.high & kData), mark | bits.high >> 32});
    });
    if (!kSimple) Scope::any(false);
    return sync_.run(call_.rejection, [&](unsigned to) {
      Extras extras;
      if (!kSimple && vectors_ != 0 && !sync_.member(to).mapped()) {
        extras.to = box(kInbox, sync_.me()) - sync_.ctx.host_heap.base;
        extras.from = box(kOutbox, to) - sync_.ctx.host_heap.base;
        extras.bytes = whole_vectors(block_of(sync_, call_.sent, to).bytes);
      }
      return extras;
    });
  }

  /// Copies the members' blocks to the destination.
  WARPRAIL_INLINE void deliver() {
    each_vector(call_.received, [&](unsigned from, unsigned at, Range rest) {
      Bits bits;
      const auto take = [&] { bits = unpack(from, at, fetch(from, at)); };
      if (until_all_have_come(take)) store_vector(rest.at, bits, rest.bytes);
    });
  }

  /// Reduces the members' blocks into the destination, in the order of their ranks.
  template <class Reducer>
  WARPRAIL_INLINE void reduce(Reducer reducer) {
    const unsigned bytes = static_cast<unsigned>(call_.received.bytes);
    WARPRAIL_ROLLED
    for (unsigned i = Scope::rank(); i < vectors_; i += Scope::size()) {
      const unsigned at = 16 * (first_ + i);
      if (at >= bytes) break;
      Partial result;
      const auto take = [&] {
        result = fold(
            reducer, sync_.size(), [&](unsigned from) { return fetch(from, at); },
            [&](unsigned from, Packets got) { return reducer.start(unpack(from, at, got)); });
      };
      if (!until_all_have_come(take)) break;
      store_vector(call_.received.base + at, reducer.finish(result), bytes - at);
    }
  }

 private:
  static constexpr u64 kData = 0xffffffff;
  static constexpr unsigned kNoMember = ~0u;
  enum Direction { kOutbox, kInbox };

  /// 16 bytes of a block, as four packets.
  struct Packets {
    Bits low, high;
  };

  WARPRAIL_INLINE u64 flag() const { return (sync_.round | 1u << 31) << 32; }

  /// Where the first two packets of each of a sender's vectors arrive. The others lie capacity_ on.
  WARPRAIL_INLINE u64 packets(unsigned sender) const {
    const unsigned index = static_cast<unsigned>(sync_.round % 2) * sync_.size() + sender;
    return to_u64(sync_.state()) + packets_at_ + index * 2 * capacity_;
  }

  /// The host memory of the block for a member of another domain, or of the block from it.
  WARPRAIL_INLINE u64 box(Direction direction, unsigned member) const {
    const unsigned half = 2 * direction + static_cast<unsigned>(sync_.round % 2);
    return sync_.host_part(sync_.state()->network_boxes_at) +
           (half * sync_.size() + member) * capacity_;
  }

  /// Shares this stripe's vectors of all blocks among the group. It calls f with the block's
  /// member, the vector's offset, and the rest of the block from there.
  template <bool kOnlyFirst = false, class F>
  WARPRAIL_INLINE void each_vector(const Blocks& blocks, F f) {
    const unsigned members = blocks.only < 0 ? sync_.size() : 1;
    WARPRAIL_ROLLED
    for (unsigned i = Scope::rank(); i < (vectors_ != 0 ? members << shift_ : 0);
         i += Scope::size()) {
      const unsigned nth = i >> shift_, at = 16 * (first_ + i - (nth << shift_));
      const unsigned member = blocks.only < 0 ? nth : static_cast<unsigned>(blocks.only);
      const Range block = block_of(sync_, blocks, member);
      if (at < block.bytes) f(member, at, Range{block.at + at, block.bytes - at});
      if (kOnlyFirst) break;
    }
  }

  WARPRAIL_INLINE bool by_packets(unsigned from) const {
    return kSimple || sync_.member(from).mapped();
  }

  WARPRAIL_INLINE Packets fetch(unsigned from, unsigned at) const {
    if (!by_packets(from)) return {read<kHeapSide, 16>(box(kInbox, from) + at), {}};
    const u64 first = packets(from) + at;
    return {read<kHeapSide, 16>(first), read<kHeapSide, 16>(first + capacity_)};
  }

  /// Gives the bytes of what fetch() gave, and notes if a packet had not come.
  WARPRAIL_INLINE Bits unpack(unsigned from, unsigned at, Packets got) {
    if (!by_packets(from)) return got.low;
    const u64 mark = flag();
    const u64 stale = (got.low.low ^ mark) | (got.low.high ^ mark) | (got.high.low ^ mark) |
                      (got.high.high ^ mark);
    if (stale >> 32 != 0) late_member_ = from, late_at_ = at;
    return {(got.low.low & kData) | got.low.high << 32,
            (got.high.low & kData) | got.high.high << 32};
  }

  /// Repeats take() until it has unpacked nothing that had not come. Gives false if the wait fails.
  template <class Take>
  WARPRAIL_INLINE bool until_all_have_come(Take take) {
    unsigned tries = 0;
    const auto missing = [&]() -> const u64* {
      late_member_ = kNoMember;
      take();
      if (WARPRAIL_MOSTLY(late_member_ == kNoMember)) return nullptr;
      ++tries;  // each of the vector's four packets has its turn
      const u64 packet =
          packets(late_member_) + late_at_ + tries % 2 * 8 + tries / 2 % 2 * capacity_;
      return reinterpret_cast<const u64*>(packet);
    };
    return sync_.status == WARPRAIL_OK && sync_.await(missing, ~kData, flag(), late_member_, false);
  }

  SyncRound<Scope, kSimple>& sync_;
  const Call& call_;
  unsigned capacity_, packets_at_;
  unsigned first_, vectors_;  // of each block, those that this stripe moves
  unsigned shift_;            // the log of the most that a stripe moves
  unsigned late_member_ = kNoMember, late_at_ = 0;
  struct {
    Member to;
    Bits bits;
  } ahead_{};
  bool is_ahead_ = false;  // load_ahead() has loaded the next vector to send
};

}  // namespace detail
}  // namespace warprail

#endif
