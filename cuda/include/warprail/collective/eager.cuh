// The eager path: short blocks travel beside the messages of a one-step sync round, so a call costs
// one trip. They wait in the receiver's own memory until the round has shown that the members
// agree.
//
// To a mapped member a block goes as packets; see packets.cuh. To any other member it is put ahead
// of the sync message, from host heap to host heap, and the call has one stripe.
#ifndef WARPRAIL_COLLECTIVE_EAGER_CUH
#define WARPRAIL_COLLECTIVE_EAGER_CUH

#include <warprail/collective/call.cuh>
#include <warprail/collective/packets.cuh>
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

/// A short call's time goes to its instructions as much as to its trip, since few warps run. So
/// with kSimple, which is as for SyncRound, this is a quick attempt that leaves out all that is
/// rare: the blocks are not listed, the call is not rejected, and no wait is long or fails. Its
/// threads await their first packets while others await the sync messages. Receiving changes
/// nothing but the destination, so if the attempt gives up, an Eager without kSimple can receive
/// anew.
template <class Scope, bool kSimple>
class Eager {
 public:
  /// The team must be one that TeamView::is_own().
  WARPRAIL_INLINE Eager(SyncRound<Scope, kSimple>& sync, const Call& call)
      : sync_(sync), call_(call), packets_(sync) {
    const unsigned all = is_rejected() ? 0 : static_cast<unsigned>(call.longest + 15) / 16;
    // Each stripe takes a power of two of the vectors, and so does each row of its threads, so that
    // no thread divides.
    const unsigned log2_all = all <= 1 ? 0 : top_bit(all - 1) + 1;
    const unsigned log2_own = log2_all - min_of(log2_all, top_bit(sync.caller.stripes));
    const unsigned log2_row = min_of(log2_own, top_bit(Scope::size()));
    const unsigned first = unsigned{sync.caller.stripe} << log2_own;
    row_ = Scope::rank() >> log2_row;
    rows_ = Scope::size() >> log2_row;
    begin_ = 16 * (first + Scope::rank() - (row_ << log2_row));
    end_ = row_ < rows_ ? 16 * min_of(first + (1u << log2_own), all) : 0;
    step_ = 16u << log2_row;
  }

  /// Starts the loads for each thread's first vector, so that they travel beside those with which
  /// the call is entered. The source must be ready without a barrier.
  WARPRAIL_INLINE void load_ahead() {
    static_assert(kSimple);
    const unsigned to = first_member(call_.sent);
    if (to >= sync_.size()) return;
    ahead_.to = sync_.member(to);
    const Range rest = rest_of(call_.sent, to, begin_);
    if (rest.bytes != 0) ahead_.bits = load_vector(rest.at, rest.bytes);
    is_ahead_ = rest.bytes != 0;
  }

  /// Call it ahead of the methods below. It needs no entered call.
  WARPRAIL_INLINE void load_layout() { packets_.load_layout(); }

  /// Whether a call takes the eager path. Members that agree find the same.
  WARPRAIL_INLINE bool applies() const {
    const bool one_stripe = sync_.team.domains == 1 || sync_.caller.stripes == 1;
    return call_.rejection != 0 || (call_.longest <= packets_.capacity() && one_stripe);
  }

  /// Sends the blocks, and the first messages of the sync round.
  WARPRAIL_INLINE void send() {
    const Blocks& sent = call_.sent;
    const bool same_for_all = sent.stride == 0 && !is_listed(sent);
    const unsigned first = first_member(sent);
    if (is_ahead_) packets_.send(ahead_.to, begin_, ahead_.bits);
    Bits bits = ahead_.bits;
    unsigned to = is_ahead_ ? next_member(sent, first) : first;
    WARPRAIL_ROLLED
    for (unsigned at = begin_; at < end_; at += step_, to = first) {
      WARPRAIL_ROLLED
      for (; to < sync_.size(); to = next_member(sent, to)) {
        const Range rest = rest_of(sent, to, at);
        if (rest.bytes == 0) continue;
        const Member other = sync_.member(to);
        if (!same_for_all || to == first) bits = load_vector(rest.at, rest.bytes);
        if (kSimple || other.mapped()) {
          packets_.send(other, at, bits);
        } else {
          write<kHeapSide, 16>(box(kOutbox, to) + at, bits);
        }
      }
    }
    if (!kSimple) Scope::any(false);
    sync_.send_step(0, is_rejected(), [&](unsigned to) {
      Extras extras;
      if (!kSimple && !is_rejected() && !sync_.member(to).mapped()) {
        extras.to = box(kInbox, sync_.me()) - sync_.ctx.host_heap.base;
        extras.from = box(kOutbox, to) - sync_.ctx.host_heap.base;
        extras.bytes = whole_vectors(block_of(sync_, sent, to).bytes);
      }
      return extras;
    });
  }

  /// Ends the sync round, and copies the members' blocks to the destination. Gives false if this
  /// thread has given up, or has failed.
  WARPRAIL_INLINE bool deliver() {
    if (!kSimple && !sync_.run_rest(call_.rejection)) return false;
    const Blocks& received = call_.received;
    unsigned from = first_member(received), at = from < sync_.size() ? begin_ : end_;
    for (;;) {
      const Range to = rest_of(received, from, at);
      Bits got[1];
      if (!may_store(to.bytes == 0 || receive(from, from + 1, at, got))) return false;
      if (to.bytes != 0) store_vector(to.at, got[0], to.bytes);
      from = next_member(received, from);
      if (from >= sync_.size()) from = first_member(received), at += step_;
      if (at >= end_) return true;
    }
  }

  /// As deliver(), but it reduces the blocks, in the order of their members' ranks.
  template <Reductions kWhich>
  WARPRAIL_INLINE bool reduce(Reducer<kWhich> reducer) {
    if (!kSimple && !sync_.run_rest(call_.rejection)) return false;
    constexpr unsigned kDepth = Reducer<kWhich>::kDepth;
    const unsigned n = sync_.size(), bytes = static_cast<unsigned>(call_.received.bytes);
    const unsigned end = row_ == 0 ? min_of(end_, bytes) : 0;
    for (unsigned at = begin_;;) {
      Partial partial{};
      bool has = true;
      WARPRAIL_ROLLED
      for (unsigned first = 0; first < n && at < end; first += kDepth) {
        Bits got[kDepth];
        has = receive(first, n, at, got);
        if (!has) break;
        reducer.accumulate(partial, got, first, n);
      }
      if (!may_store(has)) return false;
      if (at >= end) return true;
      store_vector(call_.received.base + at, reducer.finish(partial), bytes - at);
      at += step_;
      if (at >= end) return true;
    }
  }

 private:
  enum Direction { kOutbox, kInbox };

  WARPRAIL_INLINE bool is_rejected() const { return !kSimple && call_.rejection != 0; }

  static WARPRAIL_INLINE unsigned min_of(unsigned a, unsigned b) { return a < b ? a : b; }
  static WARPRAIL_INLINE bool is_listed(const Blocks& blocks) {
    return !kSimple && blocks.list != 0;
  }

  /// The rows take the members that have a block in turn. Past its last, a row gets no rank.
  WARPRAIL_INLINE unsigned first_member(const Blocks& blocks) const {
    return blocks.only < 0 ? row_ : row_ == 0 ? static_cast<unsigned>(blocks.only) : ~0u;
  }
  WARPRAIL_INLINE unsigned next_member(const Blocks& blocks, unsigned member) const {
    return blocks.only < 0 ? member + rows_ : ~0u;
  }

  /// A member's block from that offset on.
  WARPRAIL_INLINE Range rest_of(const Blocks& blocks, unsigned member, unsigned at) const {
    if (!kSimple && at >= end_) return {};  // where the member may be none
    const Range block =
        is_listed(blocks)
            ? block_of(sync_, blocks, member)
            : Range{blocks.base + member * static_cast<unsigned>(blocks.stride), blocks.bytes};
    const unsigned bytes = static_cast<unsigned>(block.bytes);
    return {block.at + at, at < min_of(bytes, end_) ? bytes - at : 0};
  }

  /// The host memory of the block for a member of another domain, or of the block from it.
  WARPRAIL_INLINE u64 box(Direction direction, unsigned member) const {
    const unsigned half = 2 * direction + static_cast<unsigned>(sync_.round % 2);
    return sync_.host_part(sync_.state()->network_boxes_at) +
           (half * sync_.size() + member) * packets_.capacity();
  }

  WARPRAIL_INLINE bool by_packets(unsigned from) const {
    return kSimple || sync_.member(from).mapped();
  }

  /// Reads one vector of each of the members from `first` up to `end`, or of as many as `got`
  /// holds. Gives false if the wait for them ends first.
  template <unsigned kCount>
  WARPRAIL_INLINE bool receive(unsigned first, unsigned end, unsigned at, Bits (&got)[kCount]) {
    const auto have_come = [&] {
      PackedVector held[kCount] = {};
      WARPRAIL_UNROLLED
      for (unsigned k = 0; k < kCount; ++k) {
        const unsigned from = min_of(first + k, end - 1);
        if (by_packets(from)) held[k] = packets_.fetch(from, at);
        if (!by_packets(from)) held[k].low = read<kHeapSide, 16>(box(kInbox, from) + at);
      }
      bool all = true;
      WARPRAIL_UNROLLED
      for (unsigned k = 0; k < kCount; ++k) {
        const bool packed = by_packets(min_of(first + k, end - 1));
        got[k] = packed ? Packets::unpack(held[k]) : held[k].low;
        all &= !packed || packets_.has_come(held[k]);
      }
      return all;
    };
    while (!poll_briefly(have_come)) {
      if (kSimple || !await_packets(first, min_of(first + kCount, end), at)) return false;
    }
    return true;
  }

  /// Waits for a vector of those members, for as long as the PE's timeout allows.
  WARPRAIL_INLINE bool await_packets(unsigned first, unsigned end, unsigned at) {
    WARPRAIL_ROLLED
    for (unsigned from = first; from < end && sync_.status == WARPRAIL_OK; ++from) {
      if (by_packets(from)) sync_.status = packets_.await(from, at);
    }
    return sync_.status == WARPRAIL_OK;
  }

  /// Whether a thread may go on to store what it has tried to receive. A quick attempt's first call
  /// ends the sync round, and is a barrier of the group.
  WARPRAIL_INLINE bool may_store(bool has_received) {
    if (!kSimple || agreed_) return has_received;
    agreed_ = !Scope::any(!has_received || !sync_.hears_agreement());
    return agreed_;
  }

  SyncRound<Scope, kSimple>& sync_;
  const Call& call_;
  Packets packets_;
  // The group's threads stand in rows. This thread has the vectors at these offsets of a block.
  unsigned row_, rows_, begin_, end_, step_;
  struct {
    Member to;
    Bits bits;
  } ahead_{};
  bool is_ahead_ = false;  // load_ahead() has loaded this thread's first vector
  bool agreed_ = false;    // a quick attempt's sync round has ended
};

}  // namespace detail
}  // namespace warprail

#endif
